// Package simulate does what the API server does around Graft's webhooks: it
// picks the policies that match, runs them in order and applies their patches.
package simulate

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	jsonpatch "gopkg.in/evanphx/json-patch.v4"

	"graft.sh/graft/internal/engine/policy"
	"graft.sh/graft/internal/jsontree"
	"graft.sh/graft/internal/kube/apiserver"
	"graft.sh/graft/internal/kube/resource"
	"graft.sh/graft/pkg/mutate"
)

// An Admission is a request to be simulated.
type Admission struct {
	Resource  resource.Name
	Namespace string
	// Object is JSON. So is OldObject, which makes this an UPDATE or, alone, a DELETE.
	Object, OldObject string
	// Name is needed only if the object does not have it.
	Name, User string
	Groups     []string
	// Stores is set unless rules are to see a dry run.
	Stores bool
	// Now is zero for the present.
	Now time.Time
	// Recorded, if set, is the AdmissionReview that rules see, but for its object.
	Recorded string
	// UserUnknown skips the rules that read who made the request.
	UserUnknown bool
	// Explain, if set, is told why each rule did or did not fire.
	Explain func(policy, rule, outcome string)
	// Mirrored is passed on to the engine.
	Mirrored func(from, to string)
	// Ask, if set, gets a policy's decision on the object as it is by then. Otherwise the policy
	// runs on a review that is made up from the fields above.
	Ask func(ctx context.Context, p *mutate.Policy, object string) (mutate.Decision, error)
}

// Review returns the AdmissionReview that the API server would send.
func (a *Admission) Review(operation apiserver.Operation, dryRun bool) string {
	if a.Recorded != "" {
		review := jsontree.Literal(a.Recorded)
		review.Get("request").Set("object", jsontree.Literal(cmp.Or(a.Object, "null")))
		return review.JSON()
	}
	return apiserver.Request{
		Resource: a.Resource, Operation: operation, Namespace: a.Namespace,
		Object: a.Object, OldObject: a.OldObject, Name: a.Name, User: a.User, Groups: a.Groups, DryRun: dryRun,
	}.Review()
}

// A Result is what admission did.
type Result struct {
	// Object is the object as it would be stored.
	Object   string
	Warnings []string
	// ChangedBy names the rules that changed the object, as policy/rule.
	ChangedBy []string
	// Reached names the rules whose action ran, in the same way.
	Reached []string
	// Matched is set if some policy was asked.
	Matched bool
	// Refusals has the denials, and the faults of policies that fail closed.
	Refusals []string
	// Faults has every policy's failure, whether it refused the request or was ignored by
	// failurePolicy.
	Faults []Fault
	// Defaultings records, in order, the defaults that were filled in after each patch.
	Defaultings []Defaulting
}

// A Fault is a policy's failure to answer.
type Fault struct {
	Policy *mutate.Policy
	Cause  error
}

// A Defaulting is an object before and after [apiserver.Default].
type Defaulting struct{ Before, After string }

// Admit mutates and then validates. The policies are sorted by name.
func Admit(ctx context.Context, policies []*mutate.Policy, cluster mutate.Cluster, a Admission) Result {
	s := &simulation{Admission: a, cluster: cluster, result: Mutate(ctx, policies, cluster, a)}
	if s.result.Refusals == nil {
		s.validate(ctx, policies)
	}
	return s.result
}

// Mutate runs only the mutating phase.
func Mutate(ctx context.Context, policies []*mutate.Policy, cluster mutate.Cluster, a Admission) Result {
	s := &simulation{Admission: a, cluster: cluster, result: Result{Object: a.Object}}
	lastChange := 0
	for i, p := range policies {
		if s.call(ctx, p, false) {
			lastChange = i
		}
	}
	// Imitate reinvocation: the API server calls a webhook once more if a later one changed the
	// object.
	s.Explain = nil
	changedAgain := false
	for i, p := range policies {
		if i < lastChange || changedAgain {
			changedAgain = s.call(ctx, p, false) || changedAgain
		}
	}
	return s.result
}

// Validate runs only the validating phase.
func Validate(ctx context.Context, policies []*mutate.Policy, cluster mutate.Cluster, a Admission) Result {
	s := &simulation{Admission: a, cluster: cluster, result: Result{Object: a.Object}}
	s.validate(ctx, policies)
	return s.result
}

type simulation struct {
	Admission
	cluster mutate.Cluster
	result  Result
	// namespace reads the namespace once. It is nil until that is needed.
	namespace func() (string, error)
}

