package export

import (
	"cmp"
	"slices"

	"graft.sh/graft/internal/kube/apiserver"
	"graft.sh/graft/internal/kube/shape"
)

// The webhook looks for conflicts after the last rule. The export does so as each rule runs, and the ledger
// refuses a policy in which that could matter.

// dropConflicts leaves out of a fragment what [apiserver.Conflict] would find in it, once it is added at a place.
func (m merger) dropConflicts(at place, w *wanted) {
	// What a set adds stays, unless it is in a sidecar. On an UPDATE, the hold alone decides.
	if m.isUpdate() || (m.Overwrite && m.earlierWriter(at.path, func(w write) bool { return w.sidecar }) == "") {
		return
	}
	for _, kid := range w.kids {
		stored := at.at(kid.key)
		if w.shape.Kind == shape.List {
			stored = place{absent, at.path.to(kid.step(w.shape)), kid.shape}
		}
		if kid.shape.Type == "Container" || kid.present() == no {
			continue
		}
		m.dropConflicts(stored, kid)
		conflict := addition{m, stored, kid, w}.conflict(apiserver.PodConflicts())
		if conflict == no {
			continue
		}
		if m.Overwrite {
			m.refuse("it sets %s, which Graft may take out of a sidecar again", stored.path)
		}
		if !kid.shape.Whole && kid.kids != nil && w.shape.Kind != shape.List {
			conflict = and(not(stored.exists()), conflict)
		}
		kid.drop(conflict)
		m.noteWrite(write{path: stored.path, tentative: true, whole: true})
	}
}

// An addition is a wanted part, where it would be added.
type addition struct {
	merger
	place place
	// part is a member or an item of holder.
	part, holder *wanted
}

// conflict holds if the API server would refuse the Pod for the addition. Rows are [apiserver.PodConflicts].
func (a addition) conflict(rows []string) code {
	s := a.part.shape
	var incomplete []code
	for _, name := range apiserver.Required(s) {
		incomplete = append(incomplete, not(a.part.at(name).present()))
	}
	if or(incomplete...) != no {
		if a.place.value == absent {
			a.refuse("%s is incomplete", a.place.path)
		}
		return or(incomplete...)
	}
	switch row := cmp.Or(s.ID, s.Type); {
	case conflicts[row] != nil:
		return conflicts[row](a)
	case slices.Contains(rows, row):
		return a.cannotTell(yes)
	default:
		return no
	}
}

// conflicts has a translation of each of [apiserver.PodConflicts].
var conflicts = map[string]func(addition) code{
	"VolumeMount":         addition.lacksVolume,
	"Lifecycle.preStop":   addition.sleepsTooLong,
	"Lifecycle.postStart": addition.sleepsTooLong,

	"Container":           addition.elsewhere, // in mergeContainer
	"Container.resources": addition.elsewhere, // in checkSidecars
	"Toleration.operator": addition.elsewhere, // it takes a value too

	// checkSidecars sees to the ports of a sidecar.
	"ContainerPort":      func(a addition) code { return a.cannotTell(or(a.part.at("hostPort").present(), not(a.isSidecars()))) },
	"ContainerPort.name": func(a addition) code { return a.cannotTell(not(a.isSidecars())) },
	// The safeguard for operating systems sees to those of a default.
	"SecurityContext.windowsOptions": func(a addition) code { return a.cannotTell(a.isSidecars().unless(a.Overwrite)) },

	"ContainerResizePolicy":        func(a addition) code { return a.cannotTell(a.part.at("restartPolicy").is("'RestartContainer'")) },
	"EnvVar":                       func(a addition) code { return a.cannotTell(a.part.at("valueFrom", "fileKeyRef").present()) },
	"SecurityContext.procMount":    func(a addition) code { return a.cannotTell(a.part.is("'Unmasked'")) },
	"Toleration.value":             func(a addition) code { return a.cannotTell(a.holder.at("operator").is("'Exists'")) },
	"VolumeMount.mountPropagation": func(a addition) code { return a.cannotTell(a.part.is("'Bidirectional'")) },

	"PodSpec.hostIPC":     addition.cannotTellIfTrue,
	"PodSpec.hostNetwork": addition.cannotTellIfTrue,

	"ContainerPort.hostPort": addition.canNeverTell,
	"PodSpec.os":             addition.canNeverTell,
	"ResourceClaim":          addition.canNeverTell,
	"TopologySpreadConstraint.matchLabelKeys":   addition.canNeverTell,
	"TopologySpreadConstraint.minDomains":       addition.canNeverTell,
	"VolumeDevice":                              addition.canNeverTell,
	"WindowsSecurityContextOptions.hostProcess": addition.canNeverTell,
}

func (addition) elsewhere() code          { return no }
func (a addition) canNeverTell() code     { return a.cannotTell(yes) }
func (a addition) cannotTellIfTrue() code { return a.cannotTell(a.part.is(yes)) }
func (a addition) isSidecars() code       { return no.unless(a.present().addsSidecar()) }

// cannotTell refuses the rule, unless there can be no conflict.
func (a addition) cannotTell(mayConflict code) code {
	if mayConflict != no {
		a.refuse("Graft leaves out %s where the Pod would be refused for it, and the export cannot tell where; "+
			"a set, which always writes, can be exported", a.place.path)
	}
	return no
}

func (a addition) lacksVolume() code {
	// A sidecar with such a mount is taken out as a whole, by checkSidecars.
	if a.Overwrite || a.present().addsSidecar() {
		return no
	}
	name := a.part.at("name")
	var found []code
	for _, volume := range a.volumes.items() {
		own, wanted := volume.at("name").value().or("''"), name.value().or("''")
		found = append(found, and(volume.present(), (own+" == "+wanted).unless(own == wanted)))
	}
	return not(or(append(found, a.hasVolume(name))...))
}

func (a addition) sleepsTooLong() code {
	seconds := a.part.at("sleep", "seconds")
	if seconds == nil {
		return no
	}
	grace := a.look(a.spec(), "terminationGracePeriodSeconds")
	return and(seconds.present(), grace.exists(), seconds.leaf+" > "+grace.must())
}
