package mutate

import (
	"context"
	"slices"

	"graft.sh/graft/internal/admit"
	"graft.sh/graft/internal/engine"
)

// A Policy is a compiled policy. Many goroutines may run it at once.
type Policy struct {
	Name string
	// Warnings are about rules that load, but may not do what was meant.
	Warnings []string

	set *admit.Set
}

// Load compiles the policies in a file. An error gives file, line and cause.
func Load(file string, data []byte) (policies []*Policy, _ error) {
	loaded, err := engine.Load(file, data)
	for _, p := range loaded {
		policies = append(policies, &Policy{Name: p.Name, Warnings: slices.Concat(p.Defects, p.Warnings), set: admit.NewSet(p)})
	}
	return policies, err
}

// A Request is what one AdmissionReview asks. Mutating uses it up.
type Request struct{ inner *engine.Request }

// ParseReview reads an AdmissionReview of admission.k8s.io/v1.
func ParseReview(body string) (*Request, error) {
	inner, err := engine.ParseReview(body)
	if err != nil {
		return nil, err
	}
	return &Request{inner}, nil
}

// A Decision allows a request, perhaps with a patch, or denies it. The third answer, a fault, is an error.
type Decision struct {
	// Patch is a JSON Patch, or nil.
	Patch []byte
	// Denial says why the request is refused. It is empty if it is allowed.
	Denial   string
	Warnings []string

	answer admit.Answer
}

// AppendReview appends the AdmissionReview that answers r.
func (d *Decision) AppendReview(buf []byte, r *Request) []byte {
	answer := d.answer
	answer.UID, answer.Patch, answer.Denial, answer.Warnings = r.inner.Fields.Get("uid").JSON(), d.Patch, d.Denial, d.Warnings
	return answer.AppendReview(buf)
}

// Mutate runs the rules that change the object. It takes the request to match the policy's selectors. An error is a fault.
func (p *Policy) Mutate(ctx context.Context, r *Request, cluster Cluster) (Decision, error) {
	return decide(admit.Mutating, r, p.chain(cluster).Mutate(ctx, r.inner))
}

// Validate is like Mutate, for the rules that require.
func (p *Policy) Validate(ctx context.Context, r *Request, cluster Cluster) (Decision, error) {
	return decide(admit.Validating, r, p.chain(cluster).Validate(ctx, r.inner))
}

func (p *Policy) chain(cluster Cluster) admit.Chain {
	chain := admit.Chain{Set: p.set, Only: p.set.Policies()[0], Cluster: engine.NoCluster{}}
	if cluster != nil {
		chain.Cluster = adapter{cluster}
	}
	return chain
}

func decide(phase admit.Phase, r *Request, result admit.Result) (Decision, error) {
	answer := result.Answer(phase, r.inner)
	if answer.IsFault {
		return Decision{}, result.Fault
	}
	return Decision{answer.Patch, answer.Denial, answer.Warnings, answer}, nil
}
