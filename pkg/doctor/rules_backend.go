package doctor

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	policyv1 "k8s.io/api/policy/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/utils/ptr"

	"graft.sh/graft/internal/kube/apiserver"
)

// These rules are about how well the Pods behind a webhook stay up.

// onBackend adapts a check of a backend into a rule. It passes a webhook whose Service is known to be
// missing, since service-missing reports that.
func onBackend(check func(*exam, *webhook, *backend) *verdict) func(*exam, *webhook) *verdict {
	return func(e *exam, w *webhook) *verdict {
		switch b := e.backendOf(w); {
		case b == nil || (b.service == nil && b.noService == ""):
			return nil
		case b.service == nil:
			return notChecked(b.noService)
		default:
			return check(e, w, b)
		}
	}
}

func singleReplica(e *exam, w *webhook, b *backend) *verdict {
	replicas := len(b.ready)
	if b.noEndpoints != "" {
		if e.live || len(b.workloads) != 1 || b.workloads[0].Kind == daemonSets {
			return notChecked(b.noEndpoints)
		}
		replicas = int(e.leastReplicas(b.workloads[0]))
	}
	if replicas != 1 {
		return nil
	}
	v := found(w.ifFailsClosed(Warning), "Service %s has one ready replica. Whenever that is down, requests %s.", b, w.consequence())
	if len(b.workloads) != 1 || b.workloads[0].Kind == daemonSets {
		return v.fixed("Run at least 2 replicas.")
	}
	if wanted := e.leastReplicas(b.workloads[0]); wanted > 1 {
		return v.fixed(fmt.Sprintf("Get the rest of its %d replicas ready.", wanted))
	}
	return v.fixed("Run at least 2 replicas.", b.workloads[0].command("scale")+" --replicas=2")
}

func (s *Snapshot) leastReplicas(w workload) int32 {
	for _, autoscaler := range s.autoscalers {
		if target := autoscaler.Spec.ScaleTargetRef; autoscaler.Namespace == w.Namespace && target.Kind == w.Kind && target.Name == w.Name {
			return ptr.Deref(autoscaler.Spec.MinReplicas, 1)
		}
	}
	return ptr.Deref(w.Spec.Replicas, 1)
}

func oneNode(e *exam, w *webhook, b *backend) *verdict {
	if b.noEndpoints != "" {
		return notChecked(b.noEndpoints)
	}
	if len(b.ready) < 2 || slices.ContainsFunc(b.ready, func(endpoint discoveryv1.Endpoint) bool {
		return endpoint.NodeName == nil || *endpoint.NodeName != *b.ready[0].NodeName
	}) {
		return nil
	}
	if e.nodes < 2 {
		if reason := e.whyUnread(nodes, ""); reason != "" {
			return notChecked(reason)
		}
		return nil
	}
	return found(w.ifFailsClosed(Warning), "All %d replicas of Service %s are on node %s.", len(b.ready), b, *b.ready[0].NodeName).
		fixed("Give the Pods a topologySpreadConstraint on kubernetes.io/hostname, with maxSkew: 1, and restart them.")
}

// ifAnyPod returns v if lacks is true of any of the backend's Pods.
func (b *backend) ifAnyPod(lacks func(corev1.PodTemplateSpec) bool, v *verdict) *verdict {
	if b.noPods != "" {
		return notChecked(b.noPods)
	}
	if !slices.ContainsFunc(b.templates, lacks) {
		return nil
	}
	return v
}

func noDisruptionBudget(e *exam, w *webhook, b *backend) *verdict {
	create := fmt.Sprintf("-n %s create pdb %s --max-unavailable=1 --selector=%s",
		shellQuote(b.namespace), shellQuote(b.name), shellQuote(labels.Set(b.service.Spec.Selector).String()))
	v := found(w.ifFailsClosed(Warning), "No PodDisruptionBudget covers the Pods of Service %s, so a drain can evict them all at once.", b).
		fixed("Add a PodDisruptionBudget for them, with maxUnavailable: 1.", create)
	if reason := e.whyUnread(budgets, b.namespace); reason != "" {
		v = notChecked(reason)
	}
	// A drain leaves a DaemonSet's Pods alone.
	if len(b.workloads) > 0 && !slices.ContainsFunc(b.workloads, func(w workload) bool { return w.Kind != daemonSets }) {
		return nil
	}
	return b.ifAnyPod(func(t corev1.PodTemplateSpec) bool {
		return !slices.ContainsFunc(e.budgets, func(budget policyv1.PodDisruptionBudget) bool {
			return budget.Namespace == b.namespace && apiserver.Selects(budget.Spec.Selector, labels.Set(t.Labels))
		})
	}, v)
}

func noReadinessProbe(_ *exam, w *webhook, b *backend) *verdict {
	if b.noPods != "" {
		return notChecked(b.noPods)
	}
	for _, t := range b.templates {
		serving := servingContainers(t.Spec.Containers, b.port(w))
		if slices.ContainsFunc(serving, func(c corev1.Container) bool { return c.ReadinessProbe != nil }) {
			continue
		}
		var names []string
		for _, c := range serving {
			names = append(names, c.Name)
		}
		container := strings.TrimSpace("container " + strings.Join(names, " or "))
		return found(w.ifFailsClosed(Warning),
			"In the Pods of Service %s, %s has no readiness probe, so it gets requests before it can answer.", b, container).
			fixed("Add a readinessProbe to " + container + ", which serves the webhook.")
	}
	return nil
}

// servingContainers returns the container that declares the target of a Service's port. If none
// declares it, any of them could be serving it, so it returns them all.
func servingContainers(containers []corev1.Container, port *corev1.ServicePort) []corev1.Container {
	isTarget := func(declared corev1.ContainerPort) bool {
		if port.TargetPort.StrVal != "" {
			return declared.Name == port.TargetPort.StrVal
		}
		return declared.ContainerPort == cmp.Or(port.TargetPort.IntVal, port.Port)
	}
	for i, container := range containers {
		if port != nil && slices.ContainsFunc(container.Ports, isTarget) {
			return containers[i : i+1]
		}
	}
	return containers
}

func noRequests(_ *exam, _ *webhook, b *backend) *verdict {
	// Kubernetes uses the limit as the request if no request is given.
	lacks := func(r *corev1.ResourceRequirements) bool {
		return r == nil ||
			(r.Requests.Cpu().IsZero() && r.Limits.Cpu().IsZero()) ||
			(r.Requests.Memory().IsZero() && r.Limits.Memory().IsZero())
	}
	return b.ifAnyPod(func(t corev1.PodTemplateSpec) bool {
		return lacks(t.Spec.Resources) &&
			slices.ContainsFunc(t.Spec.Containers, func(c corev1.Container) bool { return lacks(&c.Resources) })
	}, found(Info, "The Pods of Service %s do not request both CPU and memory, so a busy node starves or evicts them first.", b).
		fixed("Set resources.requests.cpu and resources.requests.memory on each container."))
}

func noPriority(_ *exam, _ *webhook, b *backend) *verdict {
	return b.ifAnyPod(func(t corev1.PodTemplateSpec) bool { return t.Spec.PriorityClassName == "" },
		found(Info, "The Pods of Service %s have no priority class, so any Pod with one can preempt them.", b).
			fixed("Set priorityClassName: system-cluster-critical."))
}
