package admit

import (
	"cmp"
	"context"
	"slices"

	"k8s.io/apiserver/pkg/storage/names"

	"graft.sh/graft/internal/engine"
	"graft.sh/graft/internal/jsontree"
	"graft.sh/graft/internal/kube/apiserver"
	"graft.sh/graft/internal/kube/resource"
)

// A Submission is a request that no API server has made.
type Submission struct {
	Resource  resource.Name
	Namespace string
	// Object is JSON, with the API server's defaults. So is OldObject, which makes this an UPDATE or, alone, a DELETE.
	Object, OldObject string
	// Name is needed only if the object does not have it.
	Name, User string
	Groups     []string
	// Stores is set unless rules are to see a dry run.
	Stores bool
	// Recorded, if set, is the AdmissionReview that rules see, but for its object.
	Recorded string
	// Its Now is zero for the present.
	engine.Options
}

// Operation returns what the request does.
func (s *Submission) Operation() apiserver.Operation {
	switch {
	case s.Object == "":
		return apiserver.Delete
	case s.OldObject != "":
		return apiserver.Update
	default:
		return apiserver.OperationsOn(s.Resource)[0] // CREATE, but for such as pods/exec
	}
}

// Request returns it as the API server would send it.
func (s *Submission) Request() (*engine.Request, error) {
	review := s.Recorded
	if review == "" {
		review = apiserver.Request{
			Resource: s.Resource, Operation: s.Operation(), Namespace: s.Namespace,
			Object: s.Object, OldObject: s.OldObject, Name: s.Name, User: s.User, Groups: s.Groups, DryRun: !s.Stores,
		}.Review()
	}
	request, err := engine.ParseReview(review)
	if err != nil {
		return nil, err
	}
	if s.Recorded != "" && s.Object != "" {
		request.Object = jsontree.Literal(s.Object)
	}
	s.Now = cmp.Or(s.Now, request.Now)
	request.Options = s.Options
	return request, nil
}

// An Admission is what became of a Submission.
type Admission struct {
	Result
	// Object is the object as it would be stored.
	Object string
	// Defaultings records, in order, the defaults that the API server would fill in after each patch.
	Defaultings []Defaulting

	request *engine.Request
	// judgements are the warnings of the validating phase.
	judgements []string
}

// A Defaulting is an object before and after [apiserver.Default].
type Defaulting struct{ Before, After string }

// Foresee does what the API server would in the mutating phase.
func (chain Chain) Foresee(ctx context.Context, s Submission) Admission {
	chain.offline = true
	a := Admission{Object: s.Object}
	if a.request, a.Fault = s.Request(); a.Fault != nil {
		a.Reports = []*Report{{Policy: &engine.Policy{}, Fault: a.Fault}}
		return a
	}
	if a.call(ctx, chain) && apiserver.CallsAgain(a.request.Write, jsontree.Literal(s.Object)) {
		a.request.Explain = nil
		a.tolerateAgain(jsontree.Literal(s.Object))
		a.call(ctx, chain)
		a.request.Explain = s.Explain
	}
	return a
}

// tolerateAgain does what an admission plugin does before the second call, if rules have taken a default toleration away.
func (a *Admission) tolerateAgain(submitted *jsontree.Node) {
	object := jsontree.Literal(a.Object)
	if a.request.Resource != resource.Pods || jsontree.Equal(object.At("spec", "tolerations"), submitted.At("spec", "tolerations")) {
		return
	}
	apiserver.AddDefaultTolerations(object)
	a.Object = object.JSON()
	a.Defaultings[0].After, a.request = a.Object, a.request.With(object.Clone())
}

// Admit does so for both phases.
func (chain Chain) Admit(ctx context.Context, s Submission) Admission {
	a := chain.Foresee(ctx, s)
	if chain.offline = true; a.Allows() {
		validated := chain.Validate(ctx, named(a.request))
		a.judgements = validated.Warnings
		a.join(validated)
	}
	return a
}

// named gives an object that has only a generateName a name, as the API server does between the phases.
func named(r *engine.Request) *engine.Request {
	prefix := r.Object.At("metadata", "generateName").Str()
	if prefix == "" || r.Object.At("metadata", "name").Str() != "" {
		return r
	}
	object := r.Object.Clone()
	object.Get("metadata").Set("name", jsontree.Text(prefix[:min(len(prefix), names.MaxGeneratedNameLength)]+"x7k2p"))
	return r.With(object)
}

// call mutates once, and reports whether the object changed.
func (a *Admission) call(ctx context.Context, chain Chain) bool {
	result := chain.Mutate(ctx, a.request)
	if a.join(result); result.Patch == nil {
		return false
	}
	object := a.request.Object.Clone()
	patched := object.JSON()
	if apiserver.CarriesParent(a.request.Resource) {
		apiserver.Default(resource.Parent(a.request.Resource), object)
	}
	a.Object = object.JSON()
	a.Defaultings, a.request = append(a.Defaultings, Defaulting{patched, a.Object}), a.request.With(object.Clone())
	return true
}

func (a *Admission) join(result Result) {
	a.warn(result.Warnings...)
	a.Fault = cmp.Or(a.Fault, result.Fault)
	for _, report := range result.Reports {
		at := slices.IndexFunc(a.Reports, func(earlier *Report) bool { return earlier.Policy == report.Policy })
		if at < 0 {
			a.Reports = append(a.Reports, report)
			continue
		}
		earlier := a.Reports[at]
		earlier.add(report.Results)
		if earlier.Denial = report.Denial; report.Fault != nil {
			earlier.Fault, earlier.Ignored = report.Fault, report.Ignored
		}
	}
}
