package export

import (
	"fmt"
	"slices"

	"graft.sh/graft/internal/engine/merge"
	"graft.sh/graft/internal/kube/apiserver"
	"graft.sh/graft/internal/kube/celtree"
	"graft.sh/graft/internal/kube/pod"
	"graft.sh/graft/internal/kube/shape"
)

// safeguards has a translation of each of [merge.Safeguards], by its name.
var safeguards = map[string]func(*draft){
	"list":             (*draft).fitList,
	"probes":           (*draft).fitProbes,
	"container system": func(d *draft) { d.fitOperatingSystem(apiserver.LinuxOnlyInContainerSecurity()) },
	"security":         (*draft).fitSecurityDefaults,
	"resources":        (*draft).fitResourceDefaults,
	"port names":       func(*draft) {}, // a default port is refused, as a conflict
	"mounts":           (*draft).fitMounts,
	"command":          (*draft).fitCommand,
	"earlier defaults": func(*draft) {}, // a default that depends on a later rule is refused
	"pod system":       (*draft).fitPodSystem,
	"exclusive fields": (*draft).fitExclusiveFields,
	"containers":       (*draft).fitToContainers,
	"sysctls":          (*draft).fitSysctls,
	"profiles":         (*draft).fitProfiles,
}

const (
	securityContext    = "securityContext"
	appArmorAnnotation = "container.apparmor.security.beta.kubernetes.io/"
)

// A draft is a fragment being fitted to its target.
type draft struct {
	merger
	target place
	wanted *wanted
	// unfit names the conditions under which parts are left out.
	unfit []change
}

func (d *draft) fit(rows []merge.Safeguard) {
	if rows == nil {
		return
	}
	for _, row := range rows {
		switch translation := safeguards[row.Name]; {
		case row.OnlyDefaults && d.Overwrite:
		case translation == nil:
			d.refuse("the export does not know the safeguard %q", row.Name)
		default:
			translation(d)
		}
	}
	d.dropConflicts(d.target, d.wanted)
	d.nameConditions(d.wanted)
}

// nameConditions gives each long condition a name, since merging repeats it for every map that holds its part.
func (d *draft) nameConditions(w *wanted) {
	const long = 30
	for _, kid := range w.kids {
		if len(kid.kept) > long {
			name := fmt.Sprint("part", len(d.unfit)+1)
			if celtree.IsPlainName(kid.key) && !slices.ContainsFunc(d.unfit, func(c change) bool { return c.key == kid.key }) {
				name = kid.key
			}
			d.unfit = append(d.unfit, change{name, value{code: not(kid.kept)}})
			kid.kept = code("!unfit." + name)
		}
		if kid.shape.Type != "Container" {
			d.nameConditions(kid)
		}
	}
}

func (d *draft) around(body code) code {
	if d.unfit == nil {
		return body
	}
	return let("unfit", mapOf(d.unfit), body)
}

// drop leaves a part out when a condition holds. The condition is not written unless there is such a part.
func (d *draft) drop(condition func() code, keys ...string) {
	if w := d.wanted.at(keys...); w != nil {
		w.drop(condition())
	}
}

func always() code { return yes }

// writes returns the wanted part as far as merging would write it.
func (d *draft) writes(keys ...string) *wanted {
	if d.wanted.at(keys...) == nil {
		return nil
	}
	w := *d.wanted.at(keys...)
	for i := range keys {
		w.kept = and(w.kept, d.wanted.at(keys[:i+1]...).kept)
	}
	if !d.Overwrite {
		w.drop(d.target.at(keys...).exists())
	}
	return &w
}

// result returns the value at a path as it would be after merging.
func (d *draft) result(keys ...string) value {
	stored, w := d.look(d.target, keys...), d.writes(keys...)
	if w == nil {
		return stored.value
	}
	return either(w.present(), value{code: w.literal()}, stored.value)
}

func (v value) is(literal code) code {
	if v == absent {
		return no
	}
	if v.optional {
		return codef("%s == optional.of(%s)", v.code.atom(), literal)
	}
	return codef("%s == %s", v.code.atom(), literal)
}

func (m *mutation) spec() place { return m.now.at("spec") }

// anyContainer holds if some container of the Pod passes a test.
func (m *mutation) anyContainer(test func(container place) code) code {
	container := m.spec().at(pod.Regular).item("c")
	container.path[1] = bothLists
	return codef("%s.exists(c, %s)", containersOf(m.spec()), test(container))
}

