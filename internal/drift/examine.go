package drift

import (
	"context"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"graft.sh/graft/internal/expr"
	"graft.sh/graft/internal/jsontree"
	"graft.sh/graft/internal/lineage"
	"graft.sh/graft/internal/pod"
	"graft.sh/graft/internal/resource"
	"graft.sh/graft/internal/simulate"
)

// examine admits a stored object twice: as if it were new, to see what it lacks,
// and as an update, to see how much of that it can still get.
func (s *Scanner) examine(ctx context.Context, t resource.Type, stored *unstructured.Unstructured, report *Report) error {
	if s.Exclude.Has(stored.GetNamespace()) || (t.Name() == resource.Namespaces && s.Exclude.Has(stored.GetName())) || stored.GetDeletionTimestamp() != nil {
		return nil
	}
	report.Scanned++
	stored.SetManagedFields(nil)
	text, err := stored.MarshalJSON()
	if err != nil {
		return err
	}
	object := jsontree.Literal(strings.TrimSpace(string(text)))
	admission := simulate.Admission{Resource: t.Name(), Namespace: stored.GetNamespace(), User: "graft-drift"}
	finished := false
	if t.Name() == resource.Pods {
		object.At("spec", pod.Ephemeral).Remove() // no Pod is created with them
		if object.At("metadata", "annotations", "kubernetes.io/config.mirror").Exists() {
			admission.User = "system:node:" + object.At("spec", "nodeName").Str()
		}
		finished = slices.Contains([]string{"Succeeded", "Failed"}, object.At("status", "phase").Str())
	}
	admission.Object = object.JSON()
	created := simulate.Admit(ctx, s.Policies, s.Cluster, admission)
	admission.OldObject = admission.Object
	updated := simulate.Mutate(ctx, s.Policies, s.Cluster, admission)

	finding := Finding{
		Resource: t.Name().String(), Namespace: stored.GetNamespace(), Name: stored.GetName(),
		of: t.GroupVersionResource(), version: stored.GetResourceVersion(),
	}
	if finding.Need, finding.Detail = classify(object, created, updated, finished); finding.Need == "" {
		return nil
	}
	report.Findings = append(report.Findings, finding)
	if finding.Need == Restart && t.Name() == resource.Pods {
		report.Restart = append(report.Restart, s.workloadOf(ctx, object, finding.Namespace))
	}
	return nil
}

func classify(object *jsontree.Node, created, updated simulate.Result, finished bool) (Need, string) {
	changedBy := strings.Join(slices.Compact(slices.Sorted(slices.Values(slices.Concat(created.ChangedBy, updated.ChangedBy)))), ", ")
	asNew, asUpdate := jsontree.Literal(created.Object), jsontree.Literal(updated.Object)
	switch faults := slices.Concat(created.Faults, updated.Faults); {
	case faults != nil:
		return Unknown, faults[0]
	case finished && updated.ChangedBy == nil: // what it ran with no longer matters
		return "", ""
	case finished:
		return Metadata, strings.Join(updated.ChangedBy, ", ")
	case created.Refusals != nil:
		return Refused, strings.Join(created.Refusals, "; ")
	case changedBy == "":
		return "", ""
	case !sameButForMetadata(object, asUpdate):
		return Update, changedBy
	case !sameButForMetadata(object, asNew) || updated.ChangedBy == nil:
		return Restart, changedBy
	default:
		return Metadata, changedBy
	}
}

func sameButForMetadata(a, b *jsontree.Node) bool {
	a, b = a.Clone(), b.Clone()
	a.Get("metadata").Remove()
	b.Get("metadata").Remove()
	return jsontree.Equal(a, b)
}

// workloadOf returns a Pod's top owner or, if it has none that can be read, the Pod.
func (s *Scanner) workloadOf(ctx context.Context, object *jsontree.Node, namespace string) Workload {
	walker := lineage.Walker{Through: resource.Workloads()}
	if result, err := walker.Walk(ctx, s.Cluster, namespace, object, expr.Vars{}); err == nil && result.Owner != nil {
		object = result.Owner
	}
	return Workload{object.Get("kind").Str(), namespace, object.At("metadata", "name").Str()}
}
