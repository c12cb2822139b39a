package export

import (
	"fmt"

	"graft.sh/graft/internal/engine"
	"graft.sh/graft/internal/kube/pod"
	"graft.sh/graft/internal/kube/shape"
)

// takeOver gives the object for a Pod that has a container with a sidecar's name. Within it, own lists those containers,
// and to names the list for the one that stays.
func (m *mutation) takeOver(s sidecar, wanted *wanted, isInit code) code {
	spec, name := m.spec(), s.step
	at := place{value{code: "chosen"}, spec.path.to(bothLists, name), shape.Container()}
	m.noteWrite(write{path: at.path, removes: true, derived: true, sidecar: true})
	for _, field := range []string{"image", "command", "args", "restartPolicy", "restartPolicyRules"} {
		m.noteWrite(write{path: at.path.to(field), removes: field != "image", derived: true, sidecar: true})
	}
	inits, regulars := spec.at(pod.Init).or("[]"), spec.at(pod.Regular).must()
	isForeign := not(sameRepository("container.?image.orValue('')"))
	to := choose(and(isInit, not(and("size("+regulars+") == 1", isNamed(regulars, s.name)))), quote(pod.Init), quote(pod.Regular))
	// Of two, the one in the other list is what the user has written.
	chosen, stays := code("own[size(own) > 1 && to == 'initContainers' ? 1 : 0]"), no
	if !s.First {
		stays = "size(own) == 1 && " + isNamed(spec.code+"[?to].orValue([])", s.name)
	}
	asItIs := no
	if old := m.oldObject().at("spec"); m.isUpdate() {
		isForeign = and(isForeign, not(codef("%s.exists(e, e.name == %s && e.?image == container.?image)", containersOf(old), s.name)))
		to = choose(isNamed(old.at(pod.Init).or("[]"), s.name), quote(pod.Init), quote(pod.Regular))
		chosen, stays = "own[size(own) > 1 && to == 'containers' ? 1 : 0]", isNamed(spec.code+"[?to].orValue([])", s.name)
		asItIs = "stays"
	}
	restarts := either("to == 'initContainers'", value{code: "'Always'"}, absent)
	container := at.with(
		change{"image", value{code: choose("chosen.?image.orValue('') in names", "chosen.image", "names[0]")}},
		change{"command", nonEmpty(wanted.at("command"))}, change{"args", nonEmpty(wanted.at("args"))},
		change{"restartPolicy", either(asItIs, at.at("restartPolicy").value, restarts)},
		change{"restartPolicyRules", either(asItIs, at.at("restartPolicyRules").value, absent)})
	listed := func(field string, items code) change {
		others := codef("%s.filter(e, e.name != %s)", items, s.name)
		inPlace := codef("%s.map(e, e.name == %s ? sidecar : e)", items, s.name)
		list := choose("to != "+quote(field), dyn(others), dyn(choose("stays", dyn(inPlace), dyn(m.withSidecar(s, others).code))))
		return change{field, value{codef("optional.ofNonZeroValue(%s)", dyn(list)), true}}
	}
	settled := let("to", to, let("stays", stays, let("chosen", chosen, let("sidecar", dyn(container),
		m.now.with(change{"spec", value{code: spec.with(listed(pod.Init, inits), listed(pod.Regular, regulars))}})))))
	const refusal = "the sidecar needs the container name %q, and one with another image has it; rename that one"
	refused := m.refused(quote(fmt.Sprintf(refusal, name)))
	return let("own", codef("(%s + %s).filter(e, e.name == %s)", inits, regulars, s.name), let("names", dyn(m.namesOf(wanted.at("image"))),
		choose("size(own) == 0", m.now.code, dyn(choose(codef("own.exists(container, %s)", isForeign), dyn(refused), dyn(settled))))))
}

func nonEmpty(list *wanted) value {
	if list.items() == nil {
		return absent
	}
	return list.value()
}

// namesOf is [engine.NamesOf].
func (m *mutation) namesOf(image *wanted) code {
	switch {
	case image.known() != nil:
		return quoteAll(engine.NamesOf(image.constant.Str(), m.mirrors)...)
	case len(m.mirrors) == 0:
		return listOf(image.leaf)
	case len(m.mirrors) > 1:
		m.refuse("the sidecar's image is an expression, and several rules point images at mirrors")
	}
	moved := let("image", "{'name': "+image.leaf+"}", let("name", parseImage("image.name"), m.newName(m.mirrors[0])))
	return listOf(dyn(image.leaf), dyn(moved))
}

// sameRepository is [image.SameRepository], for any of names.
func sameRepository(name code) code {
	const path = "'/' + part.repository.substring(part.repository.startsWith('library/') ? 8 : 0)"
	parsed := codef("([dyn(%s)] + names).map(name, %s).map(part, [part.registry, part.repository, %s])", name, parseImage("name"), path)
	const isSame = "i > 0 && all[0][0] != '' && known[0] != '' && " +
		"(known[0] == all[0][0] ? known[1] == all[0][1] : known[2].endsWith(all[0][2]) || all[0][2].endsWith(known[2]))"
	return or(name+" in names", let("all", parsed, "all.exists(i, known, "+isSame+")"))
}

// checkSidecarImages refuses a rule that replaces a sidecar's image. The second pass could not tell that from a user's.
func (m *mutation) checkSidecarImages() {
	for _, s := range m.sidecars {
		image := path{"spec", bothLists, s.step, "image"}
		for _, e := range m.entries {
			if action, merges := e.rule.Action.(*engine.Merge); merges && action.Overwrite && e.wrote(image, isOwn) {
				m.rule = e.rule
				m.refuse("it may replace the image of the sidecar of rule %q; give that rule the image", s.rule.Name)
			}
		}
	}
}