// isWindows is [pod.IsWindows].
func (m *mutation) isWindows() code {
	spec, name := m.object.at("spec"), "is_windows"
	reads := [][]string{{"os"}, {"nodeSelector", "kubernetes.io/os"}, {"nodeSelector", "beta.kubernetes.io/os"}, requiredTerms}
	for _, keys := range reads {
		if m.earlierWriter(m.look(spec, keys...).path, anyWrite) != "" {
			spec, name = m.spec(), "is_windows__"+m.rule.Name
		}
	}
	return m.variable(name, func() code {
		terms := spec.at(requiredTerms...).or("[]")
		demands := and("e.key in ['kubernetes.io/os', 'beta.kubernetes.io/os']", "e.operator == 'In'",
			"e.?values.orValue([]) == ['windows']")
		return choose(spec.at("os", "name").exists(), "'windows' == "+spec.at("os", "name").must(), or(
			spec.at(reads[1]...).is("'windows'"), spec.at(reads[2]...).is("'windows'"),
			and(terms+" != []", codef("%s.all(term, term.?matchExpressions.orValue([]).exists(e, %s))", terms, demands))))
	})
}

var requiredTerms = []string{"affinity", "nodeAffinity", "requiredDuringSchedulingIgnoredDuringExecution", "nodeSelectorTerms"}

func (d *draft) fitOperatingSystem(linuxOnly []string) {
	for _, field := range linuxOnly {
		d.drop(d.isWindows, securityContext, field)
	}
	d.drop(func() code { return and(not(d.isWindows()), d.spec().at("os", "name").exists()) }, securityContext, "windowsOptions")
}

func (d *draft) fitList() {
	switch list := d.target.path[1]; list {
	case pod.Ephemeral:
		for _, field := range apiserver.ForbiddenInDebugContainer() {
			d.drop(always, field)
		}
		for _, mount := range d.wanted.at("volumeMounts").items() {
			mount.drop(or(mount.at("subPath").present(), mount.at("subPathExpr").present(), not(d.hasVolume(mount.at("name")))))
		}
	case pod.Init, bothLists:
		runsOnce := func() code {
			return and(("field == " + quote(pod.Init)).unless(list == pod.Init), not(d.result("restartPolicy").is("'Always'")))
		}
		for _, field := range append(apiserver.Probes(), "lifecycle") {
			d.drop(runsOnce, field)
		}
	}
}

func (d *draft) fitProbes() {
	for _, probe := range apiserver.Probes() {
		d.drop(func() code {
			var handlers []code
			for _, handler := range shape.Container().Field(probe).OneOf {
				handlers = append(handlers, d.wanted.at(probe, handler).present())
			}
			if or(handlers...) == yes {
				return no
			}
			return and(not(d.look(d.target, probe).exists()), not(or(handlers...)))
		}, probe)
	}
}

func (d *draft) fitCommand() {
	if d.Append && d.target.value != absent {
		lacks := func(field string) code { return codef("size(%s) == 0", d.look(d.target, field).or("[]")) }
		d.drop(func() code { return lacks("command") }, "command")
		d.drop(func() code { return and(lacks("command"), lacks("args")) }, "args")
	}
}

func (d *draft) fitResourceDefaults() {
	for _, side := range []string{"requests", "limits"} {
		for _, amount := range d.wanted.at("resources", side).items() {
			d.fitAmount(side, amount)
		}
	}
}

func (d *draft) fitMounts() {
	for _, mount := range d.wanted.at("volumeMounts").items() {
		clashes := or("e.devicePath == "+mount.at("mountPath").leaf, "e.name == "+mount.at("name").value().or("''"))
		mount.drop(codef("%s.exists(e, %s)", d.look(d.target, "volumeDevices").or("[]"), clashes))
	}
}

func (m *mutation) hasVolume(name *wanted) code {
	volumes := m.spec().at("volumes")
	step := anyStep
	if name.known() != nil {
		step = name.constant.Str()
	}
	m.noteRead(volumes.path.to(step, "name"), inSafeguard)
	return codef("%s.exists(e, e.name == %s)", volumes.or("[]"), name.value().or("''"))
}

func (d *draft) fitSecurityDefaults() {
	for _, w := range d.wanted.at(securityContext).items() {
		if shape.PodSpec().Field(securityContext).Field(w.key) != nil {
			inherited := d.look(d.spec(), securityContext, w.key)
			w.drop(and(inherited.exists(), inherited.must()+" != "+dyn(w.literal())))
		}
	}
	own := func(keys ...string) place { return d.look(d.target.at(securityContext), keys...) }
	addsSysAdmin := func(added value) code {
		if added == absent {
			return no
		}
		return codef("%s.exists(e, e in ['SYS_ADMIN', 'CAP_SYS_ADMIN'])", added.or("[]"))
	}
	isPrivileged := func() code { return or(own("privileged").is(yes), addsSysAdmin(own("capabilities", "add").value)) }
	isConfined := func() code { return and(own("allowPrivilegeEscalation").is(no), not(isPrivileged())) }
	d.dropWritten(no, isPrivileged, securityContext, "allowPrivilegeEscalation")
	d.dropWritten(yes, isConfined, securityContext, "privileged")
	d.drop(func() code {
		return and(addsSysAdmin(d.wanted.at(securityContext, "capabilities", "add").value()), isConfined())
	}, securityContext, "capabilities", "add")
	d.dropWritten(yes, func() code {
		return codef("%s.or(%s) == optional.of(0)", d.result(securityContext, "runAsUser").opt(),
			d.look(d.spec(), securityContext, "runAsUser").code)
	}, securityContext, "runAsNonRoot")
	isAnnotated := func(prefix string) func() code {
		return func() code {
			return quote(prefix) + " + " + d.target.at("name").or("''") + " in " + d.annotations(prefix)
		}
	}
	d.drop(isAnnotated("container.seccomp.security.alpha.kubernetes.io/"), securityContext, "seccompProfile")
	d.drop(isAnnotated(appArmorAnnotation), securityContext, "appArmorProfile")
}

