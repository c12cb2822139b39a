package apiserver

import (
	"encoding/base64"
	"fmt"
	"slices"

	corev1 "k8s.io/api/core/v1"

	"graft.sh/graft/internal/jsontree"
	"graft.sh/graft/internal/kube/image"
	"graft.sh/graft/internal/kube/pod"
	"graft.sh/graft/internal/kube/resource"
	"graft.sh/graft/internal/kube/shape"
)

// Default fills in what the API server would before calling a webhook, as far
// as that does not depend on the cluster.
func Default(of resource.Name, object *jsontree.Node) {
	if of.String() == "jobs.batch" {
		defaultJob(object.Ensure("spec")) // before parallelism is filled in
	}
	fillConstants(shape.Of(of), object)
	if spec := object.Get("spec"); of == resource.Pods && spec.Exists() && !spec.Get("serviceAccount").Exists() {
		fill(spec, "serviceAccountName", jsontree.Text("default")) // an admission plugin does this
	}
	fillDependents(of, object)
	if of == resource.Pods {
		// From 1.37 on this comes after all webhooks, so [Settle] leaves it out.
		defaultPodRequests(object.Get("spec"))
	}
}

// fillDependents adds the defaults that follow from other fields.
func fillDependents(of resource.Name, object *jsontree.Node) {
	switch of.String() {
	case "namespaces":
		object.Ensure("metadata", "labels").Set("kubernetes.io/metadata.name", object.At("metadata", "name"))
	case "rolebindings.rbac.authorization.k8s.io":
		for _, subject := range object.Get("subjects").Items() {
			if kind := subject.Get("kind").Str(); kind == "User" || kind == "Group" {
				fill(subject, "apiGroup", jsontree.Text(of.Group))
			}
		}
	case "secrets":
		FoldStringData(object)
	case "services":
		defaultService(object.Ensure("spec"))
	case "deployments.apps":
		defaultRollingUpdate(object.At("spec", "strategy"), `{"maxUnavailable":"25%","maxSurge":"25%"}`)
	case "daemonsets.apps":
		defaultRollingUpdate(object.At("spec", "updateStrategy"), `{"maxUnavailable":1,"maxSurge":0}`)
	case "networkpolicies.networking.k8s.io":
		types := `["Ingress"]`
		if len(object.At("spec", "egress").Items()) > 0 {
			types = `["Ingress","Egress"]`
		}
		fill(object.Ensure("spec"), "policyTypes", jsontree.Literal(types))
	}
	spec := pod.Spec(object)
	if _, builtin := of.Builtin(); !builtin || spec == nil {
		return
	}
	for _, container := range pod.Containers(spec) {
		if container.Kind() == jsontree.Object {
			defaultContainer(container, of == resource.Pods)
		}
	}
	if of == resource.Pods {
		if alias := spec.Get("serviceAccount"); alias.Exists() {
			fill(spec, "serviceAccountName", alias)
		} else if account := spec.Get("serviceAccountName"); account.Exists() {
			fill(spec, "serviceAccount", account)
		}
		if spec.Get("hostNetwork").True() {
			defaultHostPorts(spec)
		}
	}
}

// fillConstants adds the defaults that are the same for every object.
func fillConstants(s *shape.Shape, value *jsontree.Node) {
	switch {
	case s.Kind == shape.List:
		for _, item := range value.Items() {
			fillConstants(s.Elem, item)
		}
	case s.Kind == shape.Struct && value.Kind() == jsontree.Object:
		for _, member := range value.Children() {
			if field := s.Field(member.Key()); field != nil {
				fillConstants(field, member)
			}
		}
		fillOwnConstants(s, value)
	}
}

// fillOwnConstants leaves out the structs within a struct.
func fillOwnConstants(s *shape.Shape, value *jsontree.Node) {
	for _, name := range s.FieldNames() {
		field := s.Field(name)
		if constant := constantDefault(field); constant != "" && Drops(field, value.Get(name)) {
			value.Set(name, jsontree.Literal(constant))
		}
	}
}

// DefaultTaints are tolerated for five minutes by every Pod that does not say otherwise.
func DefaultTaints() []string { return []string{corev1.TaintNodeNotReady, corev1.TaintNodeUnreachable} }

// AddDefaultTolerations does to a Pod what an admission plugin does before any webhook.
func AddDefaultTolerations(object *jsontree.Node) {
	spec := object.Ensure("spec")
	for _, taint := range DefaultTaints() {
		tolerated := slices.ContainsFunc(spec.Get("tolerations").Items(), func(toleration *jsontree.Node) bool {
			key, effect := toleration.Get("key").Str(), toleration.Get("effect").Str()
			return (key == "" || key == taint) && (effect == "" || effect == "NoExecute")
		})
		if !tolerated {
			const toleration = `{"key":%q,"operator":"Exists","effect":"NoExecute","tolerationSeconds":300}`
			spec.Append("tolerations", jsontree.Literal(fmt.Sprintf(toleration, taint)))
		}
	}
}

