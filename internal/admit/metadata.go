package admit

import (
	"slices"
	"strings"

	"graft.sh/graft/internal/engine"
	"graft.sh/graft/internal/jsontree"
	"graft.sh/graft/internal/kube/apiserver"
	"graft.sh/graft/internal/kube/pod"
)

// An object that is older than a rule lacks what the rule would give it. To make that up when someone only adds a
// label would start a rollout, or get the label refused. So such an update gets only the changes that it brings about:
// those that the policies make to the new object, and would not make to the stored one.

func (m *mutation) mayStartRollout() bool {
	r := m.request
	return r.Operation == apiserver.Update && !r.AnyUpdate && r.Leeway().Fields == nil && apiserver.CarriesParent(r.Resource) &&
		slices.ContainsFunc(m.turns, func(t *turn) bool { return t.Policy.ChangesBody }) && r.EditsOnlyMetadata()
}

func (m *mutation) runForMetadata() {
	r := m.request
	fresh, freshObjections := m.try(r.Object)
	stored, storedObjections := r.OldObject, freshObjections
	if len(freshObjections) > 0 || !apiserver.SameBody(fresh, r.OldObject) {
		stored, storedObjections = m.try(r.OldObject)
	}
	isSame := apiserver.SameBody(fresh, stored) || apiserver.SameBody(fresh, r.OldObject)
	m.spared = map[*engine.Policy]bool{}
	for _, t := range m.turns {
		objection := freshObjections[t.Policy]
		m.spared[t.Policy] = objection == storedObjections[t.Policy] && (isSame || objection != "")
	}
	if m.runAll(); isSame {
		return
	}
	carried := r.Object.Clone()
	apiserver.Carry(r.Resource, carried, r.OldObject, stored)
	// If what the update brings about needs what the stored object lacks, it gets all.
	if len(pod.MissingVolumes(carried)) <= len(pod.MissingVolumes(r.Object)) {
		apiserver.Carry(r.Resource, r.Object, r.OldObject, stored)
	}
}

// try returns what the policies would make of an object. With it comes what each would do instead of changing it:
// fail, refuse or warn.
func (m *mutation) try(object *jsontree.Node) (_ *jsontree.Node, objections map[*engine.Policy]string) {
	request := m.request.With(object.Clone())
	request.Explain, request.Mirrored = nil, nil
	trial := m.newMutation(m.ctx, request)
	trial.trial = true
	trial.runAll()
	objections = map[*engine.Policy]string{}
	for _, t := range trial.turns {
		var rules []string
		for _, result := range t.AllResults() {
			if !slices.Contains([]engine.Outcome{engine.Passed, engine.Changed, engine.Exempt}, result.Outcome) {
				rules = append(rules, result.Rule+" "+string(result.Outcome))
			}
		}
		if rules != nil {
			objections[t.Policy] = strings.Join(rules, ", ")
		}
	}
	return request.Object, objections
}
