package apiserver

import (
	"cmp"
	"slices"
	"strings"
	"sync"

	"graft.sh/graft/internal/kube/resource"
	"graft.sh/graft/internal/kube/shape"
)

// "make facts" asks a real API server for the tables in facts_generated.go, and a test fails
// if the two disagree. This file reads them, and adds what that server cannot show.

// In serverDefaults these stand for a value that depends on the object or the cluster.
const (
	// varies is filled in always, and sometimes only for some objects.
	varies    = "varies"
	sometimes = "sometimes"
)

// otherDefaults are those of other releases, from their source.
var otherDefaults = map[string]string{
	"ImageVolumeSource.pullPolicy": varies,    // from 1.35
	"HTTPGetAction.protocol":       sometimes, // 1.37, behind the feature gate H2CContainerProbe

	"RollingUpdateStatefulSetStrategy.maxUnavailable": sometimes, // from 1.37
}

// defaultOf returns a field's default as JSON, varies or sometimes, or "" if it has none.
func defaultOf(field *shape.Shape) string {
	if value, ok := serverDefaults[field.PlacedID]; ok {
		return value
	}
	return cmp.Or(serverDefaults[field.ID], otherDefaults[field.ID])
}

// constantDefault returns a field's default as JSON, or "" unless that is always the same.
func constantDefault(field *shape.Shape) string {
	if value := defaultOf(field); value != varies && value != sometimes {
		return value
	}
	return ""
}

// DefaultOf returns a field's constant default as JSON, or else whether it always gets some other.
func DefaultOf(field *shape.Shape) (constant string, isVarying bool) {
	return constantDefault(field), defaultOf(field) == varies
}

// Fills reports whether the API server fills in a field that is absent, and whether it always does.
func Fills(field *shape.Shape) (ever, always bool) {
	value := defaultOf(field)
	ever = value != "" && value != "{}"
	return ever, ever && value != sometimes
}

// otherFixedFields are those that this server was not asked about, or that other releases fix.
var otherFixedFields = map[string][]string{
	// In newer releases.
	"pods":       {"spec.hostnameOverride", "spec.schedulingGroup", "spec.evictionResponders"},
	"jobs.batch": {"spec.scheduling"},
	// In older ones.
	"statefulsets.apps": {"spec.revisionHistoryLimit"},
	// These are allocated, and so are hard to probe.
	"services": {"spec.clusterIPs", "spec.ipFamilies", "spec.healthCheckNodePort"},

	"storageclasses.storage.k8s.io": {"provisioner", "parameters", "reclaimPolicy", "volumeBindingMode"},
	"controllerrevisions.apps":      {"data"},
}

// fixedPaths holds, for each resource, the fields of which the server refuses some update.
var fixedPaths = sync.OnceValue(func() map[resource.Name][][]string {
	paths := map[resource.Name][][]string{}
	for _, t := range resource.Builtins() {
		name := t.Name()
		for _, path := range slices.Concat(fixedFields[name.String()], otherFixedFields[name.String()]) {
			paths[name] = append(paths[name], strings.Split(path, "."))
		}
	}
	return paths
})

// IsFixed reports whether the server refuses some update of a field.
func IsFixed(of resource.Name, path ...string) bool {
	return slices.ContainsFunc(fixedPaths()[of], func(fixed []string) bool { return slices.Equal(fixed, path) })
}

// Allocates reports whether the API server gives a field a value after admission, if it has none then.
func Allocates(field *shape.Shape) bool {
	return slices.Contains([]string{
		"ServiceSpec.clusterIP", "ServiceSpec.clusterIPs", "ServiceSpec.ipFamilies", "ServiceSpec.ipFamilyPolicy",
		"ServiceSpec.healthCheckNodePort", "ServicePort.nodePort",
	}, field.ID)
}
