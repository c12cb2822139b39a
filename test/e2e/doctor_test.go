//go:build e2e

package e2e

import (
	"encoding/json"
	"testing"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"graft.sh/graft/internal/rig"
)

func TestTheDoctorsAdviceBreaksARealDeadlock(t *testing.T) {
	s := at(t)
	s.install()
	rig.Must(t, s.PutPolicy(t.Context(), "label", rig.LabelPolicy("label", "nowhere", "yes")))
	s.awaitRollout()
	s.AwaitStatus()
	rig.Must(t, rig.ExpectText(rig.Try(s.Graft(t, "doctor")).Must(t), "Errors: 0. Warnings: 0."))

	// A second configuration sends Graft the creation of its own Pods.
	t.Cleanup(func() { s.kubectl("delete", "mutatingwebhookconfiguration", "trap") })
	entry := s.Entries()[0]
	entry.Name, entry.MatchConditions = "trap.example.com", nil
	entry.NamespaceSelector = &metav1.LabelSelector{MatchLabels: map[string]string{"kubernetes.io/metadata.name": home}}
	s.MustApply(t, `{"apiVersion": "admissionregistration.k8s.io/v1", "kind": "MutatingWebhookConfiguration", "metadata": {"name": "trap"},
		"webhooks": [`+string(rig.Try(json.Marshal(entry)).Must(t))+`]}`)
	s.stopEveryReplica()
	s.kubectl("-n", home, "scale", "deployment/graft", "--replicas", "2")
	rig.Await(t, "the deadlock", func() error {
		return rig.ExpectText(s.kubectl("-n", home, "get", "events"), `failed calling webhook "trap.example.com"`)
	})

	table, _ := s.Graft(t, "doctor")
	t.Log("\n" + table)
	out, err := s.Graft(t, "doctor", "-o", "json")
	var report struct {
		Findings []struct {
			ID, Webhook string
			Now         bool
			Commands    []string
		}
	}
	rig.Must(t, json.Unmarshal([]byte(out), &report))
	if err == nil || report.Findings[0].ID != "self-deadlock" || report.Findings[0].Webhook != "trap.example.com" || !report.Findings[0].Now {
		t.Fatalf("the doctor says %s", out)
	}
	for _, command := range report.Findings[0].Commands {
		rig.Try(rig.Run(t, "sh", "-c", command)).Must(t)
	}
	s.awaitRollout()
	s.AwaitStatus()
	rig.Try(s.Graft(t, "doctor")).Must(t)
}
