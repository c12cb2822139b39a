package doctor

import (
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/utils/ptr"

	"graft.sh/graft/internal/jsontree"
	"graft.sh/graft/internal/kube/apiserver"
	"graft.sh/graft/internal/kube/pod"
	"graft.sh/graft/internal/kube/resource"
)

// creations returns the requests that would create a backend's Pods again.
func (b *backend) creations() (samples []sample) {
	for _, t := range b.templates {
		if _, static := t.Annotations[corev1.MirrorPodAnnotationKey]; static {
			continue // the kubelet runs a static Pod even if admission refuses its mirror
		}
		object := jsontree.Literal(toJSON(corev1.Pod{
			TypeMeta:   metav1.TypeMeta{APIVersion: "v1", Kind: pods},
			ObjectMeta: t.ObjectMeta,
			Spec:       t.Spec,
		}))
		apiserver.Default(resource.Pods, object)
		samples = append(samples, sample{
			resource:  resource.Pods,
			operation: apiserver.Create,
			namespace: b.namespace,
			name:      t.Name,
			user:      creatorOf(&t),
			labels:    t.Labels,
			object:    object.JSON(),
			// What a cluster cannot do without has rights in all of it.
			isAuthorised: slices.Contains(pod.SystemPriorities(), t.Spec.PriorityClassName),
		})
	}
	return samples
}

func creatorOf(object metav1.Object) string {
	return pod.Creator(ptr.Deref(metav1.GetControllerOf(object), metav1.OwnerReference{}).Kind)
}

// gatesPods says whether w gates the Pods of b: that is, whether they cannot be created while w is
// down.
func (e *exam) gatesPods(w *webhook, b *backend) answer {
	if b == nil || !w.failsClosed() {
		return answer{}
	}
	key := gate{w, b}
	a, known := e.gates[key]
	if known {
		return a
	}
	if b.noPods == "" {
		a = e.askAny(w, b.creations())
	} else {
		// The Pods are not known. The answer is still no if the webhook's rules or namespace selector
		// leave out every Pod there.
		anyPod := *w
		anyPod.ObjectSelector = &metav1.LabelSelector{}
		creation := sample{resource: resource.Pods, operation: apiserver.Create, namespace: b.namespace, user: replicaSetController}
		if e.ask(&anyPod, creation).certainty != no {
			a = answer{certainty: unknown, why: b.noPods}
		}
	}
	e.gates[key] = a
	return a
}

type gate struct {
	webhook *webhook
	backend *backend
}

// fixedByAdmitting adds the fix that lets the Pods of b be created: excluding their namespace. If the
// deadlock is happening now, it also adds the commands that start them.
func (v *verdict) fixedByAdmitting(b *backend, now bool) *verdict {
	v = v.fixedByExcluding(b.namespace)
	if v == nil || v.notChecked != "" || !now {
		return v
	}
	v.now = true
	v.evidence = "It is deadlocked now. " + v.evidence
	// After many failures a controller waits minutes before it tries again, so make it try now.
	for _, workload := range b.workloads {
		if ptr.Deref(workload.Spec.Replicas, 1) == 0 {
			v.commands = append(v.commands, workload.command("scale")+" --replicas=1")
		} else {
			v.commands = append(v.commands, workload.command("rollout restart"))
		}
	}
	return v
}

func selfDeadlock(e *exam, w *webhook) *verdict {
	b := e.backendOf(w)
	a := e.gatesPods(w, b)
	if a.certainty == no {
		return nil
	}
	return a.finding(Error,
		"It fails closed, and is asked about the creation of its own Pods, behind Service %s. With none running, none can start.", b).
		fixedByAdmitting(b, b.down() && a.certainty == yes)
}

func mutualDeadlock(e *exam, w *webhook) *verdict {
	own := e.backendOf(w)
	if own == nil || !w.failsClosed() {
		return nil
	}
	// Search from the worst case to the mildest. The worst is a certain cycle whose backends are all
	// down.
	for _, search := range []cycleSearch{{least: yes, down: true}, {least: yes}, {least: maybe}, {least: unknown}} {
		if search.down && !own.down() {
			continue
		}
		search.exam = e
		search.home = own
		search.seen = map[*backend]bool{own: true}
		if !search.from(w) {
			continue
		}
		var names []string
		for _, step := range slices.Backward(search.cycle) {
			names = append(names, step.Name)
		}
		return search.weakest.finding(Error,
			"Each of these fails closed and is asked about the Pods of the next: %s, and back. With all down, none can start.",
			strings.Join(names, ", ")).fixedByAdmitting(search.first, search.down)
	}
	return nil
}

// A cycleSearch looks for a cycle of webhooks in which each gates the Pods of the next, and the last
// gates those of home. It follows only answers that are as certain as least and, if down is set, only
// backends that are down.
type cycleSearch struct {
	*exam
	least certainty
	down  bool
	home  *backend
	seen  map[*backend]bool

	// These are the result. cycle lists the webhooks in reverse order, first is the backend that the
	// starting webhook gates, and weakest is the least certain answer along the way.
	cycle   []*webhook
	first   *backend
	weakest answer
}

func (s *cycleSearch) from(w *webhook) bool {
	take := func(a answer, gated *backend) bool {
		s.cycle = append(s.cycle, w)
		s.first = gated
		if len(s.cycle) == 1 || a.certainty < s.weakest.certainty {
			s.weakest = a
		}
		return true
	}
	if a := s.gatesPods(w, s.home); s.backendOf(w) != s.home && a.certainty >= s.least {
		return take(a, s.home)
	}
	for _, other := range s.webhooks {
		b := s.backendOf(other)
		if b == nil || s.seen[b] || (s.down && !b.down()) || b.sharesPods(s.home) {
			continue
		}
		if a := s.gatesPods(w, b); a.certainty >= s.least {
			s.seen[b] = true
			if slices.ContainsFunc(s.webhooks, func(next *webhook) bool { return s.backendOf(next) == b && s.from(next) }) {
				return take(a, b)
			}
		}
	}
	return false
}

// sharesPods reports whether two Services lead to one workload. A cycle between
// them is only a webhook that gates itself.
func (b *backend) sharesPods(other *backend) bool {
	return b.namespace == other.namespace && slices.ContainsFunc(b.workloads, func(w workload) bool {
		return slices.ContainsFunc(other.workloads, func(o workload) bool { return o.Kind == w.Kind && o.Name == w.Name })
	})
}
