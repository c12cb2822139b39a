package drift

import (
	"context"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"graft.sh/graft/internal/engine/expr"
	"graft.sh/graft/internal/engine/lineage"
	"graft.sh/graft/internal/jsontree"
	"graft.sh/graft/internal/kube/pod"
	"graft.sh/graft/internal/kube/resource"
	"graft.sh/graft/internal/simulate"
	"graft.sh/graft/pkg/mutate"
)

// examine adds what a stored object needs to the report.
func (s *Scanner) examine(ctx context.Context, t resource.Type, stored *unstructured.Unstructured, report *Report) error {
	excluded := s.Exclude.Has(stored.GetNamespace()) || (t.Name() == resource.Namespaces && s.Exclude.Has(stored.GetName()))
	if excluded || stored.GetDeletionTimestamp() != nil {
		return nil
	}
	report.Scanned++
	stored.SetManagedFields(nil)
	text, err := stored.MarshalJSON()
	if err != nil {
		return err
	}
	object := jsontree.Literal(strings.TrimSpace(string(text)))
	addFinding := func(need Need, detail string) {
		report.Findings = append(report.Findings, Finding{
			Resource: t.Name().String(), Namespace: stored.GetNamespace(), Name: stored.GetName(), Need: need, Detail: detail,
			of: t.GroupVersionResource(), version: stored.GetResourceVersion(),
		})
	}
	// When a policy fails, report that and replay without it, so that it does not hide what the others
	// would do.
	policies := slices.Clone(s.Policies)
	r := s.replay(ctx, policies, t.Name(), object)
	for r.fault() != nil {
		fault := r.fault()
		addFinding(Unknown, fault.Cause.Error())
		policies = slices.DeleteFunc(policies, func(p *mutate.Policy) bool { return p == fault.Policy })
		r = s.replay(ctx, policies, t.Name(), object)
	}
	need, detail := r.classify()
	if need != "" {
		addFinding(need, detail)
	}
	if need == Restart && t.Name() == resource.Pods {
		report.Restart = append(report.Restart, s.workloadOf(ctx, object, stored.GetNamespace()))
	}
	return nil
}

// A replay admits a stored object twice: as if it were new, to see what it lacks,
// and as an update, to see how much of that it can still get.
type replay struct {
	stored, submitted *jsontree.Node
	created, updated  simulate.Result
	finished          bool
}

func (s *Scanner) replay(ctx context.Context, policies []*mutate.Policy, of resource.Name, stored *jsontree.Node) replay {
	r := replay{stored: stored, submitted: stored.Clone()}
	admission := simulate.Admission{Resource: of, Namespace: stored.At("metadata", "namespace").Str(), UserUnknown: true}
	if of == resource.Pods {
		// Debug containers and spec.nodeName are added after a Pod is created, so take them out. A
		// mirror Pod is the exception: its kubelet creates it with the node's name.
		r.submitted.At("spec", pod.Ephemeral).Remove()
		if stored.At("metadata", "annotations", corev1.MirrorPodAnnotationKey).Exists() {
			admission.User = "system:node:" + stored.At("spec", "nodeName").Str()
		} else {
			r.submitted.At("spec", "nodeName").Remove()
		}
		r.finished = slices.Contains([]string{"Succeeded", "Failed"}, stored.At("status", "phase").Str())
	}
	admission.Object = r.submitted.JSON()
	r.created = simulate.Admit(ctx, policies, s.Answers(), admission)
	admission.Object, admission.OldObject = stored.JSON(), stored.JSON()
	r.updated = simulate.Mutate(ctx, policies, s.Answers(), admission)
	return r
}

func (r replay) fault() *simulate.Fault {
	if faults := slices.Concat(r.created.Faults, r.updated.Faults); len(faults) > 0 {
		return &faults[0]
	}
	return nil
}

func (r replay) classify() (Need, string) {
	created := r.created
	// A finished Pod will never run again, so it does not matter what a new one would get.
	if r.finished {
		created = simulate.Result{Object: r.submitted.JSON()}
	}
	changedBy := strings.Join(slices.Compact(slices.Sorted(slices.Values(slices.Concat(created.ChangedBy, r.updated.ChangedBy)))), ", ")
	switch {
	case created.Refusals != nil:
		return Refused, strings.Join(created.Refusals, "; ")
	case changedBy == "":
		return "", ""
	case !sameButForLabels(r.stored.JSON(), r.updated.Object):
		return Update, changedBy
	case !sameButForLabels(r.submitted.JSON(), created.Object) || r.updated.ChangedBy == nil:
		return Restart, changedBy
	default:
		return Metadata, changedBy
	}
}

// sameButForLabels reports whether two objects are equal apart from their labels, their annotations,
// and the fields that the API server itself updates on a write.
func sameButForLabels(a, b string) bool {
	rest := func(text string) *jsontree.Node {
		object := jsontree.Literal(strings.TrimSpace(text))
		for _, key := range [...]string{"labels", "annotations", "managedFields", "generation"} {
			object.At("metadata", key).Remove()
		}
		return object
	}
	return jsontree.Equal(rest(a), rest(b))
}

// workloadOf returns a Pod's top owner or, if it has none that can be read, the Pod.
func (s *Scanner) workloadOf(ctx context.Context, object *jsontree.Node, namespace string) Workload {
	walker := lineage.Walker{Through: resource.Workloads()}
	if result, err := walker.Walk(ctx, s.Cluster, namespace, object, expr.Vars{}); err == nil && result.Owner != nil {
		object = result.Owner
	}
	return Workload{object.Get("kind").Str(), namespace, object.At("metadata", "name").Str()}
}
