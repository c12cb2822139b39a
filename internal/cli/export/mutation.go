package export

import (
	"slices"
	"strings"

	"graft.sh/graft/internal/engine"
	"graft.sh/graft/internal/engine/expr"
	"graft.sh/graft/internal/kube/apiserver"
	"graft.sh/graft/internal/kube/pod"
	"graft.sh/graft/internal/kube/resource"
	"graft.sh/graft/internal/kube/shape"
)

// A mutation writes the rules that change an object. Each becomes a variable that holds the whole object
// as that rule leaves it, and one patch at the end makes the difference. So each rule sees what the earlier
// ones did, the policy's variables see the request as it arrived, and a fault leaves nothing half done.
type mutation struct {
	*generator
	ledger
	// now is the object as the rules so far have left it.
	now      place
	sidecars []sidecar
	// relabellings are the rules that may change a label which a controller selects by.
	relabellings []relabelling
	mirrors      []*engine.Images
	// marks is set if a rule refuses by marking the object.
	marks bool
}

func (m *mutation) isPod() bool { return resource.Parent(m.target.Resource) == resource.Pods }

// isDebug and isUpdate tell the two ways in which a stored Pod is changed.
func (g *generator) isDebug() bool { return g.target.Resource == resource.EphemeralContainers }

func (g *generator) isUpdate() bool {
	return g.target.Resource == resource.Pods && g.covers(apiserver.Update)
}

// patch writes all the rules. It returns "" if they can change nothing.
func (m *mutation) patch() code {
	m.now = m.object
	for _, m.rule = range m.policy.Rules[m.target.Resource] {
		if m.rule.Validates() || !m.canExport() {
			continue
		}
		m.begin(m.rule)
		if m.isDebug() && !m.reachesDebugContainers() {
			m.advance("after", m.gate(no), m.now.code) // the policy's when may still fail
		} else {
			before := m.now
			m.writeRule()
			m.noteLabels(before)
		}
	}
	m.checkSidecars()
	m.keepInSelector()
	m.checkSecondPass()
	return m.difference()
}

// canExport refuses the rules that are out of reach as a whole.
func (m *mutation) canExport() bool {
	_, isLineage := m.rule.Action.(*engine.Lineage)
	switch of := m.target.Resource; {
	case isLineage:
		m.refuse("lineage reads other objects")
	case of.Subresource != "" && !m.isDebug():
		m.refuse("it changes %s; of subresources, only debug containers can be exported", of)
	case m.rule.WritesMetadata:
		m.refuse("it has an each and also writes the object's metadata; make that a rule of its own")
	case !m.isPod() && !m.rule.WritesOnlyMetadata():
		m.refuse("it changes more of %s than their metadata, which only rules for Pods may", of)
	case m.rule.EachItem != nil && m.rule.EachItem.IsForDebugging():
		m.refuse("its each is over debug containers; use each: containers")
	case m.rule.EachTemplate, m.rule.EachItem != nil && m.rule.EachItem.First() != "spec":
		m.refuse("its each is not over a list in the Pod's spec")
	default:
		return true
	}
	return false
}

func (m *mutation) reachesDebugContainers() bool {
	_, isImages := m.rule.Action.(*engine.Images)
	return m.rule.EachContainer || isImages
}

// isSpecOpen holds if the request lets rules change the spec of a Pod.
func (m *mutation) isSpecOpen() code {
	switch {
	case m.isDebug():
		return yes
	case m.isUpdate():
		return and(not(m.isMirrorPod()), m.variable("changes_spec", func() code { return "object.spec != oldObject.spec" }))
	default:
		return not(m.isMirrorPod())
	}
}

// gate holds if the present rule runs, given whether the request lets it change anything.
func (m *mutation) gate(open code) code {
	applies := m.policyWhen(view{object: m.object})
	m.noteGate(applies, m.policy.Exempt)
	if !m.rule.HasEach() && open != no {
		open = and(open, m.when(place{}))
	}
	return and(not(m.exempt(m.object)), applies.then(open))
}

// when translates the present rule's when.
func (m *mutation) when(item place) code {
	t := m.condition(m.rule.When, view{object: m.now, item: item})
	m.noteExpression(t, inWhen, item)
	return and(m.tolerate(t.guard), t.code)
}

// advance makes a variable of the object as it is after one step of the present rule. A step that
// changes nothing is kept if it may fail.
func (m *mutation) advance(step string, condition, object code) {
	if condition != no && (object != m.now.code || m.present().mayFail) {
		m.now.code = m.ruleVariable(step, choose(condition, dyn(object), m.now.code))
	}
}

func (m *mutation) writeRule() {
	switch action := m.rule.Action.(type) {
	case *engine.Images:
		m.rewriteImages(action)
	case *engine.Sidecar:
		if m.rule.HasEach() {
			m.refuse("it has an each")
			return
		}
		m.addSidecar(action)
	case *engine.Merge, *engine.Remove:
		m.writeEdit()
	default:
		m.refuse("the export does not know its action")
		return
	}
	m.checkWrites()
	m.rederive()
	if m.isUpdate() {
		m.hold()
	}
}

