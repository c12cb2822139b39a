package webhook

import (
	"cmp"
	"context"
	"slices"
	"time"

	"graft.sh/graft/internal/engine/policy"
	"graft.sh/graft/internal/jsontree"
	"graft.sh/graft/internal/kube/apiserver"
	"graft.sh/graft/internal/kube/pod"
	"graft.sh/graft/internal/kube/resource"
	"graft.sh/graft/internal/serve/handover"
	"graft.sh/graft/pkg/mutate"
)

// A sharing is one call for several policies. It does for them what the API server does for separate entries.
type sharing struct {
	*Handler
	entry policy.Shared
	// request is the review as it arrived, and body is its text with the changes so far.
	request *mutate.Request
	body    string
	// changed is the request of the last policy that made a change, or nil.
	changed *mutate.Request

	answer mutate.Decision
	// patches has a patch for each policy that made a change. Each but the last also has the defaults that
	// the API server would have added, since the next policy saw those.
	patches [][]byte
	// lastSettled is the last patch with its defaults.
	lastSettled []byte
}

func (h *Handler) decideShared(ctx context.Context, c *call, request *mutate.Request) (mutate.Decision, error) {
	s := &sharing{Handler: h, entry: c.shared, request: request, body: c.body}
	if s.entry.Webhook == policy.MutatePath {
		defer func() { recycle(s.changed) }()
		return s.mutateInTurn(ctx)
	}
	// As with separate entries every policy is asked. A denial says more than a fault.
	var failure error
	for _, name := range s.entry.Policies {
		asked, _, err := s.ask(ctx, name)
		recycle(asked)
		failure = cmp.Or(failure, err)
	}
	if s.answer.Denial != "" {
		return s.answer, nil
	}
	return s.answer, failure
}

func (s *sharing) mutateInTurn(ctx context.Context) (mutate.Decision, error) {
	lastChange := 0
	for i, name := range s.entry.Policies {
		changed, err := s.mutateBy(ctx, name)
		if err != nil || s.answer.Denial != "" {
			return s.answer, err
		}
		if changed {
			lastChange = i
		}
	}
	// A webhook is called once more if a later one has changed the object. That is best left to the API
	// server, whose own plugins come first, but it never calls again for an entry's own change.
	if lastChange > 0 && !apiserver.WillReinvoke(s.request.Resource, s.request.Operation, s.changed.Object) {
		changedAgain := false
		for i, name := range s.entry.Policies {
			if i >= lastChange && !changedAgain {
				break
			}
			changed, err := s.mutateBy(ctx, name)
			if err != nil || s.answer.Denial != "" {
				return s.answer, err
			}
			changedAgain = changedAgain || changed
		}
	}
	s.answer.Patch = joinPatches(s.patches)
	return s.answer, nil
}

func (s *sharing) mutateBy(ctx context.Context, name string) (changed bool, _ error) {
	if !s.stillMatches(name) {
		return false, nil
	}
	request, patch, err := s.ask(ctx, name)
	if patch == nil {
		recycle(request)
		return false, err
	}
	if s.lastSettled != nil {
		s.patches[len(s.patches)-1] = s.lastSettled
	}
	s.patches = append(s.patches, patch)
	apiserver.Settle(request.Resource, request.Object)
	s.lastSettled = request.Object.Patch()
	if s.lastSettled == nil { // the API server would undo all that the policy did
		s.lastSettled = []byte("[]")
	}
	s.body = request.Object.Parent().Parent().JSON()
	recycle(s.changed)
	s.changed = request
	return true, nil
}

// stillMatches is false if an earlier policy has changed the labels that a policy selects by.
func (s *sharing) stillMatches(name string) bool {
	p, _ := s.Policies.Roster().Answer(handover.Call{Policy: name})
	if p == nil || s.changed == nil || !slices.ContainsFunc(p.Match, s.selectsByLabels) ||
		jsontree.Equal(s.changed.Object.At("metadata", "labels"), s.request.Object.At("metadata", "labels")) {
		return true
	}
	labels, request := pod.Labels(s.changed.Object), s.request
	covering := slices.DeleteFunc(slices.Clone(p.Match), func(m policy.Match) bool {
		return !m.Covers(request.Resource, request.Operation)
	})
	return len(covering) == 0 || slices.ContainsFunc(covering, func(m policy.Match) bool {
		if resource.Parent(request.Resource) == resource.Namespaces && !apiserver.Selects(&m.NamespaceSelector, labels) {
			return false
		}
		return apiserver.Selects(&m.ObjectSelector, labels) ||
			(request.OldObject.Exists() && apiserver.Selects(&m.ObjectSelector, pod.Labels(request.OldObject)))
	})
}

func (s *sharing) selectsByLabels(m policy.Match) bool {
	hasSelector := len(m.ObjectSelector.MatchLabels)+len(m.ObjectSelector.MatchExpressions) > 0
	return hasSelector || resource.Parent(s.request.Resource) == resource.Namespaces
}

// ask runs one policy on the object as it is by now, and adds all but its patch to the answer. A fault is an
// error only if the entry fails closed.
func (s *sharing) ask(ctx context.Context, name string) (_ *mutate.Request, patch []byte, _ error) {
	if p, _ := s.Policies.Roster().Answer(handover.Call{Policy: name}); p != nil && !s.entry.FailsClosed {
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeout(ctx, patienceOf(p))
		defer cancel()
	}
	request, decision, err := s.answerAs(ctx, s.entry.Webhook+name, s.body)
	switch {
	case err != nil && s.entry.FailsClosed:
		return nil, nil, err
	case err != nil:
		decision = mutate.Decision{Results: []mutate.Result{{Rule: mutate.FailedRule(err), Outcome: mutate.Faulted}}}
	case decision.Denial != "" && s.answer.Denial == "":
		s.answer.Denial, s.answer.Rules = decision.Denial, nil
	}
	for _, rule := range decision.Rules {
		s.answer.Rules = appendNew(s.answer.Rules, name+"/"+rule)
	}
	for _, result := range decision.Results {
		if result.Outcome != mutate.Passed && result.Outcome != mutate.Changed {
			result.Rule = name + "/" + result.Rule
			s.answer.Results = appendNew(s.answer.Results, result)
		}
	}
	for _, warning := range decision.Warnings {
		s.answer.Warnings = appendNew(s.answer.Warnings, warning)
	}
	return request, decision.Patch, nil
}

// patienceOf returns the time that a policy would have had with an entry of its own.
func patienceOf(p *mutate.Policy) time.Duration {
	var seconds int32
	for _, match := range p.Match {
		seconds = max(seconds, match.TimeoutSeconds)
	}
	return beforeTimeout(time.Duration(seconds) * time.Second)
}

func joinPatches(patches [][]byte) (joined []byte) {
	for _, patch := range patches {
		if operations := patch[1 : len(patch)-1]; len(operations) > 0 {
			joined = append(append(joined, ','), operations...)
		}
	}
	if joined == nil {
		return nil
	}
	joined[0] = '['
	return append(joined, ']')
}

func appendNew[T comparable](list []T, item T) []T {
	if slices.Contains(list, item) {
		return list
	}
	return append(list, item)
}
