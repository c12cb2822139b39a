package export

import (
	"fmt"
	"slices"
	"strings"

	"graft.sh/graft/internal/engine"
	"graft.sh/graft/internal/kube/shape"
)

func (m *mutation) remove(action *engine.Remove, target place) value {
	if slices.Contains(action.Writes(), "") {
		m.noteWrite(write{path: target.path, removes: true})
		return absent
	}
	r := &rendering{mutation: m}
	if m.rule.HasEach() {
		r.item = target
	}
	rest := target.holding(value{code: "rest"})
	var steps []code
	for _, p := range action.Paths {
		removed := follower{m, r}.follow(rest, p.Steps, func(found place) value {
			m.noteWrite(write{path: found.path, removes: true})
			return absent
		})
		open := yes
		if !m.rule.HasEach() {
			open = m.isOpen(p.First())
		}
		steps = append(steps, choose(open, dyn(removed.code), "rest"))
	}
	if len(steps) > 1 && both(r.guards...) != yes {
		r.guards = []code{unknown} // the webhook keeps what the paths before the failure have removed
	}
	return value{code: r.around(pipe("rest", target.code, steps...), target.code)}
}

// follow returns the value at a place, with an edit of whatever a path with no expression leads to.
func (m *mutation) follow(from place, steps []engine.Step, edit func(found place) value) value {
	return follower{mutation: m}.follow(from, steps, edit)
}

type follower struct {
	*mutation
	keys *rendering
}

func (f follower) follow(from place, steps []engine.Step, edit func(found place) value) value {
	if len(steps) == 0 {
		return edit(from)
	}
	step := steps[0]
	if !step.Items && !step.Prefix && step.Computed == nil {
		return from.ifThere(value{code: from.with(change{step.Key, f.follow(from.at(step.Key), steps[1:], edit)})})
	}
	text, isGiven := f.textOf(step)
	item := from.item(code(fmt.Sprint("e", len(from.path))))
	picked := yes
	switch {
	case step.Items && step.Key != "":
		picked = and(isGiven, f.picks(step, item, text))
		if step.Key == "name" && step.Computed == nil && !strings.ContainsAny(step.Value, "*|") {
			item.path[len(from.path)] = step.Value
		} else {
			f.look(item, step.Key)
		}
	case step.Prefix && step.Computed == nil:
		item.path[len(from.path)] = step.Key + anyStep
		picked = codef("key.startsWith(%s)", text)
	case step.Prefix:
		picked = and(isGiven, text+" != ''", codef("key.startsWith(%s)", text))
	case !step.Items:
		picked = and(isGiven, "key == "+text)
	}
	switch result := f.follow(item, steps[1:], edit); {
	case step.Items && result == absent:
		return from.ifThere(value{code: codef("%s.filter(%s, %s)", from.must(), item.code, not(picked))})
	case step.Items:
		return from.ifThere(value{code: mapItems(from, item, either(picked, result, item.value))})
	case result != absent || from.shape.Kind != shape.Map:
		f.refuse("a prefix or an expression is not the last key of its path")
	}
	return from.ifThere(value{code: codef("%s.transformMap(key, v, %s, v)", from.must(), not(picked))})
}

// textOf returns the key or value that a step looks for, and a condition for there being one.
func (f follower) textOf(step engine.Step) (text, isGiven code) {
	switch {
	case step.Computed != nil:
		w := &wanted{shape: &shape.Shape{Kind: shape.String}, text: step.Computed, kept: yes}
		f.keys.input(w)
		return w.leaf, w.kept
	case step.Items:
		return quote(step.Value), yes
	default:
		return quote(step.Key), yes
	}
}
