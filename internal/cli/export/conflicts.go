package export

import (
	"slices"

	"graft.sh/graft/internal/kube/apiserver"
	"graft.sh/graft/internal/kube/shape"
)

// The webhook looks for conflicts after the last rule. The export does so as each rule runs, and the ledger
// refuses a policy in which that could matter.

// dropConflicts leaves out of a fragment what [apiserver.Conflict] would find in it, once it is added at a place.
func (m merger) dropConflicts(at place, w *wanted) {
	// What a set adds stays, unless it is in a sidecar.
	if m.Overwrite && m.earlierWriter(at.path, func(w write) bool { return w.sidecar }) == "" {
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
		conflict := m.conflict(stored, kid)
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

func (m merger) conflict(at place, w *wanted) code {
	s := w.shape
	var incomplete []code
	for _, name := range apiserver.Required(s) {
		incomplete = append(incomplete, not(w.at(name).present()))
	}
	if or(incomplete...) != no {
		if at.value == absent {
			m.refuse("%s is incomplete", at.path)
		}
		return or(incomplete...)
	}
	mayConflict := no
	switch id := s.ID; {
	case s.Type == "VolumeMount":
		// A sidecar with such a mount is taken out as a whole, by checkSidecars.
		if m.Overwrite || m.present().addsSidecar() {
			return no
		}
		return not(m.hasVolume(w.at("name")))
	case id == "Lifecycle.preStop", id == "Lifecycle.postStart":
		if seconds := w.at("sleep", "seconds"); seconds != nil {
			grace := m.look(m.spec(), "terminationGracePeriodSeconds")
			return and(seconds.present(), grace.exists(), seconds.leaf+" > "+grace.must())
		}
	case s.Type == "ContainerPort":
		// checkSidecars sees to those of a sidecar.
		if w.at("hostPort") != nil || !m.present().addsSidecar() {
			mayConflict = yes
		}
	case s.Type == "ContainerResizePolicy":
		mayConflict = w.at("restartPolicy").is("'RestartContainer'")
	case id == "VolumeMount.mountPropagation":
		mayConflict = w.is("'Bidirectional'")
	case id == "SecurityContext.procMount":
		mayConflict = w.is("'Unmasked'")
	case id == "PodSpec.hostNetwork", id == "PodSpec.hostIPC", id == "WindowsSecurityContextOptions.hostProcess":
		mayConflict = w.is(yes)
	case s.Type == "Toleration":
		mayConflict = and(w.at("operator").is("'Exists'"), w.at("value").present())
	case id == "SecurityContext.windowsOptions" && (m.Overwrite || m.present().addsSidecar()),
		slices.Contains([]string{"VolumeDevice", "ResourceClaim"}, s.Type),
		slices.Contains([]string{
			"ContainerPort.hostPort", "PodSpec.os", "TopologySpreadConstraint.minDomains", "TopologySpreadConstraint.matchLabelKeys",
		}, id),
		id == "ContainerPort.name" && !m.present().addsSidecar():
		mayConflict = yes
	}
	if mayConflict != no {
		m.refuse("Graft leaves out %s where the Pod would be refused for it, and the export cannot tell where; "+
			"a set, which always writes, can be exported", at.path)
	}
	return no
}
