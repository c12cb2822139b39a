//go:build e2e

package e2e

import (
	"testing"

	"graft.sh/graft/internal/rig"
)

func wrongPortsFailNothing(s site) {
	load := s.load(shop, injected)
	for flag, reason := range map[string]string{
		"--port=10250":        `it listens on port 10250, and Service "graft" leads to port 9443`,
		"--service-port=8443": `port 8443 of Service "graft", which has no such port`,
	} {
		s.kubectl("-n", home, "patch", "deployment/graft", "--type", "json", "-p", `[{"op":"add","path":"/spec/template/spec/containers/0/args/-","value":"`+flag+`"}]`)
		rig.Await(s.T, "the reason", func() error {
			report, _ := s.CLI("status")
			return rig.ExpectText(report, "2 of 3 ready", reason)
		})
		// The stuck replica must not register this with its own address.
		rig.Must(s.T, s.PutPolicy(s.T.Context(), "meanwhile", rig.LabelPolicy("meanwhile", shop, "yes")))
		s.AwaitClosed("meanwhile")
		s.awaitLabel(shop)
		s.DeleteConfigMap("meanwhile")
		s.kubectl("-n", home, "rollout", "undo", "deployment/graft")
		s.awaitRollout()
		s.awaitDrained()
	}
	s.AwaitStatus()
	load.ExpectPerfect()
}

func TestAnOverlayWithANamePrefixWorks(t *testing.T) {
	const overlay = "test/e2e/testdata/prefix"
	s := at(t)
	namespace := s.namespace("by-prefix")
	t.Cleanup(func() { s.kubectl("delete", "-k", overlay, "--ignore-not-found") })
	s.kubectl("apply", "-k", overlay)
	rig.Must(t, s.PutPolicy(t.Context(), "label", rig.LabelPolicy("label", namespace, "yes")))
	report := rig.Try(s.Graft(t, "status", "--wait")).Must(t) // with no flag for the names
	rig.Must(t, rig.ExpectText(report, `MutatingWebhookConfiguration "corp-graft" has 2 entries`, "label: in force"))
	s.awaitLabel(namespace)
}