// writeEdit writes a rule that merges or removes.
func (m *mutation) writeEdit() {
	if m.rule.HasEach() {
		m.advance("after", m.gate(m.isSpecOpen()), m.editEach())
		return
	}
	open := no
	if slices.Contains(m.rule.Action.Writes(), "spec") {
		open = m.isSpecOpen()
	}
	if slices.Contains(m.rule.Action.Writes(), "metadata") {
		open = yes
	}
	m.advance("after", m.gate(open), m.edit(m.now).code)
}

// isOpen holds if a top field may change, within a rule that has passed its gate.
func (m *mutation) isOpen(field string) code {
	if field == "spec" && slices.Contains(m.rule.Action.Writes(), "metadata") {
		return m.isSpecOpen()
	}
	return yes
}

func (m *mutation) edit(target place) value {
	if action, ok := m.rule.Action.(*engine.Merge); ok {
		return value{code: m.merge(action, target)}
	}
	action, _ := m.rule.Action.(*engine.Remove)
	return m.remove(action, target)
}

func (m *mutation) editEach() code {
	editItems := func(list place, variable code, open code) code {
		item := list.item(variable)
		m.noteRead(item.path.to(membership), inEach)
		applies, edited := and(open, m.when(item)), m.edit(item)
		if edited == item.value && m.present().mayFail {
			edited.code = dyn(edited.code) // or the when would be left out, and its failure too
		}
		return mapItems(list, item, either(applies, edited, item.value))
	}
	if m.rule.EachItem != nil {
		return m.follow(m.now, m.rule.EachItem.Steps, func(list place) value {
			return list.ifThere(value{code: editItems(list, expr.Item, yes)})
		}).code
	}
	return m.editContainers(func(list place) code { return editItems(list, expr.Container, m.isNew(expr.Container)) })
}

// bothLists is the step to the containers of a new Pod. Within it, the variable field says which list it is.
const bothLists = pod.Init + "|" + pod.Regular

// editContainers returns the object with a change to each list of containers that the request can change.
func (m *mutation) editContainers(edit func(list place) code) code {
	spec, lists := m.now.at("spec"), bothLists
	if m.isDebug() {
		lists = pod.Ephemeral
	}
	list := place{value{code: "items"}, spec.path.to(lists), shape.PodSpec().Field(pod.Regular)}
	edited := choose("field in "+quoteAll(strings.Split(lists, "|")...), dyn(edit(list)), "items")
	return m.now.with(change{"spec", value{code: codef("%s.transformMap(field, items, %s)", spec.code, edited)}})
}

// isNew holds of a container that the request may change, in a list that it may change.
func (m *mutation) isNew(container code) code {
	if !m.isDebug() {
		return yes
	}
	return not(codef("%s.exists(e, e.name == %s.name)", containersOf(m.oldObject().at("spec")), container))
}

func containersOf(spec place) code {
	return join([]code{spec.at(pod.Init).or("[]"), spec.at(pod.Regular).or("[]"), spec.at(pod.Ephemeral).or("[]")}, " + ").atom()
}

// mapItems returns a list with each item replaced by a value, or left out where that is absent.
func mapItems(list, item place, result value) code {
	if result.optional {
		return codef("%s.map(%s, %s).filter(e, e.hasValue()).map(e, e.value())", list.must(), item.code, result.code)
	}
	return codef("%s.map(%s, %s)", list.must(), item.code, result.code)
}

// ifThere returns a new value for a place, which stays absent if it is.
func (p place) ifThere(v value) value { return either(p.exists(), v, absent) }

// checkWrites refuses a rule that writes where the server's own work cannot be followed.
func (m *mutation) checkWrites() {
	for _, w := range m.present().writes {
		switch p := w.path; {
		case w.derived:
		case len(p) < 2, p[0] != "metadata" && p[0] != "spec":
			m.refuse("it writes %s", p)
		case p[0] == "metadata" && !slices.Contains([]string{"labels", "annotations", "finalizers"}, p[1]):
			m.refuse("it writes %s; of metadata, only labels, annotations and finalizers can be exported", p[:2])
		case p[0] == "spec" && (p[1] == "serviceAccountName" || p[1] == "runtimeClassName") && !m.onlyAdds():
			m.refuse("it replaces %s, and only Graft can read what the API server has added for the former one", p[:2])
		case p[0] == "spec" && slices.Contains(serversOwn, p[1]) && !m.isDebug():
			m.refuse("it writes %s, which the API server works out or ties to other fields", p[:2])
		case !w.whole && len(p) > 3 && (p[1] == "volumes" || (p[1] == "tolerations" && p[3] != "tolerationSeconds")):
			m.refuse("it edits the items of %s, some of which are the API server's own", p[:2])
		}
	}
}

var serversOwn = []string{"serviceAccount", "priority", "preemptionPolicy", "overhead", "nodeName", pod.Ephemeral}