// FoldStringData moves a Secret's stringData into its data.
func FoldStringData(secret *jsontree.Node) {
	for _, value := range secret.Get("stringData").Children() {
		secret.Ensure("data").Set(value.Key(), jsontree.Text(base64.StdEncoding.EncodeToString([]byte(value.Str()))))
	}
	secret.Get("stringData").Remove()
}

func defaultJob(spec *jsontree.Node) {
	if !spec.Get("parallelism").Exists() {
		fill(spec, "completions", jsontree.Literal("1"))
	}
	backoffLimit := "6"
	if spec.Get("backoffLimitPerIndex").Exists() {
		backoffLimit = "2147483647"
	}
	fill(spec, "backoffLimit", jsontree.Literal(backoffLimit))
	replacement := "TerminatingOrFailed"
	if spec.Get("podFailurePolicy").Exists() {
		replacement = "Failed"
	}
	fill(spec, "podReplacementPolicy", jsontree.Text(replacement))
}

func defaultRollingUpdate(strategy *jsontree.Node, rollingUpdate string) {
	if strategy.Get("type").Str() == "RollingUpdate" {
		for _, field := range jsontree.Literal(rollingUpdate).Children() {
			fill(strategy.Ensure("rollingUpdate"), field.Key(), field)
		}
	}
}

// defaultPodRequests gives a Pod with limits of its own the requests of its containers or, failing those, its limits.
func defaultPodRequests(spec *jsontree.Node) {
	for _, limit := range spec.At("resources", "limits").Children() {
		request := limit
		if sum := requested(spec, limit.Key()); !sum.IsZero() {
			request = jsontree.Text(sum.String())
		}
		fill(spec.Ensure("resources", "requests"), limit.Key(), request)
	}
}

func defaultHostPorts(spec *jsontree.Node) {
	for _, container := range pod.Containers(spec) {
		for _, port := range container.Get("ports").Items() {
			if port.Get("containerPort").Exists() {
				fill(port, "hostPort", port.Get("containerPort"))
			}
		}
	}
}

func defaultService(spec *jsontree.Node) {
	for _, port := range spec.Get("ports").Items() {
		if port.Get("port").Exists() {
			fill(port, "targetPort", port.Get("port"))
		}
	}
	if spec.Get("sessionAffinity").Str() == "ClientIP" {
		fill(spec.Ensure("sessionAffinityConfig", "clientIP"), "timeoutSeconds", jsontree.Literal("10800"))
	} else {
		spec.Get("sessionAffinityConfig").Remove()
	}
	if spec.Get("type").Str() == "ClusterIP" && len(spec.Get("externalIPs").Items()) > 0 {
		fill(spec, "externalTrafficPolicy", jsontree.Text("Cluster"))
	}
	switch spec.Get("type").Str() {
	case "LoadBalancer":
		fill(spec, "allocateLoadBalancerNodePorts", jsontree.Literal("true"))
		fallthrough
	case "NodePort":
		fill(spec, "externalTrafficPolicy", jsontree.Text("Cluster"))
		fallthrough
	case "ClusterIP":
		fill(spec, "internalTrafficPolicy", jsontree.Text("Cluster"))
	}
}

func defaultContainer(container *jsontree.Node, inPod bool) {
	if container.Get("imagePullPolicy").Str() == "" {
		pullPolicy := "IfNotPresent"
		if name, ok := image.Parse(container.Get("image").Str()); ok && (name.Tag == "latest" || name.Tag+name.Digest == "") {
			pullPolicy = "Always"
		}
		fill(container, "imagePullPolicy", jsontree.Text(pullPolicy))
	}
	resources := container.Ensure("resources")
	for _, side := range resources.Children() {
		for _, amount := range side.Children() {
			if quantity, ok := ReadQuantity(amount); ok && side.Kind() == jsontree.Object {
				side.Set(amount.Key(), jsontree.Text(quantity.String()))
			}
		}
	}
	// The API server copies a limit to a missing request in a Pod, but not in a pod template.
	if limits := resources.Get("limits"); inPod && limits.Kind() == jsontree.Object {
		for _, limit := range limits.Children() {
			fill(resources.Ensure("requests"), limit.Key(), limit)
		}
	}
}

func fill(object *jsontree.Node, key string, value *jsontree.Node) {
	if existing := object.Get(key); !existing.Exists() || existing.JSON() == `""` {
		object.Set(key, value)
	}
}
