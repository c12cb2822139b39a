package export

import (
	"fmt"
	"slices"

	"graft.sh/graft/internal/engine"
	"graft.sh/graft/internal/kube/pod"
	"graft.sh/graft/internal/kube/shape"
)

// A sidecar is one that a rule may have added.
type sidecar struct {
	*engine.Sidecar
	rule *engine.Rule
	name code
	// lists is the step of a path that leads to the lists in which it may be, and step the one from there.
	lists, step string
	hasPorts    bool
	// ran holds if the rule has reached its action.
	ran code
}

func (m *mutation) addSidecar(action *engine.Sidecar) {
	r, spec := &rendering{mutation: m}, m.spec()
	container := r.render(action.Container, "", shape.Container())
	name := container.at("name")
	if name.known() == nil || container.at("image").present() != yes {
		m.refuse("the sidecar needs a name that is no expression, and an image that is not optional")
		return
	}
	s := sidecar{action, m.rule, name.leaf, pod.Init, name.constant.Str(), container.at("ports") != nil, ""}
	s.ran = m.ruleVariable("runs", choose(m.gate(m.isSpecOpen()), not(m.isWindows()), no))
	isInit := yes
	if !action.Native {
		s.lists, isInit = bothLists, m.look(spec, "restartPolicy").or("''")+" in ['Never', 'OnFailure']"
	}
	at, merger := place{absent, spec.path.to(s.lists, s.step), container.shape}, merger{mutation: m}
	merger.dropConflicts(at, container)
	if action.First {
		merger.noteFirst(spec.path.to(s.lists))
	}
	if container.at("restartPolicy") == nil {
		restart := &wanted{key: "restartPolicy", shape: at.at("restartPolicy").shape, leaf: "'Always'", kept: isInit}
		container.kids = append(container.kids, restart)
	}
	merger.noteWhole(at.path, container, write{})
	m.noteWrite(write{path: at.path.to(membership), sidecar: true})
	m.noteWrite(write{path: at.path, sidecar: true})

	changes := []change{{pod.Init, either(isInit, m.withSidecar(s, spec.at(pod.Init).or("[]")), spec.at(pod.Init).value)}}
	if !action.Native {
		regular := spec.at(pod.Regular)
		changes = append(changes, change{pod.Regular, either(isInit, regular.value, m.withSidecar(s, regular.must()))})
	}
	// The webhook renders the volumes only for a Pod that lacks the container.
	ofVolumes := &rendering{mutation: m, prefix: "volumes_"}
	volumes, clash := ofVolumes.sidecarVolumes(action)
	added := let("sidecar", dyn(container.literal()), m.now.with(change{"spec", value{code: spec.with(append(changes, volumes...)...)}}))
	for _, c := range slices.Backward(clash) {
		added = choose(c.code, m.refuseVolume(c.key), dyn(added))
	}
	added = choose(isNamed(containersOf(spec), s.name), dyn(m.takeOver(s, container, isInit)), dyn(ofVolumes.around(added, m.now.code)))
	if image := container.at("image"); image.text != nil && image.start() == "" {
		failure := m.fault(quote("the container came out with no image"))
		if m.isUpdate() {
			failure = m.now.code
		}
		added = choose(image.leaf+" == ''", failure, added)
		m.present().mayFail = true
	}
	m.advance("after", s.ran, r.around(added, m.now.code))
	m.sidecars = append(m.sidecars, s)
}

func isNamed(list, name code) code { return codef("%s.exists(e, e.name == %s)", list, name) }

// withSidecar puts one that is first behind those that earlier rules have put first.
func (m *mutation) withSidecar(s sidecar, items code) value {
	if !s.First {
		return value{code: items + " + [sidecar]"}
	}
	var ahead []code
	for _, earlier := range m.sidecars {
		if earlier.First {
			ahead = append(ahead, and(earlier.ran, "e.name == "+earlier.name))
		}
	}
	if ahead == nil {
		return value{code: "[sidecar] + " + items}
	}
	return value{code: codef("%s.filter(e, %s) + [sidecar] + %s.filter(e, %s)", items, or(ahead...), items, not(or(ahead...)))}
}

// sidecarVolumes returns the change to the volumes and, for each name, the condition for a different volume having it.
func (r *rendering) sidecarVolumes(action *engine.Sidecar) (changes, clashes []change) {
	if action.Volumes == nil {
		return nil, nil
	}
	stored := r.spec().at("volumes")
	volumes := r.render(action.Volumes, "volumes", stored.shape)
	parts := []code{stored.or("[]")}
	for _, w := range volumes.kids {
		name := w.at("name")
		if name.known() == nil || w.present() != yes {
			r.refuse("a volume of the sidecar has a name that is an expression, or a value that is optional")
			return nil, nil
		}
		item := r.look(itemIn(stored, w))
		merger{mutation: r.mutation}.noteWhole(item.path, w, write{})
		differs := and(item.code+".name == "+name.leaf, not(stores(item, w)))
		clashes = append(clashes, change{name.constant.Str(), value{code: codef("%s.exists(%s, %s)", stored.or("[]"), item.code, differs)}})
		parts = append(parts, choose(isNamed(stored.or("[]"), name.leaf), "[]", listOf(dyn(w.literal()))).atom())
	}
	return []change{{"volumes", value{code: join(parts, " + ")}}}, clashes
}

