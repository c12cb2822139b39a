package registration

import (
	"fmt"
	"testing"
	"time"

	"graft.sh/graft/internal/control/webhookconfig"
)

func TestWhichRolloutIsTheNewer(t *testing.T) {
	namespace := cluster.Namespace(t, "rollout", nil)
	for name, set := range map[string]struct{ revision, replicas int }{"older": {9, 2}, "mine": {10, 2}, "newer": {11, 2}, "undone": {12, 0}} {
		cluster.MustApply(t, fmt.Sprintf(`{apiVersion: apps/v1, kind: ReplicaSet,
			metadata: {namespace: %s, name: %s, annotations: {deployment.kubernetes.io/revision: "%d"}},
			spec: {replicas: %d, selector: {matchLabels: {a: b}},
			template: {metadata: {labels: {a: b}}, spec: {containers: [{name: a, image: a}]}}}}`, namespace, name, set.revision, set.replicas))
	}
	const earlier, later = -time.Hour, time.Hour
	for name, c := range map[string]struct {
		pod, otherSet string
		otherStart    time.Duration
		want          bool
	}{
		"a higher revision wins, though it started earlier": {"mine-abcde", "newer", earlier, true},
		"an old Pod that has restarted does not":            {"mine-abcde", "older", later, false},
		"nor does a rollout that is scaled to zero":         {"mine-abcde", "undone", later, false},
		"nor one that is deleted":                           {"mine-abcde", "gone", later, false},
		"in one ReplicaSet the later start wins":            {"mine-abcde", "mine", later, true},
		"so it does outside a Deployment":                   {"", "", later, true},
		"where the earlier start loses":                     {"", "newer", earlier, false},
		"and in a StatefulSet":                              {"graft-0", "newer", later, true},
	} {
		rollout := NewRollout(cluster.AppsV1().ReplicaSets(namespace), c.pod)
		other := webhookconfig.Identity{ReplicaSet: c.otherSet, Started: rollout.Started.Add(c.otherStart)}
		if got := rollout.IsOutrankedBy(t.Context(), other); got != c.want {
			t.Errorf("%s: got %t", name, got)
		}
	}
}