func (s *simulation) validate(ctx context.Context, policies []*mutate.Policy) {
	for _, p := range policies {
		s.call(ctx, p, true)
	}
}

// call runs one phase of a policy if it matches, and reports whether the object changed.
func (s *simulation) call(ctx context.Context, p *mutate.Policy, validating bool) bool {
	if (validating && !p.Validates) || (!validating && (!p.Mutates || s.result.Refusals != nil)) {
		return false
	}
	matched, failsClosed, err := s.match(ctx, p, validating)
	var decision mutate.Decision
	if matched && err == nil {
		decision, err = s.run(ctx, p, validating)
	} else if s.Explain != nil && err == nil && (!validating || !p.Mutates) {
		s.Explain(p.Name, "", "no match: "+s.whyNoMatch(p))
	}
	r := &s.result
	r.Matched = r.Matched || matched
	r.Warnings = appendNew(r.Warnings, decision.Warnings...)
	for _, result := range decision.Results {
		if result.Outcome != mutate.Exempt {
			r.Reached = appendNew(r.Reached, p.Name+"/"+result.Rule)
		}
	}
	if rule := mutate.FailedRule(err); rule != "" {
		r.Reached = appendNew(r.Reached, p.Name+"/"+rule)
	}
	switch {
	case err != nil && failsClosed:
		r.Faults = append(r.Faults, Fault{p, err})
		r.Refusals = append(r.Refusals, err.Error())
	case err != nil:
		r.Faults = append(r.Faults, Fault{p, err})
		r.Warnings = appendNew(r.Warnings, "ignored, by failurePolicy: "+err.Error())
	case decision.Denial != "":
		r.Refusals = append(r.Refusals, decision.Denial)
	default:
		for _, rule := range decision.Rules {
			r.ChangedBy = appendNew(r.ChangedBy, p.Name+"/"+rule)
		}
	}
	return err == nil && decision.Patch != nil
}

// Operation returns what the request does.
func (a *Admission) Operation() apiserver.Operation {
	switch {
	case a.Object == "":
		return apiserver.Delete
	case a.OldObject != "":
		return apiserver.Update
	default:
		return apiserver.OperationsOn(a.Resource)[0] // CREATE, but for such as pods/exec
	}
}

func (s *simulation) ask(ctx context.Context, p *mutate.Policy, validating bool) (mutate.Decision, error) {
	if s.Ask != nil {
		return s.Ask(ctx, p, s.result.Object)
	}
	now := s.Admission
	now.Object = s.result.Object
	request, err := mutate.ParseReview(now.Review(s.Operation(), !s.Stores))
	if err != nil {
		return mutate.Decision{}, err
	}
	request.UserUnknown, request.Now, request.Mirrored = s.UserUnknown, s.Now, s.Mirrored
	if s.Explain != nil {
		request.Explain = func(rule, outcome string) { s.Explain(p.Name, rule, outcome) }
	}
	version := policy.VersionOf(&p.Spec, s.Resource)
	if version != "" && !strings.HasSuffix(cmp.Or(request.Object, request.OldObject).Get("apiVersion").Str(), "/"+version) {
		s.result.Warnings = appendNew(s.result.Warnings, fmt.Sprintf(
			"policy %q is for version %s; a cluster would convert the object to that, and here it is taken as it is", p.Name, version))
	}
	if validating {
		return p.Validate(ctx, request, s.cluster)
	}
	return p.Mutate(ctx, request, s.cluster)
}

// run asks a policy, and applies its patch.
func (s *simulation) run(ctx context.Context, p *mutate.Policy, validating bool) (mutate.Decision, error) {
	decision, err := s.ask(ctx, p, validating)
	if err != nil || decision.Patch == nil {
		return decision, err
	}
	patch, err := jsonpatch.DecodePatch(decision.Patch)
	if err != nil {
		return decision, err
	}
	patched, err := patch.Apply([]byte(s.result.Object))
	if err == nil {
		object := jsontree.Literal(string(patched))
		apiserver.Default(s.Resource, object)
		s.result.Object = object.JSON()
		s.result.Defaultings = append(s.result.Defaultings, Defaulting{string(patched), s.result.Object})
	}
	return decision, err
}

func appendNew(list []string, items ...string) []string {
	for _, item := range items {
		if !slices.Contains(list, item) {
			list = append(list, item)
		}
	}
	return list
}
