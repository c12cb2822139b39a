package simulate

import (
	"encoding/base64"

	"graft.sh/graft/internal/jsontree"
	"graft.sh/graft/internal/kube/image"
	"graft.sh/graft/internal/kube/pod"
	"graft.sh/graft/internal/kube/resource"
	"graft.sh/graft/internal/kube/shape"
)

// Default fills in what the API server would before calling a webhook, as far
// as that does not depend on the cluster.
func Default(of resource.Name, object *jsontree.Node) {
	shape.Of(of).FillDefaults(object)
	switch of.String() {
	case "namespaces":
		object.Ensure("metadata", "labels").Set("kubernetes.io/metadata.name", object.At("metadata", "name"))
	case "secrets":
		FoldStringData(object)
	case "services":
		defaultService(object.Ensure("spec"))
	}
	spec := pod.Spec(object)
	if _, builtin := of.Builtin(); !builtin || spec == nil {
		return
	}
	spec.Ensure("securityContext")
	for _, container := range pod.Containers(spec) {
		if container.Kind() == jsontree.Object {
			defaultContainer(container, of == resource.Pods)
		}
	}
	if of == resource.Pods {
		account := spec.Get("serviceAccount")
		if !account.Exists() {
			account = jsontree.Text("default")
		}
		fill(spec, "serviceAccountName", account)
		fill(spec, "enableServiceLinks", jsontree.Literal("true"))
	}
}

// FoldStringData moves a Secret's stringData into its data.
func FoldStringData(secret *jsontree.Node) {
	for _, value := range secret.Get("stringData").Children() {
		secret.Ensure("data").Set(value.Key(), jsontree.Text(base64.StdEncoding.EncodeToString([]byte(value.Str()))))
	}
	secret.Get("stringData").Remove()
}

func defaultService(spec *jsontree.Node) {
	for _, port := range spec.Get("ports").Items() {
		if port.Get("port").Exists() {
			fill(port, "targetPort", port.Get("port"))
		}
	}
	switch spec.Get("type").Str() {
	case "NodePort", "LoadBalancer":
		fill(spec, "externalTrafficPolicy", jsontree.Text("Cluster"))
		fallthrough
	case "ClusterIP":
		fill(spec, "internalTrafficPolicy", jsontree.Text("Cluster"))
	}
}

func defaultContainer(container *jsontree.Node, inPod bool) {
	pullPolicy := "IfNotPresent"
	if name, ok := image.Parse(container.Get("image").Str()); ok && (name.Tag == "latest" || name.Tag+name.Digest == "") {
		pullPolicy = "Always"
	}
	fill(container, "imagePullPolicy", jsontree.Text(pullPolicy))
	resources := container.Ensure("resources")
	for _, side := range resources.Children() {
		for _, amount := range side.Children() {
			if quantity, ok := shape.ReadQuantity(amount); ok && side.Kind() == jsontree.Object {
				side.Set(amount.Key(), jsontree.Text(quantity.String()))
			}
		}
	}
	// In a Pod, though not in a template, a limit stands in for a missing request.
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

// PodOf returns the Pod that a workload would create, with no owner and no
// defaults, or nil if object has no pod template.
func PodOf(object *jsontree.Node, namespace string) *jsontree.Node {
	template := pod.Template(object)
	if template == nil || template == object {
		return nil
	}
	created := jsontree.Literal(`{"apiVersion":"v1","kind":"Pod","metadata":{}}`)
	metadata := created.Get("metadata")
	metadata.Set("generateName", jsontree.Text(object.At("metadata", "name").Str()+"-"))
	metadata.Set("namespace", jsontree.Text(namespace))
	for _, key := range [...]string{"labels", "annotations", "finalizers"} {
		if value := template.At("metadata", key); value.Exists() {
			metadata.Set(key, value)
		}
	}
	spec := created.Set("spec", template.Get("spec"))
	if object.Get("kind").Str() == "StatefulSet" {
		name := object.At("metadata", "name").Str() + "-0"
		metadata.Set("name", jsontree.Text(name))
		for _, claim := range object.At("spec", "volumeClaimTemplates").Items() {
			volume := claim.At("metadata", "name").Str()
			spec.Get("volumes").Find("name", volume).Remove()
			added := spec.Append("volumes", jsontree.Literal("{}"))
			added.Set("name", jsontree.Text(volume))
			added.Ensure("persistentVolumeClaim").Set("claimName", jsontree.Text(volume+"-"+name))
		}
	}
	return created
}
