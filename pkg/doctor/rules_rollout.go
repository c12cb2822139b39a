package doctor

import (
	"cmp"
	"slices"

	appsv1 "k8s.io/api/apps/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/util/intstr"
	"k8s.io/utils/ptr"

	"graft.sh/graft/internal/kube/apiserver"
)

// These rules are about how the Pods behind a webhook are replaced.

func budgetBlocksDrain(e *exam, _ *webhook, b *backend) *verdict {
	if reason := cmp.Or(b.noPods, e.unread[listing{budgets, b.namespace}], e.unread[listing{kind: budgets}]); reason != "" {
		return notChecked(reason)
	}
	for _, budget := range e.budgets {
		// It may cover more workloads than the webhook's. A drain leaves a DaemonSet's Pods alone.
		covers := func(w workload) bool {
			return w.Namespace == budget.Namespace && w.Kind != daemonSets &&
				apiserver.Selects(budget.Spec.Selector, labels.Set(w.Spec.Template.Labels))
		}
		replicas := 0
		for _, w := range e.workloads {
			if covers(w) {
				replicas += int(e.leastReplicas(w))
			}
		}
		least, most := budget.Spec.MinAvailable, budget.Spec.MaxUnavailable
		blocks := (least != nil && scaled(least, replicas, true) >= replicas) || (most != nil && scaled(most, replicas, true) == 0)
		if blocks && replicas > 0 && slices.ContainsFunc(b.workloads, covers) {
			return found(Warning,
				"PodDisruptionBudget %s lets none of the Pods of Service %s be evicted, so a drain of their node never ends.",
				budget.Name, b).fixed("Run at least 2 replicas, and give the budget maxUnavailable: 1.")
		}
	}
	return nil
}

// scaled gives 0 for what is neither a number nor a percentage, which the API server would refuse.
func scaled(value *intstr.IntOrString, total int, roundUp bool) int {
	count, _ := intstr.GetScaledValueFromIntOrPercent(value, total, roundUp)
	return count
}

func rolloutOutage(e *exam, w *webhook, b *backend) *verdict {
	if b.noPods != "" {
		return notChecked(b.noPods)
	}
	if len(b.workloads) != 1 { // another would keep serving
		return nil
	}
	only := b.workloads[0]
	replicas := int(e.leastReplicas(only))
	if replicas == 0 || only.stopsAtOnce(replicas) < replicas {
		return nil
	}
	v := found(w.ifFailsClosed(Warning), "A rollout of %s %s may stop every replica before a new one is ready. Meanwhile requests %s.",
		only.Kind, only.Name, w.consequence())
	if only.Kind == statefulSets {
		return v.fixed("Run at least 2 replicas.")
	}
	return v.fixed("Set spec.strategy to RollingUpdate, with maxUnavailable: 0 and maxSurge: 1.")
}

// stopsAtOnce returns how many replicas a rollout may stop before it has any new one.
func (w workload) stopsAtOnce(replicas int) int {
	strategy := w.Spec.Strategy
	switch {
	case w.Kind == statefulSets && w.Spec.UpdateStrategy.Type != string(appsv1.OnDeleteStatefulSetStrategyType):
		return 1
	case w.Kind != deployments:
		return 0
	case strategy.Type == appsv1.RecreateDeploymentStrategyType:
		return replicas
	}
	rolling, quarter := ptr.Deref(strategy.RollingUpdate, appsv1.RollingUpdateDeployment{}), new(intstr.FromString("25%"))
	unavailable := scaled(cmp.Or(rolling.MaxUnavailable, quarter), replicas, false)
	if unavailable == 0 && scaled(cmp.Or(rolling.MaxSurge, quarter), replicas, true) == 0 {
		return 1 // the controller must start somewhere
	}
	return unavailable
}
