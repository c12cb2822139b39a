package drift

import (
	"context"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"graft.sh/graft/internal/admit"
	"graft.sh/graft/internal/cli/scan"
	"graft.sh/graft/internal/display"
	"graft.sh/graft/internal/engine"
	"graft.sh/graft/internal/engine/expr"
	"graft.sh/graft/internal/engine/lineage"
	"graft.sh/graft/internal/jsontree"
	"graft.sh/graft/internal/kube/pod"
	"graft.sh/graft/internal/kube/resource"
)

// A subject is a stored object.
type subject struct {
	resource.Type
	stored *unstructured.Unstructured
	// object lacks the managed fields.
	object *jsontree.Node
}

func newSubject(t resource.Type, stored *unstructured.Unstructured) subject {
	object := jsontree.Literal(scan.JSON(stored))
	object.At("metadata", "managedFields").Remove()
	return subject{t, stored, jsontree.Literal(object.JSON())}
}

func (o subject) workload() Workload {
	return Workload{o.Kind, o.stored.GetNamespace(), o.stored.GetName()}
}

func (r *Report) add(o subject, need Need, detail string) {
	r.Findings = append(r.Findings, Finding{
		Resource: o.Name().String(), Namespace: o.stored.GetNamespace(), Name: o.stored.GetName(), Need: need, Detail: detail,
		of: o.GroupVersionResource(), version: o.stored.GetResourceVersion(),
	})
}

// examine adds what a stored object needs to the report.
func (s *Scanner) examine(ctx context.Context, o subject, report *Report) {
	report.Scanned++
	// When a policy fails, report that and replay without it, so that it does not hide what the others
	// would do.
	set := s.set
	r := s.replay(ctx, set, o.Name(), o.object)
	for failed := r.fault(); failed != nil; failed = r.fault() {
		report.add(o, Unknown, failed.Fault.Error())
		s.keepResults(report, o, admit.Result{Reports: []*admit.Report{failed}})
		if set.Find(failed.Policy.Name) == nil { // no policy is at fault, since the object cannot be read
			return
		}
		set = admit.NewSet(slices.DeleteFunc(slices.Clone(set.Policies()), func(p *engine.Policy) bool { return p == failed.Policy })...)
		r = s.replay(ctx, set, o.Name(), o.object)
	}
	need, detail := r.classify()
	isPod := o.Name() == resource.Pods
	if r.finished {
		s.keepResults(report, o, r.updated.Result)
	} else {
		s.keepResults(report, o, r.created.Result)
	}
	if isPod && !r.finished && set == s.set && (need == "" || need == Metadata) {
		if fields := s.outdatedFields(ctx, o, r.updated.Object, report); fields != nil {
			need, detail = Restart, "a new Pod would differ in "+display.Some(fields, 3)
			s.keepOutdated(report, o, detail)
		}
	}
	if need != "" {
		report.add(o, need, detail)
	}
	switch {
	case isPod && need == Restart:
		report.Restart = append(report.Restart, s.workloadOf(ctx, o.object, o.stored.GetNamespace()))
	case isPod && need == Refused:
		s.refused[s.workloadOf(ctx, o.object, o.stored.GetNamespace())] = true
	case need == Update && o.workload().canRestart(): // a restart is such an update
		report.Restart = append(report.Restart, o.workload())
	}
}

// A replay admits a stored object twice: as if it were new, to see what it lacks,
// and as an update, to see how much of that it can still get.
type replay struct {
	stored, submitted *jsontree.Node
	created, updated  admit.Admission
	finished          bool
}

func (s *Scanner) replay(ctx context.Context, set *admit.Set, of resource.Name, stored *jsontree.Node) replay {
	r := replay{stored: stored, submitted: stored.Clone()}
	admission := admit.Submission{Resource: of, Namespace: stored.At("metadata", "namespace").Str(), User: pod.CreatorOf(stored)}
	admission.UserUnknown, admission.AnyUpdate = true, true
	chain := admit.Chain{Set: set, Cluster: s.Answers()}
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
	r.created = chain.Admit(ctx, admission)
	admission.Object, admission.OldObject = stored.JSON(), stored.JSON()
	r.updated = chain.Foresee(ctx, admission)
	return r
}

func (r replay) fault() *admit.Report {
	if faults := slices.Concat(r.created.Faults(), r.updated.Faults()); len(faults) > 0 {
		return faults[0]
	}
	return nil
}

func (r replay) classify() (Need, string) {
	created := r.created
	// A finished Pod will never run again, so it does not matter what a new one would get.
	if r.finished {
		created = admit.Admission{Object: r.submitted.JSON()}
	}
	rules := slices.Concat(created.RulesThat(engine.Changed), r.updated.RulesThat(engine.Changed))
	changedBy := strings.Join(slices.Compact(slices.Sorted(slices.Values(rules))), ", ")
	switch {
	case !created.Allows():
		return Refused, strings.Join(created.Refusals(), "; ")
	case changedBy == "":
		return "", ""
	case !sameButForLabels(r.stored.JSON(), r.updated.Object):
		return Update, changedBy
	case !sameButForLabels(r.submitted.JSON(), created.Object) || r.updated.Defaultings == nil:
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
