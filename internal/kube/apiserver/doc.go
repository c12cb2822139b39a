// Package apiserver describes what the Kubernetes API server does to objects.
//
//   - facts.go: the tables of defaulted and fixed fields, which a real server gave.
//   - defaults.go: the fields that it fills in.
//   - stores.go: when two values come to the same, once it has stored them.
//   - fixed.go, hold.go: what a request does not let a webhook change.
//   - derived.go: the fields that it works out from others.
//   - forbidden.go, conflicts*.go: the fields that it refuses in some objects.
//   - review.go, subresources.go: how it selects a request, and what it sends to a webhook.
//
// Nothing here does I/O. The integration tests compare it with a real server.
package apiserver
