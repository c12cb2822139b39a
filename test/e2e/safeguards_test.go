//go:build e2e

package e2e

import (
	"fmt"
	"strings"
	"testing"

	"graft.sh/graft/internal/rig"
)

// A tenant applies workloads under several policies. Only a real controller and kubelet show what becomes of them.
func TestATenantsWorkloadsRunAsWrittenUnderSeveralPolicies(t *testing.T) {
	s := at(t)
	namespace := s.namespace("tenant")
	s.kubectl("label", "namespace", namespace, "team=payments")
	s.kubectl("-n", namespace, "create", "rolebinding", "ann", "--clusterrole", "edit", "--user", "ann")
	s.install()
	head := func(name string) string {
		head, _, _ := strings.Cut(rig.LabelPolicy(name, namespace, ""), "rules:")
		return "\n---\n" + head
	}
	rig.Must(t, s.PutPolicy(t.Context(), "all", rig.Read(t, "examples/cookbook/namespace-labels/policy.yaml")+
		head("defaults")+`rules: [{name: r, each: containers, default: {env: [{name: ZONE, value: site}, {name: REGION, value: north}]}}]`+
		head("options")+`rules: [{name: r, each: containers, append: {env: [{name: OPTIONS, value: "-site"}], args: [--site]}}]`))
	s.AwaitStatus()
	apply := func(manifest string) (warnings string) {
		file := rig.TempFile(t, "manifest.yaml", manifest)
		return rig.Try(rig.Run(t, "sh", "-c", `kubectl --as ann -n "$0" apply -f "$1" 2>&1`, namespace, file)).Must(t)
	}

	t.Run("a Pod that would leave its selector is refused", func(t *testing.T) {
		selecting := strings.ReplaceAll(workload("Deployment", namespace, "search"), "{app: search}", "{team: search}")
		rig.Must(t, rig.ExpectText(apply(selecting), "its Pods would be refused", `rule "copy"`, "team"))
		rig.Await(t, "the controller to be refused", func() error {
			return rig.ExpectText(s.kubectl("-n", namespace, "get", "events", "--field-selector", "reason=FailedCreate"), `rule "copy"`)
		})
		if pods := s.pods(namespace, ""); len(pods) > 0 {
			t.Errorf("there are %d Pods", len(pods))
		}
		apply(workload("Deployment", namespace, "web"))
		s.kubectl("-n", namespace, "rollout", "status", "deployment/web", "--timeout", "3m")
		if pods := s.pods(namespace, "team=payments"); len(pods) != 1 {
			t.Errorf("a workload that selects by another label has %d Pods", len(pods))
		}
	})

	t.Run("what envFrom supplies wins, or is appended to", func(t *testing.T) {
		apply(fmt.Sprintf(`{apiVersion: v1, kind: ConfigMap, metadata: {name: own}, data: {ZONE: mine, OPTIONS: "-mine"}}
---
{apiVersion: v1, kind: Pod, metadata: {name: env}, spec: {restartPolicy: Never,
  containers: [{name: app, image: %q, command: [sh, -c, env], envFrom: [{configMapRef: {name: own}}]}]}}`, busybox))
		s.kubectl("-n", namespace, "wait", "pod/env", "--for", "jsonpath={.status.phase}=Succeeded", "--timeout", "3m")
		rig.Must(t, rig.ExpectText(s.kubectl("-n", namespace, "logs", "env"), "ZONE=mine\n", "REGION=north\n", "OPTIONS=-mine -site\n"))
	})

	t.Run("an image keeps its own command", func(t *testing.T) {
		// The image's command is a shell that waits. Given --site in its place, the container could not start.
		warnings := apply(fmt.Sprintf(`{apiVersion: v1, kind: Pod, metadata: {name: shell},
  spec: {terminationGracePeriodSeconds: 1, containers: [{name: app, image: %q, stdin: true}]}}`, busybox))
		rig.Must(t, rig.ExpectText(warnings, "Warning", `policy "options"`, "args"))
		s.kubectl("-n", namespace, "wait", "pod/shell", "--for", "condition=Ready", "--timeout", "3m")
	})
}
