package export

import (
	"graft.sh/graft/internal/engine"
	"graft.sh/graft/internal/kube/apiserver"
	"graft.sh/graft/internal/kube/pod"
)

// A controller makes Pods without end if rules take them out of its selector. The export cannot read that, so it takes
// every label that a controlled object brings to be selected by. A new object is refused, and a stored one keeps its label.

// A relabelling is a rule, with the labels before and after it.
type relabelling struct {
	rule          *engine.Rule
	before, after code
}

func labelsOf(object place) place { return object.at("metadata", "labels") }

func (m *mutation) noteLabels(before place) {
	if pod.IsSelected(m.target.Resource) && !m.onlyAdds() && m.present().wrote(labelsOf(m.now).path, anyWrite) {
		m.relabellings = append(m.relabellings, relabelling{m.rule, labelsOf(before).or("{}"), labelsOf(m.now).or("{}")})
	}
}

func (m *mutation) keepInSelector() {
	if m.relabellings == nil {
		return
	}
	// Of the core kinds only one selects. A mirror Pod's controller is its Node.
	isControlled := m.object.at("metadata", "ownerReferences").or("[]") +
		".exists(e, e.?controller.orValue(false) && (e.apiVersion != 'v1' || e.kind == 'ReplicationController'))"
	brought, now, isUpdate := labelsOf(m.object).or("{}"), labelsOf(m.now).or("{}"), m.covers(apiserver.Update)
	isLost := codef("%s[?key] != %s[?key]", now, brought)
	if isUpdate { // to take back what the update itself did is safe
		isLost = and(isLost, codef("%s[?key] != %s[?key]", now, labelsOf(m.oldObject()).or("{}")))
	}
	lost := m.variable("lost_labels", func() code {
		return choose(isControlled, dyn(codef("%s.filter(key, %s)", brought, isLost)), "dyn([])")
	})
	var result code
	if isUpdate {
		kept := union(codef("%s.transformMap(key, v, !(key in %s), v)", now, lost),
			codef("%s.transformMap(key, v, key in %s, v)", brought, lost))
		result = m.now.with(change{"metadata", value{code: m.now.at("metadata").with(change{"labels", value{code: kept}})}})
	} else {
		result = let("key", codef("%s.map(key, string(key)).min()", lost), m.refuseLabel())
	}
	m.advance("selected", codef("size(%s) > 0", lost), result)
}

// refuseLabel names the last rule that changed the label called key.
func (m *mutation) refuseLabel() (refusal code) {
	message := "'its controller may select by the label ' + key + " +
		quote(", and would make others without end if the rule changed that; give the workload the rule's value")
	for i, r := range m.relabellings {
		m.rule = r.rule
		refusal = choose(codef("%s[?key] != %s[?key]", r.before, r.after).unless(i == 0), dyn(m.refused(message)), refusal)
	}
	return refusal
}
