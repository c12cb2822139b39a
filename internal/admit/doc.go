// Package admit runs a set of policies on a request. Every call of a replica and every command goes through it,
// so a set has one meaning wherever it runs.
//
//   - set.go: the requests that each policy claims. The webhook entries are made from the same claims.
//   - match.go: the matcher, which says whose turn it is.
//   - mutate.go, metadata.go, defaults.go, record.go: the chain of mutations.
//   - validate.go, indirect.go, workloads.go: the requirements.
//   - offline.go: what the API server does around the two, for commands that have none.
//   - result.go, answer.go: what came of it, and how that is sent back.
package admit
