package merge

import "graft.sh/graft/internal/kube/shape"

// A Safeguard takes out of a fragment what its target cannot have. The export needs a translation of each.
type Safeguard struct {
	Name string
	// OnlyDefaults is set if it leaves alone what a set rule writes.
	OnlyDefaults bool

	fit func(*draft)
}

// Safeguards returns those for a kind of target, in the order that they run.
func Safeguards(target *shape.Shape) []Safeguard { return safeguards[target.Type] }

var safeguards = map[string][]Safeguard{
	"Container": {
		{"list", false, (*draft).fitList},
		{"probes", false, (*draft).fitProbes},
		{"container system", false, (*draft).fitContainerSystem},
		{"security", true, (*draft).fitSecurityDefaults},
		{"resources", true, (*draft).fitResourceDefaults},
		{"port names", true, (*draft).fitPortNames},
		{"mounts", true, (*draft).fitMounts},
		{"command", true, (*draft).fitCommand},
		{"earlier defaults", false, (*draft).displaceDefaults},
	},
	"PodSpec": {
		{"pod system", false, (*draft).fitPodSystem},
		{"exclusive fields", true, (*draft).fitExclusiveFields},
		{"containers", true, (*draft).fitToContainers},
		{"sysctls", true, (*draft).fitSysctls},
		{"profiles", true, (*draft).fitProfiles},
	},
}
