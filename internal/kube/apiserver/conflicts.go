package apiserver

import (
	"cmp"
	"slices"
	"strings"

	"graft.sh/graft/internal/jsontree"
	"graft.sh/graft/internal/kube/shape"
)

// Conflict says why the API server would refuse an object because of one value in it, which
// is valid in other objects. It returns "" if it knows of no reason. The differential test in
// test/oracle looks for the ones that are missing here.
func Conflict(object *jsontree.Node, s *shape.Shape, value *jsontree.Node) string {
	for _, name := range Required(s) {
		if !value.Get(name).Exists() {
			return "it is incomplete without " + name
		}
	}
	owner, _, _ := strings.Cut(cmp.Or(s.ID, s.Type), ".")
	switch owner {
	case "ServiceSpec", "ServicePort":
		return serviceConflict(object.Get("spec"), cmp.Or(s.ID, s.Type), value)
	case "JobSpec":
		return jobConflict(value.Parent(), value)
	}
	return cmp.Or(podConflict(object, cmp.Or(s.ID, s.Type), value), otherConflict(object, s.ID, value))
}

// Required returns the names and ports that an optional part of an object cannot do without. A fragment
// that only adjusts such a part would create it incomplete where it is absent.
func Required(s *shape.Shape) []string {
	if s.Kind != shape.Struct || !s.Pointer {
		return nil
	}
	return slices.DeleteFunc(s.FieldNames(), func(name string) bool {
		field := s.Field(name)
		required := !field.OmitsZero && !field.Pointer && (field.Kind == shape.String || name == "port")
		return !required || (defaultOf(field) != "" && defaultOf(field) != "{}")
	})
}

func unless(fits bool, reason string) string {
	if fits {
		return ""
	}
	return reason
}

// repeated reports whether another item of an item's list has the same value for a key.
func repeated(item *jsontree.Node, key string) bool {
	return item.Get(key).Exists() && slices.ContainsFunc(item.Parent().Items(), func(other *jsontree.Node) bool {
		return other != item && jsontree.Equal(other.Get(key), item.Get(key))
	})
}

func serviceConflict(spec *jsontree.Node, id string, value *jsontree.Node) string {
	kind := spec.Get("type").Str()
	hasNodePorts := kind == "NodePort" || kind == "LoadBalancer"
	wrongType := "a Service of type " + kind + " cannot have it"
	switch id {
	case "ServiceSpec.allocateLoadBalancerNodePorts", "ServiceSpec.loadBalancerClass", "ServiceSpec.loadBalancerSourceRanges":
		return unless(kind == "LoadBalancer", wrongType)
	case "ServiceSpec.externalTrafficPolicy":
		return unless(hasNodePorts || (kind == "ClusterIP" && spec.Get("externalIPs").Exists()), wrongType)
	case "ServiceSpec.healthCheckNodePort":
		isLocal := spec.Get("externalTrafficPolicy").Str() == "Local"
		return unless(kind == "LoadBalancer" && isLocal, "it needs a LoadBalancer with local traffic")
	case "ServiceSpec.clusterIP", "ServiceSpec.clusterIPs":
		headless := strings.Contains(value.JSON(), "None")
		first, all := spec.Get("clusterIP"), spec.Get("clusterIPs")
		agree := first.Exists() && (!all.Exists() || strings.Contains(all.JSON(), first.JSON()))
		return cmp.Or(unless(kind != "ExternalName" && (!headless || !hasNodePorts), wrongType),
			unless(agree, "clusterIP and clusterIPs must agree"))
	case "ServiceSpec.ipFamilies", "ServiceSpec.ipFamilyPolicy", "ServiceSpec.internalTrafficPolicy":
		return unless(kind != "ExternalName", wrongType)
	case "ServiceSpec.sessionAffinityConfig":
		return unless(spec.Get("sessionAffinity").Str() == "ClientIP", "it needs sessionAffinity: ClientIP")
	case "ServicePort.nodePort":
		return cmp.Or(unless(hasNodePorts, wrongType), unless(!repeated(value.Parent(), "nodePort"), "another port has it"))
	case "ServicePort.name":
		return unless(!repeated(value.Parent(), "name"), "another port has that name")
	case "ServicePort":
		ports := value.Parent().Items()
		unnamed := slices.ContainsFunc(ports, func(port *jsontree.Node) bool { return port.Get("name").Str() == "" })
		return unless(len(ports) == 1 || !unnamed, "with several ports, each needs a name of its own")
	}
	return ""
}

func jobConflict(spec, value *jsontree.Node) string {
	indexed := spec.Get("completionMode").Str() == "Indexed"
	switch value.Key() {
	case "backoffLimitPerIndex", "successPolicy":
		return unless(indexed, "it needs completionMode: Indexed")
	case "maxFailedIndexes":
		return unless(spec.Get("backoffLimitPerIndex").Exists(), "it needs backoffLimitPerIndex")
	case "completionMode":
		return unless(!indexed || spec.Get("completions").Exists(), "Indexed needs completions")
	case "podFailurePolicy":
		replacement := spec.Get("podReplacementPolicy").Str()
		return cmp.Or(unless(spec.At("template", "spec", "restartPolicy").Str() == "Never", "it needs restartPolicy: Never"),
			unless(replacement == "" || replacement == "Failed", "it needs podReplacementPolicy: Failed"))
	case "podReplacementPolicy":
		return unless(!spec.Get("podFailurePolicy").Exists() || value.Str() == "Failed", "with a podFailurePolicy it must be Failed")
	case "selector":
		return unless(spec.Get("manualSelector").True(), "it needs manualSelector")
	case "manualSelector":
		return unless(!value.True() || spec.Get("selector").Exists(), "it needs a selector")
	}
	return ""
}

func otherConflict(object *jsontree.Node, id string, value *jsontree.Node) string {
	holder := value.Parent()
	switch id {
	case "DeploymentStrategy.rollingUpdate", "StatefulSetUpdateStrategy.rollingUpdate":
		return unless(cmp.Or(holder.Get("type").Str(), "RollingUpdate") == "RollingUpdate", "it needs type: RollingUpdate")
	case "DeploymentSpec.minReadySeconds":
		deadline, limited := holder.Get("progressDeadlineSeconds").Int()
		seconds, _ := value.Int()
		return unless(!limited || seconds < deadline, "it must be less than progressDeadlineSeconds")
	case "PersistentVolumeClaimSpec.dataSource", "PersistentVolumeClaimSpec.dataSourceRef":
		source, reference := holder.Get("dataSource"), holder.Get("dataSourceRef")
		return unless(!source.Exists() || !reference.Exists() || jsontree.Equal(source, reference), "the claim has another data source")
	case "IngressSpec.ingressClassName":
		annotation := object.At("metadata", "annotations", "kubernetes.io/ingress.class")
		return unless(!annotation.Exists() || jsontree.Equal(annotation, value), "the annotation kubernetes.io/ingress.class names another")
	case "": // a member of a map
		if holder.Parent() != object || object.Get("kind").Str() != "ConfigMap" {
			return ""
		}
		fallthrough
	case "ConfigMap.data", "ConfigMap.binaryData":
		inBoth := func(key *jsontree.Node) bool { return object.At("binaryData", key.Key()) != nil }
		return unless(!slices.ContainsFunc(object.Get("data").Children(), inBoth), "a key cannot be in both data and binaryData")
	}
	return ""
}
