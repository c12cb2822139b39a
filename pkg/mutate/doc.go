// Package mutate is Graft's engine: a review goes in, and a decision comes out.
//
// [Load] compiles a policy file. [ParseReview] reads a request, and [Policy.Mutate]
// or [Policy.Validate] runs the rules on it. The engine knows no HTTP, and learns of
// the world outside the request only through a [Cluster]. So the server, the preview
// and the drift report all share it, and another program can use it as a library.
package mutate
