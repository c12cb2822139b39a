//go:build e2e

package e2e

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"graft.sh/graft/internal/rig"
)

func TestLineageFollowsTheRealControllers(t *testing.T) {
	s := at(t)
	namespace := s.namespace("lineage")
	s.install()
	s.kubectl("apply", "-k", "config/policies/lineage")
	s.AwaitStatus()

	// No node has this label, so the Pods are admitted and then cost nothing.
	unschedulable := strings.NewReplacer("restartPolicy:", "nodeSelector: {nowhere: at-all}, restartPolicy:")
	want := map[string]string{"set": "StatefulSet", "daemon": "DaemonSet", "cron": "CronJob"}
	s.MustApply(t, workload("StatefulSet", namespace, "set")+"\n---\n"+workload("DaemonSet", namespace, "daemon"))
	s.MustApply(t, fmt.Sprintf(`{apiVersion: batch/v1, kind: CronJob, metadata: {namespace: %s, name: cron},
		spec: {schedule: "* * * * *", jobTemplate: {spec: {template: %s}}}}`, namespace, podTemplate("cron", "Never", `["true"]`)))
	for i := range 200 {
		name := fmt.Sprint("web-", i)
		want[name] = "Deployment"
		s.MustApply(t, unschedulable.Replace(workload("Deployment", namespace, name)))
	}
	rig.Await(t, "a Pod of each workload", func() error {
		seen := map[string]bool{}
		for _, pod := range s.pods(namespace, "") {
			app := pod.Labels["app"]
			if seen[app] = true; pod.Labels["graft.sh/owner.name"] != app || pod.Labels["graft.sh/owner.kind"] != want[app] {
				t.Fatalf("%s has the labels %v", pod.Name, pod.Labels)
			}
		}
		time.Sleep(time.Second) // the list is long
		return rig.Expect(len(seen) == len(want), "%d of %d", len(seen), len(want))
	})
	if refusals := s.kubectl("-n", namespace, "get", "events", "--field-selector", "reason=FailedCreate", "--no-headers"); refusals != "" {
		t.Errorf("some Pods were not admitted at the first try:\n%s", refusals)
	}
	rig.Must(t, rig.ExpectText(rig.Try(s.CLI("drift", "--in", namespace)).Must(t), " 0 drifted"))
}
