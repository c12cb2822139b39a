package admit

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"graft.sh/graft/internal/engine"
	"graft.sh/graft/internal/jsontree"
	"graft.sh/graft/internal/kube/apiserver"
)

// maxPasses is far more than policies need that build on each other.
const maxPasses = 5

// A mutation is a call in the mutating phase.
type mutation struct {
	*call
	// trial is set to go on after a refusal, to see what each policy would do.
	trial bool
	// spared are the policies that may change only the metadata.
	spared map[*engine.Policy]bool
	// mirrors are the images rules that the request may meet.
	mirrors []*engine.Images

	// changes counts the runs that changed the object, and seen holds that count as each turn last ended.
	changes int
	seen    []int
	// imagesAt is the count of edits when an images rule last ran, or -1.
	imagesAt   int
	objections []objection
	assumed    []assumption
}

type objection struct {
	engine.Objection
	turn *turn
}

// Mutate runs the policies that change the request's object, until they leave it as it is.
func (chain Chain) Mutate(ctx context.Context, request *engine.Request) Result {
	m := chain.newMutation(ctx, request)
	if len(m.turns) > 0 {
		if m.mayStartRollout() {
			m.runForMetadata()
		} else {
			m.runAll()
		}
	}
	m.explainMisses(func(p *engine.Policy) bool { return p.Mutates })
	result := m.finish()
	if result.Allows() {
		result.Patch = request.Object.Patch()
	}
	if chain.Records && result.Patch != nil && request.Resource.Subresource == "" {
		m.record(result.RulesThat(engine.Changed))
		result.Patch = request.Object.Patch()
	}
	for i := 0; result.Patch == nil && i < len(result.Reports); i++ {
		engine.Reword(result.Reports[i].Results, engine.Changed, engine.Passed)
	}
	return result
}

func (chain Chain) newMutation(ctx context.Context, request *engine.Request) *mutation {
	m := &mutation{call: chain.begin(ctx, Mutating, request), imagesAt: -1}
	if (request.Operation != apiserver.Create && request.Operation != apiserver.Update) || request.LetsGo() {
		m.turns = nil
	} else if request.DropsOnlyFinalizers() {
		m.turns = slices.DeleteFunc(m.turns, func(t *turn) bool { return !t.Policy.MindsFinalizers })
	}
	m.seen = slices.Repeat([]int{-1}, len(m.turns))
	if chain.Only != nil { // the others may run too, in calls of their own
		m.mirrors = chain.Mirrors(request.Resource)
		return m
	}
	for _, t := range m.turns {
		m.mirrors = append(m.mirrors, t.Policy.Mirrors(request.Resource)...)
	}
	return m
}

func (m *mutation) runAll() {
	if m.runPasses() && m.giveImagesTheLastWord() {
		m.forgetDefaults()
		m.upholdObjections()
	}
}

// runPasses reports whether the request may go on.
func (m *mutation) runPasses() bool {
	object := m.request.Object
	for pass := 1; ; pass++ {
		var before *jsontree.Node
		if pass > 1 {
			m.assumeDefaults()
			before = object.Clone()
		}
		var changers []string
		for i, t := range m.turns {
			// What a policy could not read a moment ago, it would wait for again.
			if m.seen[i] == m.changes || engine.IsUnreadable(t.Fault) || !m.matches(t, m.request) {
				m.seen[i] = m.changes
				continue
			}
			verdict, refuses := m.take(t, false)
			if m.seen[i] = m.changes; refuses {
				return false
			}
			if pass == maxPasses && verdict.Changed {
				for _, rule := range engine.RulesThat(verdict.Results, engine.Changed) {
					changers = append(changers, t.Policy.Name+"/"+rule)
				}
			}
		}
		if m.isSettled(before) {
			return true
		}
		if pass == maxPasses {
			const warning = "the policies still change the object after %d passes, by rules %s"
			m.result.warn(fmt.Sprintf(warning, maxPasses, strings.Join(changers, ", ")))
			return true
		}
	}
}

// isSettled is given the object as it was before a pass, or nil for the first.
func (m *mutation) isSettled(before *jsontree.Node) bool {
	if m.seen[0] == m.changes {
		return true // no policy has changed the object since another's turn
	}
	if before == nil {
		return false
	}
	m.assumeDefaults()
	return jsontree.Equal(before, m.request.Object)
}

// take runs one policy, and reports whether that ends the call.
func (m *mutation) take(t *turn, onlyImages bool) (_ engine.Verdict, refuses bool) {
	if onlyImages && len(m.turns) == 1 { // a policy sees no defaults in what it has written itself
		m.request.Object.Commit()
	} else {
		m.assumeDefaults()
	}
	turn := engine.Turn{OnlyMetadata: m.spared[t.Policy], OnlyImages: onlyImages, Mirrors: m.mirrors, Sidecars: t.sidecars}
	if t != m.turns[len(m.turns)-1] {
		turn.LaterPutsFirst = func(container string) bool { return m.laterPutsFirst(t, container) }
	}
	request := m.request
	if request.Explain != nil && (onlyImages || t.Took > 0) {
		request = m.explainingOnlyChanges()
	}
	verdict, err := m.run(t, func(ctx context.Context) (engine.Verdict, error) {
		return t.Policy.Mutate(ctx, request, m.Cluster, turn)
	})
	if verdict.Changed {
		m.changes++
	}
	if err == nil && verdict.ImagesAt >= 0 {
		m.imagesAt = verdict.ImagesAt
	}
	t.sidecars = append(t.sidecars, verdict.Sidecars...)
	for _, o := range verdict.Objections {
		m.objections = append(m.objections, objection{o, t})
	}
	return verdict, m.note(t, verdict, err) && !m.trial
}

func (m *mutation) laterPutsFirst(t *turn, container string) bool {
	return slices.ContainsFunc(m.turns[slices.Index(m.turns, t)+1:], func(later *turn) bool {
		return later.Policy.PutsFirst(m.request.Resource, container) &&
			slices.ContainsFunc(later.claims, func(claim *Claim) bool { return m.selectsObject(claim, m.request) })
	})
}

// explainingOnlyChanges is for a policy that has had a turn, and has said then why its rules did nothing.
func (m *mutation) explainingOnlyChanges() *engine.Request {
	request := m.request.With(m.request.Object)
	request.Explain = func(policy, rule, outcome string) {
		if strings.Contains(outcome, engine.ChangedTheObject) {
			m.request.Explain(policy, rule, "on a later pass, "+outcome)
		}
	}
	return request
}

// giveImagesTheLastWord runs the images rules once more, if anything has come after them.
func (m *mutation) giveImagesTheLastWord() bool {
	if m.imagesAt < 0 || m.imagesAt == m.request.Object.Edits() {
		return true
	}
	for _, t := range m.turns {
		if t.Fault == nil && t.Policy.Mirrors(m.request.Resource) != nil && m.matches(t, m.request) {
			if _, refuses := m.take(t, true); refuses {
				return false
			}
		}
	}
	return true
}

func (m *mutation) upholdObjections() {
	for _, o := range m.objections {
		if o.turn.Denial == "" && !o.IsMet() {
			o.turn.Denial = o.Denial
			o.turn.add([]engine.Result{{Rule: o.Rule, Outcome: engine.Refused}})
		}
	}
}