// dropWritten leaves a part out if it would be written with some value, and a condition holds.
func (d *draft) dropWritten(written code, condition func() code, keys ...string) {
	if is := d.writes(keys...).is(written); is != no {
		d.wanted.at(keys...).drop(and(is, condition()))
	}
}

func (m *mutation) annotations(prefix string) code {
	annotations := m.now.at("metadata", "annotations")
	m.noteRead(annotations.path.to(prefix+anyStep), inSafeguard)
	return annotations.or("{}")
}

// fitAmount keeps a default request within its limit.
func (d *draft) fitAmount(side string, w *wanted) {
	budget := d.spec().at("resources")
	w.drop(or(d.look(budget, "requests", w.key).exists(), d.look(budget, "limits", w.key).exists()))
	exact := apiserver.NeedsEqualLimit(w.key)
	other, misfits := "limits", "quantity(%s).isGreaterThan(quantity(%s))"
	if side == "limits" {
		other, misfits = "requests", "quantity(%s).isLessThan(quantity(%s))"
	}
	if exact {
		misfits = "quantity(%s) != quantity(%s)"
	}
	// The Pod's budget takes out both sides, so it does not matter to the bound.
	bound := d.look(d.target, "resources", other, w.key).value
	if wanted := d.wanted.at("resources", other, w.key); wanted != nil {
		written := either(wanted.kept.unless(wanted.text == nil), value{code: wanted.leaf}, absent)
		bound = value{codef("%s.or(%s)", bound.code, written.opt()), true}
	}
	if exact && side == "requests" {
		w.drop(not(bound.exists()))
	}
	w.leaf = let("bound", bound.or(w.leaf), choose(codef(misfits, w.leaf, "bound"), "bound", w.leaf))
}

func (d *draft) fitPodSystem() {
	d.fitOperatingSystem(apiserver.LinuxOnlyInPodSecurity())
	for _, field := range apiserver.LinuxOnlyInSpec() {
		d.drop(d.isWindows, field)
	}
	if !d.Overwrite {
		d.drop(d.isWindows, "nodeSelector", "kubernetes.io/os")
	}
}

func (d *draft) fitExclusiveFields() {
	for _, pair := range apiserver.ExclusiveInSpec() {
		for i, field := range pair {
			d.drop(func() code {
				return and(inUse(field, d.writes(field).value()), inUse(pair[1-i], d.look(d.target, pair[1-i]).value))
			}, field)
		}
	}
}

func (d *draft) fitToContainers() {
	d.dropWritten(yes, func() code {
		return or(d.result(securityContext, "runAsUser").is("0"),
			d.anyContainer(func(c place) code { return d.look(c, securityContext, "runAsUser").is("0") }))
	}, securityContext, "runAsNonRoot")
	d.drop(func() code {
		return or(d.target.at("resources").exists(),
			d.anyContainer(func(c place) code { return d.look(c, "resources").or("{}") + " != {}" }))
	}, "resources")
	d.dropWritten(no, func() code {
		return d.anyContainer(func(c place) code { return d.look(c, "volumeDevices").exists() })
	}, "hostUsers")
}

func (d *draft) fitSysctls() {
	for _, sysctl := range d.wanted.at(securityContext, "sysctls").items() {
		sysctl.drop(choose(sysctl.at("name").leaf+".startsWith('net')",
			d.look(d.target, "hostNetwork").is(yes), d.look(d.target, "hostIPC").is(yes)))
	}
}

func (d *draft) fitProfiles() {
	const seccomp = "seccomp.security.alpha.kubernetes.io/pod"
	d.drop(func() code { return quote(seccomp) + " in " + d.annotations(seccomp) }, securityContext, "seccompProfile")
	d.drop(func() code {
		return codef("%s.exists(key, key.startsWith(%s))", d.annotations(appArmorAnnotation), quote(appArmorAnnotation))
	}, securityContext, "appArmorProfile")
}

// inUse holds if a field turns its feature on.
func inUse(field string, v value) code {
	if field == "hostUsers" {
		return v.is(no)
	}
	return and(v.exists(), not(value{dyn(v.must()), false}.is(no)))
}
