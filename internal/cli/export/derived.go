package export

import "graft.sh/graft/internal/engine"

// rederive is [apiserver.Write.Rederive], for the fields that the present rule may have changed.
func (m *mutation) rederive() {
	m.dropLateFinalizers()
	if m.target.Resource.Subresource != "" || !m.isPod() {
		return
	}
	m.dropDerivedRequests()
	m.dropPodRequests()
	if m.isUpdate() {
		return
	}
	m.dropToken()
	m.dropDerived("priorityClassName", "priority", "preemptionPolicy")
	m.dropDerived("runtimeClassName", "overhead")
	m.keepNodePin()
}

// dropLateFinalizers gives an object that is being deleted no finalizer that the request lacks.
func (m *mutation) dropLateFinalizers() {
	now, submitted := m.now.at("metadata", "finalizers"), m.object.at("metadata", "finalizers")
	if (m.isPod() && !m.isUpdate()) || !m.present().wrote(now.path, func(w write) bool { return !w.removes }) {
		return
	}
	kept := submitted.ifThere(value{code: codef("%s.filter(e, e in %s)", now.or("[]"), submitted.must())})
	metadata := m.now.at("metadata").with(change{"finalizers", kept})
	m.advance("finalizers", isBeingDeleted(), m.now.with(change{"metadata", value{code: metadata}}))
}

// changed holds if a field of the spec is not as it arrived. It is false unless the present rule writes there.
func (m *mutation) changed(field string) code {
	if !m.present().wrote(path{"spec", field}, anyWrite) {
		return no
	}
	return m.spec().at(field).opt() + " != " + m.object.at("spec", field).opt()
}

func (m *mutation) changeSpec(step string, condition code, changes ...change) {
	if condition == no {
		return
	}
	for _, c := range changes {
		m.noteWrite(write{path: path{"spec", c.key}, removes: true, derived: true})
	}
	m.advance(step, condition, m.now.with(change{"spec", value{code: m.spec().with(changes...)}}))
}

func (m *mutation) dropDerived(source string, fields ...string) {
	var changes []change
	for _, field := range fields {
		changes = append(changes, change{field, absent})
	}
	m.changeSpec(fields[0], m.changed(source), changes...)
}

func (m *mutation) dropToken() {
	const prefix = "'kube-api-access-'"
	const isToken = "e.name.startsWith(" + prefix + ") && e.?projected.?sources.optMap(all, size(all) == 3" +
		" && has(all[0].serviceAccountToken)" +
		" && all[1].?configMap.?name.orValue('') == 'kube-root-ca.crt' && has(all[2].downwardAPI)).orValue(false)"
	volumes := m.spec().at("volumes")
	m.changeSpec("token", and(m.changed("automountServiceAccountToken"), m.spec().at("automountServiceAccountToken").is(no)),
		change{"volumes", volumes.ifThere(value{code: volumes.must() + ".filter(e, !(" + isToken + "))"})})
	if !m.present().wrote(path{"spec", "volumes", "kube-api-access-*"}, isRemoval) {
		return
	}
	m.advance("token_mounts", m.changed("volumes"), m.editContainers(func(list place) code {
		container := list.item("container")
		mounts := container.at("volumeMounts")
		m.noteWrite(write{path: mounts.path.to("/var/run/secrets/kubernetes.io/serviceaccount"), removes: true, derived: true})
		kept := codef("%s.filter(mount, %s)", mounts.must(),
			or("!mount.name.startsWith("+prefix+")", isNamed(m.spec().at("volumes").or("[]"), "mount.name")))
		return mapItems(list, container, value{code: container.with(change{"volumeMounts", mounts.ifThere(value{code: kept})})})
	}))
}

var containerResources = path{"spec", bothLists, anyStep, "resources"}

// needsEqualLimit is [apiserver.NeedsEqualLimit], of the resource called name.
const needsEqualLimit code = "name.startsWith('hugepages-') || (name.contains('/') && !name.contains('kubernetes.io/'))"

