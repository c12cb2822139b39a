package drift

import (
	"context"
	"fmt"
	"maps"
	"slices"

	appsv1 "k8s.io/api/apps/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"graft.sh/graft/internal/admit"
	"graft.sh/graft/internal/cli/scan"
	"graft.sh/graft/internal/engine"
	"graft.sh/graft/internal/jsontree"
	"graft.sh/graft/internal/kube/apiserver"
	"graft.sh/graft/internal/kube/pod"
	"graft.sh/graft/internal/kube/resource"
)

// A stored Pod does not show which of its values came from a policy. So an old default, or the work of a policy that
// is gone, shows only beside the Pod that its controller would make today.

// A controller is a workload that has Pods of its own.
type controller struct {
	// object has only the spec and the metadata that say what Pods it makes.
	object string
	// revision is the label, and its value, of the Pods that were made from the present template.
	revision [2]string
	// foreign holds the fields of a new Pod that others than Graft decide, once the API server has been asked.
	foreign map[string]bool
	unknown error
}

func (s *Scanner) noteController(_ context.Context, o subject, _ *Report) {
	if o.Kind == "Deployment" || o.Kind == "CronJob" || o.object.At("spec", "replicas").JSON() == "0" || hasFinished(o.object) {
		return
	}
	c := &controller{object: fmt.Sprintf(`{"kind":%q,"spec":%s}`, o.Kind, o.object.Get("spec").JSON())}
	switch o.Kind {
	case "StatefulSet":
		c.revision = [2]string{appsv1.ControllerRevisionHashLabelKey, o.object.At("status", "updateRevision").Str()}
	case "DaemonSet":
		c.revision = [2]string{"pod-template-generation", o.stored.GetAnnotations()[appsv1.DeprecatedTemplateGeneration]}
	}
	s.controllers[o.stored.GetUID()] = c
}

func hasFinished(job *jsontree.Node) bool {
	return slices.ContainsFunc(job.At("status", "conditions").Items(), func(condition *jsontree.Node) bool {
		return slices.Contains([]string{"Complete", "Failed"}, condition.Get("type").Str()) && condition.Get("status").Str() == "True"
	})
}

// outdatedFields returns those in which the policies would give a Pod's successor something else than an update gives it.
func (s *Scanner) outdatedFields(ctx context.Context, o subject, updated string, report *Report) []string {
	var c *controller
	if reference := metav1.GetControllerOf(o.stored); reference != nil {
		c = s.controllers[reference.UID]
	}
	if c == nil || o.stored.GetLabels()[c.revision[0]] != c.revision[1] {
		s.templateless++
		return nil
	}
	submitted := pod.Successor(jsontree.Literal(c.object), o.object)
	if submitted == nil {
		return nil
	}
	apiserver.Default(resource.Pods, submitted)
	admitted := s.admitPod(ctx, s.set, submitted)
	if !admitted.Allows() { // examineTemplate says so
		return nil
	}
	present, plain, wanted := fieldsOf(updated), fieldsOf(submitted.JSON()), fieldsOf(admitted.Object)
	isEdited := wasEdited(o.stored)
	fields := slices.DeleteFunc(present.differences(wanted), func(field string) bool {
		// Anyone may add a label. And what candidates do not write is no concern of theirs.
		isRules := plain[field] != wanted[field]
		return (!isRules && (s.AreCandidates || isMetadata(field))) || (isEdited && isMutable(field))
	})
	if len(fields) == 0 {
		return nil
	}
	if c.foreign == nil && c.unknown == nil {
		c.foreign, c.unknown = s.foreignFields(ctx, submitted)
	}
	if c.unknown != nil {
		const unknown = "the Pods of %s in %s differ from its template, and the dry run that would tell why failed: %v"
		report.leaveOut(fmt.Sprintf(unknown, metav1.GetControllerOf(o.stored).Name, o.stored.GetNamespace(), c.unknown))
		return nil
	}
	return outermost(slices.DeleteFunc(fields, func(field string) bool { return isWithin(field, c.foreign) }))
}

func (s *Scanner) admitPod(ctx context.Context, set *admit.Set, submitted *jsontree.Node) admit.Admission {
	return admit.Chain{Set: set, Cluster: s.Answers()}.Foresee(ctx, admit.Submission{
		Resource: resource.Pods, Namespace: submitted.At("metadata", "namespace").Str(),
		Object: submitted.JSON(), User: pod.CreatorOf(submitted),
	})
}

// foreignFields creates a Pod as a dry run, and returns the fields that come out otherwise than from the policies in force.
// Those are the work of another webhook, or of the API server.
func (s *Scanner) foreignFields(ctx context.Context, submitted *jsontree.Node) (map[string]bool, error) {
	trial := &unstructured.Unstructured{}
	if err := trial.UnmarshalJSON([]byte(submitted.JSON())); err != nil {
		return nil, err
	}
	if name := trial.GetName(); name != "" { // it is taken
		trial.SetGenerateName(name + "-")
		trial.SetName("")
	}
	pods, _ := resource.Pods.Builtin()
	created, err := s.Objects.Resource(pods.GroupVersionResource()).Namespace(trial.GetNamespace()).
		Create(ctx, trial, metav1.CreateOptions{DryRun: []string{metav1.DryRunAll}})
	if err != nil {
		return nil, err
	}
	actual, plain, ours := fieldsOf(scan.JSON(created)), fieldsOf(submitted.JSON()), fieldsOf(s.admitPod(ctx, s.inForce, submitted).Object)
	foreign := map[string]bool{}
	for _, field := range actual.differences(ours) {
		foreign[field] = true
	}
	// A field that is left as it was is nobody's work. Graft may be down.
	maps.DeleteFunc(foreign, func(field string, _ bool) bool { return actual[field] == plain[field] })
	return foreign, nil
}

// wasEdited reports whether someone has written to a Pod's spec since it was created.
func wasEdited(stored *unstructured.Unstructured) bool {
	writers := 0
	for _, entry := range stored.GetManagedFields() {
		if entry.FieldsV1 != nil && jsontree.Literal(entry.FieldsV1.GetRawString()).Get("f:spec").Exists() {
			writers++
		}
	}
	return writers > 1
}

// examineTemplate judges the next Pod of a workload, which may have none now.
func (s *Scanner) examineTemplate(ctx context.Context, o subject, report *Report) {
	if metav1.GetControllerOf(o.stored) != nil && (o.Kind == "ReplicaSet" || o.Kind == "Job") || hasFinished(o.object) {
		return
	}
	if !slices.Contains(s.Matched(), o.Name()) {
		report.Scanned++
	}
	chain := admit.Chain{Set: s.set, Cluster: s.Answers()}
	admission, hasPods := chain.AdmitPodOf(ctx, o.object, o.stored.GetNamespace(), false, engine.Options{})
	if !hasPods || s.refused[o.workload()] {
		return
	}
	for _, failed := range admission.Faults() {
		report.add(o, Unknown, "for its Pods: "+failed.Fault.Error())
	}
	for _, denial := range admission.Denials() {
		report.add(o, Refused, "its Pods would be refused: "+denial)
	}
	for _, r := range admission.Reports { // that rules would change a Pod which is yet to be made is as it should be
		engine.Reword(r.Results, engine.Changed, engine.Passed)
	}
	s.keepResults(report, o, admission.Result)
}
