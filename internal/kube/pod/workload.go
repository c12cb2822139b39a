package pod

import (
	"strings"

	appsv1 "k8s.io/api/apps/v1"
	batchv1 "k8s.io/api/batch/v1"

	"graft.sh/graft/internal/jsontree"
)

// sampleHash stands for the hash of a template, which only its controller knows.
const sampleHash = "5d4f8c7b9"

// A Creation is the first Pod of a workload. It has none of the API server's defaults.
type Creation struct {
	// Written is the Pod as far as the workload's manifest spells it out.
	Written *jsontree.Node
	// Submitted is Written with the labels and the owner that its controller adds.
	Submitted *jsontree.Node
	// Via is the ReplicaSet or Job between the workload and the Pod, or nil. It has only metadata and a selector.
	Via *jsontree.Node
	// Creator is the user who submits it.
	Creator string
}

// CreatedBy returns the Pod that a workload would create, or nil if it has no pod template.
func CreatedBy(workload *jsontree.Node, namespace string) *Creation {
	template := Template(workload)
	if template == nil || template == workload {
		return nil
	}
	c := &Creation{Written: fromTemplate(template, nameOf(workload), namespace)}
	var labels [][2]string
	switch workload.Get("kind").Str() {
	case "Deployment":
		c.Via = jsontree.Literal(`{"apiVersion":"apps/v1","kind":"ReplicaSet"}`)
		labels = [][2]string{{appsv1.DefaultDeploymentUniqueLabelKey, sampleHash}}
	case "CronJob":
		c.Via = jsontree.Literal(`{"apiVersion":"batch/v1","kind":"Job"}`)
		labels = jobLabels(nameOf(workload)+"-"+sampleHash, workload.At("spec", "jobTemplate", "spec"))
	case "Job":
		labels = jobLabels(nameOf(workload), workload.Get("spec"))
	case "DaemonSet":
		labels = [][2]string{{appsv1.ControllerRevisionHashLabelKey, sampleHash}, {"pod-template-generation", "1"}}
	case "StatefulSet":
		giveIdentity(c.Written, workload)
		labels = [][2]string{
			{appsv1.ControllerRevisionHashLabelKey, nameOf(workload) + "-" + sampleHash},
			{appsv1.StatefulSetPodNameLabel, nameOf(c.Written)},
			{appsv1.PodIndexLabel, "0"},
		}
	}
	c.Submitted = c.Written.Clone()
	for _, label := range labels {
		c.Submitted.Ensure("metadata", "labels").Set(label[0], jsontree.Text(label[1]))
	}
	controller := workload
	if c.Via != nil {
		c.Via.Ensure("metadata").Set("name", jsontree.Text(nameOf(workload)+"-"+sampleHash))
		c.Via.Get("metadata").Set("labels", c.Submitted.At("metadata", "labels"))
		if selector := workload.At("spec", "selector"); selector.Exists() {
			narrowed := c.Via.Ensure("spec").Set("selector", selector) // only a Deployment has one
			narrowed.Ensure("matchLabels").Set(appsv1.DefaultDeploymentUniqueLabelKey, jsontree.Text(sampleHash))
		}
		setController(c.Via, workload)
		controller = c.Via
	}
	setController(c.Submitted, controller)
	c.Creator = Creator(controller.Get("kind").Str())
	return c
}

// jobLabels returns those that the API server gives the template of a Job, unless it has.
func jobLabels(name string, spec *jsontree.Node) [][2]string {
	if spec.Get("manualSelector").True() || spec.At("template", "metadata", "labels", batchv1.JobNameLabel).Exists() {
		return nil
	}
	return [][2]string{{batchv1.JobNameLabel, name}, {"job-name", name}}
}

// Creator returns the user who creates the Pods of a controller of some kind.
func Creator(controllerKind string) string {
	name := strings.ToLower(controllerKind) // for a custom kind this is a guess
	switch controllerKind {
	case "":
		name = "replicaset"
	case "DaemonSet":
		name = "daemon-set"
	case "ReplicationController":
		name = "replication"
	}
	return "system:serviceaccount:kube-system:" + name + "-controller"
}

// SystemPriorities returns the priority classes that Kubernetes keeps for what a cluster cannot do without.
func SystemPriorities() []string { return []string{"system-node-critical", "system-cluster-critical"} }

// CreatorOf returns the user who made a stored object, if a controller did.
func CreatorOf(object *jsontree.Node) string {
	if controller := ControllerOf(object); controller != nil {
		return Creator(controller.Get("kind").Str())
	}
	return ""
}

func nameOf(object *jsontree.Node) string { return object.At("metadata", "name").Str() }

func fromTemplate(template *jsontree.Node, workload, namespace string) *jsontree.Node {
	created := jsontree.Literal(`{"apiVersion":"v1","kind":"Pod","metadata":{}}`)
	metadata := created.Get("metadata")
	metadata.Set("generateName", jsontree.Text(workload+"-"))
	metadata.Set("namespace", jsontree.Text(namespace))
	for _, key := range [...]string{"labels", "annotations", "finalizers"} {
		if value := template.At("metadata", key); value.Exists() {
			metadata.Set(key, value)
		}
	}
	created.Set("spec", template.Get("spec"))
	return created
}

// giveIdentity gives a StatefulSet's first Pod its name and its claims.
func giveIdentity(created, statefulSet *jsontree.Node) {
	name, spec := nameOf(statefulSet)+"-0", created.Get("spec")
	created.Get("metadata").Set("name", jsontree.Text(name))
	for _, claim := range statefulSet.At("spec", "volumeClaimTemplates").Items() {
		spec.Get("volumes").Find("name", nameOf(claim)).Remove()
		volume := spec.Append("volumes", jsontree.Literal("{}"))
		volume.Set("name", jsontree.Text(nameOf(claim)))
		volume.Ensure("persistentVolumeClaim").Set("claimName", jsontree.Text(nameOf(claim)+"-"+name))
	}
}

func setController(object, controller *jsontree.Node) {
	reference := jsontree.Literal(`{"uid":"","controller":true,"blockOwnerDeletion":true}`)
	reference.Set("apiVersion", controller.Get("apiVersion"))
	reference.Set("kind", controller.Get("kind"))
	reference.Set("name", jsontree.Text(nameOf(controller)))
	object.Get("metadata").Append("ownerReferences", reference)
}