// dropDerivedRequests removes a request that the server copied from a limit, and that no longer fits it.
func (m *mutation) dropDerivedRequests() {
	if !m.present().wrote(containerResources.to("limits"), func(w write) bool { return isOwn(w) && !m.onlyAdds() }) {
		return
	}
	if other := m.earlierWriter(containerResources.to("requests"), func(w write) bool { return !w.whole && !w.sidecar }); other != "" {
		m.refuse("it changes limits after rule %q has changed requests; make them one rule, or put this one first", other)
	}
	m.advance("requests", yes, m.editContainers(func(list place) code {
		container := list.item("container")
		resources, before := container.at("resources"), container.holding(value{"before", true}).at("resources")
		requests, limit := resources.at("requests"), resources.at("limits").or("{}")+"[?name]"
		m.noteWrite(write{path: requests.path.to(anyStep), removes: true, derived: true})
		misfits := or(limit+".optMap(limit, quantity(request).isGreaterThan(quantity(limit))).orValue(false)",
			and(needsEqualLimit, limit+" != optional.of(request)"))
		isStale := and(resources.at("limits").code+" != "+before.at("limits").code,
			before.at("requests").code+"[?name] == optional.of(request)",
			before.at("limits").code+"[?name] == optional.of(request)", misfits)
		kept := value{code: codef("%s.transformMap(name, request, %s, request)", requests.must(), not(isStale))}
		edited := container.with(change{"resources", value{code: resources.with(change{"requests", kept})}})
		return mapItems(list, container, value{code: choose(requests.exists(),
			dyn(let("before", containersOf(m.object.at("spec"))+".filter(e, e.name == container.name)[?0]", edited)), "container")})
	}))
}

// dropPodRequests removes a Pod's own request that is less than its containers now ask for.
func (m *mutation) dropPodRequests() {
	if m.present().addsSidecar() || !m.present().wrote(containerResources, isOwn) {
		return
	}
	resources := m.spec().at("resources")
	requests := resources.at("requests")
	isResized := codef("%s.exists(c, %s.exists(e, e.name == c.name && e.?resources != c.?resources))",
		containersOf(m.spec()), containersOf(m.object.at("spec")))
	kept := value{code: codef("%s.transformMap(name, request, %s, request)", requests.must(), not(m.needsMoreThan("request")))}
	m.noteWrite(write{path: requests.path.to(anyStep), removes: true, derived: true})
	m.advance("pod_requests", and(requests.exists(), resources.at("limits").exists(), isResized),
		m.now.with(change{"spec", value{code: m.spec().with(change{"resources", value{code: resources.with(change{"requests", kept})}})}}))
}

// keepNodePin keeps a DaemonSet's Pod tied to its node.
func (m *mutation) keepNodePin() {
	changed := m.changed("affinity")
	if changed == no {
		return
	}
	const isPin = "e.key == 'metadata.name'"
	pin := m.ruleVariable("pin",
		dyn(codef("%s.map(term, term.?matchFields.orValue([]).filter(e, %s)).filter(pins, pins != []).map(pins, pins[0])",
			m.object.at("spec").at(requiredTerms...).or("[]"), isPin)))
	terms := m.spec().at(requiredTerms...)
	term := terms.item("term")
	fields := term.at("matchFields").or("[]")
	pinned := choose(codef("%s.filter(e, %s)[?0] == %s[?0]", fields, isPin, pin), "term",
		dyn(term.with(change{"matchFields", value{code: codef("[%s[0]] + %s", pin, fields)}})))
	edited := codef("%s.map(term, %s)", choose(terms.or("[]")+" == []", "[dyn({})]", terms.must()).atom(), pinned)
	keys := append([]string{"spec"}, requiredTerms...)
	for i := len(keys) - 1; i >= 0; i-- {
		edited = m.now.at(keys[:i]...).with(change{keys[i], value{code: edited}})
	}
	isDaemon := and(isByController("daemon-set-controller"),
		m.object.at("metadata", "ownerReferences").or("[]")+".exists(e, e.kind == 'DaemonSet' && e.?controller.orValue(false))")
	m.advance("pinned", and(isDaemon, changed, pin+" != []"), edited)
}

// onlyAdds reports whether the present rule leaves every value that is there as it is.
func (m *mutation) onlyAdds() bool {
	action, merges := m.rule.Action.(*engine.Merge)
	return (merges && !action.Overwrite) || m.present().addsSidecar()
}
