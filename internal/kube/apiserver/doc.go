// Package apiserver describes what the Kubernetes API server does to objects.
//
//   - defaults.go: the fields that it fills in.
//   - stores.go: when two values come to the same, once it has stored them.
//   - fixed.go: what a request does not let a webhook change.
//   - derived.go: the fields that it works out from others.
//   - forbidden.go: the fields that it refuses in some Pods.
//   - review.go: how it selects a request, and what it sends to a webhook.
//
// Nothing here does I/O. The integration tests compare it with a real server.
package apiserver
