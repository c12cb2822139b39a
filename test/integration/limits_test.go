package integration

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"graft.sh/graft/internal/control/webhookconfig"
	"graft.sh/graft/internal/rig"
)

// test/e2e has these inputs at three times the size, under a real memory limit.
func TestWhatIsTooMuchIsRefusedOrBreaksAlone(t *testing.T) {
	in := install(t)
	rig.Must(t, in.PutPolicy(t.Context(), "noisy", rig.NoisyPolicy("noisy", 600_000)))
	replica := in.UpLabelling(1)[0]
	in.AwaitStatus()
	files := map[string]struct{ text, reason string }{
		"aliases": {rig.ManyAliases(5000), "aliases expand too far"},
		"merged":  {rig.ManyMergedKeys(40_000), "more than 16 MiB of memory"},
		"lookups": {rig.ManyLookups(1000), "may have at most 500"},
		"noisier": {rig.NoisyPolicy("noisier", 600_000), "the saved state, a ConfigMap of at most 1 MiB"},
	}
	awaitRefusal := func(name, text, reason string) {
		rig.Await(t, "a refusal", func() error {
			err := in.PutPolicy(t.Context(), name, text)
			if err == nil { // the check fails open, so a busy machine can miss it
				in.DeleteConfigMap(name)
			}
			return rig.ExpectText(fmt.Sprint(err), reason)
		})
	}
	for name, file := range files {
		awaitRefusal(name, file.text, file.reason)
	}
	awaitRefusal("many", rig.ManyPolicies(600), "leave room for a CA rotation")

	replica.Kill()
	var reasons []string
	for name, file := range files {
		rig.Must(t, in.PutPolicy(t.Context(), name, file.text))
		reasons = append(reasons, file.reason)
	}
	replica = in.Up(1)[0]
	rig.Must(t, in.PutPolicy(t.Context(), "label", rig.LabelPolicy("label", in.Workloads, "edited")))
	awaitLabelValue(in, "edited")
	awaitFailingStatus(in, append(reasons, "noisy: in force")...)
	awaitEvent(in, reasons...)
	if got := sumOf(t, `graft_policy_errors{reason="invalid"}`, replica) + sumOf(t, `graft_policy_errors{reason="cannot_run"}`, replica); got != 4 {
		t.Errorf("the metric counts %v broken files", got)
	}
}

func TestAReplicaAnswersForAPolicyThatWentBeforeItStarted(t *testing.T) {
	in := install(t)
	in.UpLabelling(1)
	entry := in.Entries()[0]
	in.DeleteConfigMap("label")
	rig.Await(t, "the entry to go", func() error { return rig.Expect(len(in.Configs()[0].Entries) == 0, "it is there") })
	in.Clock.Stop()

	// An API server that lags may still call it.
	late, client := in.Up(1)[0], rig.NewClient(webhookconfig.Host(entry), entry.ClientConfig.CABundle)
	defer client.CloseIdleConnections()
	answer, err := rig.Post(t.Context(), client, "https://"+late.Address(late.Port)+webhookconfig.Address(entry).Path, rig.Review(in.Workloads, `{"metadata":{}}`))
	rig.Must(t, rig.ExpectText(fmt.Sprint(answer, err), `"allowed":true}`))

	// So may an entry that a user wrote, which names it.
	answer, err = rig.Post(t.Context(), client, "https://"+late.Address(late.Port)+in.Sign("/mutate/label"), rig.Review(in.Workloads, `{"metadata":{}}`))
	rig.Must(t, rig.ExpectText(fmt.Sprint(answer, err), `"patch":`))
}

func TestARequestThatCrossesAReplicasExitIsSentAgain(t *testing.T) {
	in := install(t)
	old := in.UpLabelling(1)[0] // the API server now has an idle connection to it
	in.Up(1)
	in.Balancer.Delay()
	old.Stop()
	rig.Must(t, in.AdmitLabelled(t.Context()))
}

func TestStatusNamesAStateThatCannotBeSavedAndADeletedNamespace(t *testing.T) {
	in := install(t)
	in.UpLabelling(1)
	state := rig.Try(in.CoreV1().ConfigMaps(in.Home).Get(t.Context(), "graft-state-policies", metav1.GetOptions{})).Must(t)
	state.Immutable = new(true)
	rig.Must(t, in.Objects.Update(t.Context(), state))
	rig.Must(t, in.PutPolicy(t.Context(), "label", rig.LabelPolicy("label", in.Workloads, "unsaved")))
	awaitLabelValue(in, "unsaved")
	_, err := in.CLI("status")
	expectError(t, err, "the policies are in force, but", "immutable")

	rig.Must(t, in.Objects.Delete(t.Context(), &corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: in.Home}}))
	_, err = in.CLI("status")
	expectError(t, err, "namespace "+in.Home+" is being deleted",
		fmt.Sprintf("kubectl delete mutatingwebhookconfiguration/%s validatingwebhookconfiguration/%[1]s", in.Configurations))
	if strings.Count(err.Error(), "FAIL") != 1 {
		t.Errorf("it blames something else too: %v", err)
	}
}

func TestCtrlCEndsACommandThatIsReading(t *testing.T) {
	t.Parallel()
	command := exec.CommandContext(t.Context(), cluster.Binary, "preview", "-p", "-")
	input := rig.Try(command.StdinPipe()).Must(t)
	rig.Must(t, command.Start())
	rig.Try(input.Write(make([]byte, 1<<20))).Must(t) // more than a pipe holds, so the command has begun
	rig.Must(t, errors.Join(command.Process.Signal(os.Interrupt), input.Close()))
	expectError(t, command.Wait(), "signal: interrupt")
}

func TestFiveHundredPoliciesShareOneEntry(t *testing.T) {
	in := install(t)
	in.UpLabelling(1)
	var text strings.Builder
	for i := range 499 {
		text.WriteString("---\n" + rig.LabelPolicy(fmt.Sprint("more-", i), fmt.Sprint("tenant-", i), "yes"))
	}
	rig.Must(t, in.PutPolicy(t.Context(), "more", text.String()))
	in.AwaitStatus()
	in.AwaitLabel()
	if entries := in.Configs()[0].Entries; len(entries) != 2 { // one is for node-critical Pods
		t.Errorf("there are %d entries", len(entries))
	}
}
