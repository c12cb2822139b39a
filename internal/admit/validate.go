package admit

import (
	"context"
	"slices"
	"sync"

	"graft.sh/graft/internal/engine"
	"graft.sh/graft/internal/jsontree"
	"graft.sh/graft/internal/kube/apiserver"
	"graft.sh/graft/internal/kube/resource"
)

// Validate runs the policies that require. It asks them all, so that one answer has every violation.
func (chain Chain) Validate(ctx context.Context, request *engine.Request) Result {
	v := &validation{call: chain.begin(ctx, Validating, request)}
	type answer struct {
		engine.Verdict
		fault error
	}
	answers := make([]answer, len(v.turns))
	var waiting sync.WaitGroup
	for i, t := range v.turns {
		if !v.matches(t, request) {
			continue
		}
		switch {
		// Those that wait for an outside service do so side by side.
		case t.Policy.Calls != nil && len(v.turns) > 1 && !chain.offline && t.claims[0].purpose == direct:
			apart, entered := request.Apart(), v.hasEntered(t, request)
			waiting.Go(func() { answers[i].Verdict, answers[i].fault = v.judge(t, apart, entered) })
		case slices.ContainsFunc(t.claims, func(c *Claim) bool { return c.purpose == indirect }):
			answers[i].Verdict, answers[i].fault = v.judgeIndirectly(t)
		default:
			answers[i].Verdict, answers[i].fault = v.judge(t, request, v.hasEntered(t, request))
		}
	}
	waiting.Wait()
	for i, t := range v.turns {
		v.note(t, answers[i].Verdict, answers[i].fault)
	}
	v.explainMisses(func(p *engine.Policy) bool { return !p.Mutates })
	result := v.finish()
	if !chain.offline && result.Allows() && v.isForewarned() {
		result.warn(v.forewarn()...)
	}
	return result
}

// A validation is a call in the validating phase.
type validation struct {
	*call
	// read holds the objects that were read for a request which does not hold its own.
	read map[resource.Name]*jsontree.Node
}

func (v *validation) judge(t *turn, request *engine.Request, entered bool) (engine.Verdict, error) {
	return v.run(t, func(ctx context.Context) (engine.Verdict, error) {
		turn := engine.Turn{Entered: entered}
		verdict, err := t.Policy.Validate(ctx, request.Resource, request, v.Cluster, turn)
		if err != nil || !t.Policy.Mutates || engine.RulesThat(verdict.Results, engine.WouldRefuse) == nil || request.Object == nil {
			return verdict, err
		}
		// Under mode: Warn its mutations are not made. Once it is enforced, they may meet what it requires.
		mended := request.With(request.Object.Clone())
		mended.Explain, mended.Mirrored = nil, nil
		if result := (Chain{Set: NewSet(t.Policy).Enforced(), Cluster: v.Cluster}).Mutate(ctx, mended); result.Patch == nil {
			return verdict, nil
		}
		apiserver.Settle(mended.Resource, mended.Object)
		return t.Policy.Validate(ctx, mended.Resource, mended, v.Cluster, turn)
	})
}
