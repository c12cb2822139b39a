// Package mutate is Graft's engine: a review goes in, a decision comes out.
//
// [Load] compiles a policy file. [ParseReview] reads a request, and
// [Policy.Mutate] or [Policy.Validate] runs the rules on it. The engine knows
// no HTTP and reaches the outside only through a [Cluster], so the server, the
// preview and the drift report all share it.
//
// Each action lives in a file of its own, with a row in the table in rule.go.
package mutate
