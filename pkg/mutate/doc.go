// Package mutate runs Graft's policies in another program: a review goes in, and a decision comes out.
//
// [Load] compiles a policy file. [ParseReview] reads a request, and [Policy.Mutate] or [Policy.Validate] runs
// the rules on it. The package knows no HTTP, and learns of the world outside the request only through a [Cluster].
package mutate