// refuseVolume is the result for a Pod in which another volume has a name.
func (m *mutation) refuseVolume(name string) code {
	if m.isUpdate() {
		return m.now.code
	}
	const refusal = "the sidecar needs the volume name %q, and a different volume has it; rename that one"
	return dyn(m.refused(quote(fmt.Sprintf(refusal, name))))
}

// checkSidecars takes out what would get the Pod refused, as the webhook does after the last rule.
func (m *mutation) checkSidecars() {
	m.checkSidecarImages()
	if m.isUpdate() {
		return // the hold lets only stored containers through
	}
	for _, s := range slices.Backward(m.sidecars) {
		m.rule = s.rule
		spec, at := m.spec(), path{"spec", s.lists, s.step}
		has := func(field string) bool {
			return slices.ContainsFunc(m.entries, func(e *ledgerEntry) bool { return e.wrote(at.to(field), notSidecar) })
		}
		container := spec.at(pod.Regular).item("container")
		var changes []change
		if has("resources") {
			changes = append(changes, change{"resources", either(m.exceedsBudget(container), absent, container.at("resources").value)})
		}
		if s.hasPorts && !s.Native {
			changes = append(changes, change{"ports", m.freePorts(s, container)})
		}
		kept := yes
		isSidecar := m.variable("added__"+s.rule.Name, func() code { return not(isNamed(containersOf(m.object.at("spec")), s.name)) })
		if has("volumeMounts") {
			kept = codef("%s.all(mount, %s)", container.at("volumeMounts").or("[]"), isNamed(spec.at("volumes").or("[]"), "mount.name"))
		}
		if kept == yes && changes == nil {
			continue
		}
		m.advance("checked", isSidecar, m.editContainers(func(list place) code {
			isOther := "container.name != " + s.name
			items := list.code
			if kept != yes {
				items = codef("%s.filter(container, %s)", items, or(isOther, kept))
			}
			if changes != nil {
				items = codef("%s.map(container, %s)", items, choose(isOther, "container", dyn(container.with(changes...))))
			}
			return items
		}))
	}
}

// freePorts keeps a plain sidecar's ports up to the first that another container has, if they are the host's.
func (m *mutation) freePorts(s sidecar, container place) value {
	if slices.ContainsFunc(m.sidecars, func(other sidecar) bool { return other.rule != s.rule && other.hasPorts && !other.Native }) {
		m.refuse("it is one of several sidecars that have ports and are not native")
	}
	const isSame = "e.containerPort == port.containerPort && e.?protocol.orValue('TCP') == port.?protocol.orValue('TCP')" +
		" && e.?hostIP == port.?hostIP"
	ports := container.at("ports")
	isTaken := codef("items.exists(other, other.name != container.name && other.?ports.orValue([]).exists(e, %s))", isSame)
	free := let("taken", codef("(%s.map(port, %s) + [true]).indexOf(true)", ports.or("[]"), isTaken),
		codef("optional.ofNonZeroValue(dyn(%s.transformList(i, port, i < taken, port)))", ports.or("[]")))
	return either(and("field == "+quote(pod.Regular), m.spec().at("hostNetwork").is(yes)), value{free, true}, ports.value)
}

// exceedsBudget holds if the Pod's own resources have no room for its containers.
func (m *mutation) exceedsBudget(container place) code {
	budget := m.spec().at("resources")
	overLimit := codef("%s.exists(name, limit, %s[?name].optMap(own, quantity(own).isGreaterThan(quantity(limit))).orValue(false))",
		budget.at("limits").or("{}"), container.at("resources", "limits").or("{}"))
	overall := codef("[%s, %s].exists(side, side.exists(name, amount, %s))",
		dyn(budget.at("requests").or("{}")), dyn(budget.at("limits").or("{}")), m.needsMoreThan("amount"))
	return and(budget.exists(), or(overLimit, overall))
}

// needsMoreThan holds if the containers ask for more of the resource called name, at one time, than some quantity.
func (m *mutation) needsMoreThan(allowed code) code {
	thousandths := func(text code) code {
		return let("q", codef("quantity(%s)", text), "q.isInteger() ? q.asInteger() * 1000 : int(q.asApproximateFloat() * 1000.0 + 0.5)")
	}
	asked := thousandths("c.?resources.?requests[?name].or(c.?resources.?limits[?name]).orValue('0')")
	inits := m.spec().at(pod.Init).or("[]")
	const keepsRunning = "j >= size(inits) || inits[j].?restartPolicy.orValue('') == 'Always'"
	return let("inits", inits, let("asked", codef("(inits + %s).map(c, %s)", m.spec().at(pod.Regular).code, asked),
		codef("asked.transformList(i, own, own + asked.transformList(j, other, j < i && (%s) ? other : 0).sum()).max() > %s",
			keepsRunning, thousandths(allowed))))
}
