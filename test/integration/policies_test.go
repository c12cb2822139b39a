package integration

import (
	"fmt"
	"regexp"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"graft.sh/graft/internal/control/webhookconfig"
	"graft.sh/graft/internal/engine/policy"
	"graft.sh/graft/internal/rig"
)

func labelOfNewPod(in *rig.Install) (string, error) {
	pod, err := in.CoreV1().Pods(in.Workloads).Create(in.T.Context(), rig.NewPod(), rig.DryRun)
	return pod.Labels["grafted"], err
}

func awaitLabelValue(in *rig.Install, want string) {
	in.T.Helper()
	rig.Await(in.T, "the label "+want, func() error {
		got, err := labelOfNewPod(in)
		return rig.Expect(got == want && err == nil, "got %q, %v", got, err)
	})
}

func brokenPolicy(in *rig.Install) string {
	return strings.Replace(rig.LabelPolicy("label", in.Workloads, "broken"), "labels: {grafted", "lables: {grafted", 1)
}

func TestABrokenPolicyIsRefusedAtApply(t *testing.T) {
	in := install(t)
	in.UpLabelling(1)
	in.AwaitStatus()
	expectError(t, in.PutPolicy(t.Context(), "label", brokenPolicy(in)), `label/policy.yaml:9: rule "label"`, `did you mean "labels"?`)
	awaitLabelValue(in, "yes")
}

func TestTheLastGoodVersionSurvivesAColdStart(t *testing.T) {
	t.Parallel()
	for name, configMap := range map[string]string{"broken in place": "label", "broken and renamed": "label-2"} {
		t.Run(name, func(t *testing.T) {
			in := install(t)
			in.UpLabelling(1)[0].Stop()
			rig.Must(t, in.PutPolicy(t.Context(), configMap, brokenPolicy(in)))
			if configMap != "label" {
				in.DeleteConfigMap("label")
			}
			rig.Must(t, in.PutPolicy(t.Context(), "neighbour", rig.LabelPolicy("neighbour", "elsewhere", "yes")))
			replicas := in.Up(2)
			awaitLabelValue(in, "yes")
			in.AwaitClosed("neighbour")
			awaitEvent(in, "PolicyBroken", "lables")
			awaitFailingStatus(in, "policy.yaml:9", "label: its last good version is in force")
			if got := sumOf(t, `graft_policy_errors{reason="invalid"}`, replicas[0]); got != 1 {
				t.Errorf("the metric counts %v broken files", got)
			}
			rig.Must(t, in.PutPolicy(t.Context(), configMap, rig.LabelPolicy("label", in.Workloads, "mended")))
			awaitLabelValue(in, "mended")
			in.AwaitStatus()
		})
	}
}

func TestASecondPolicyOfANameWaitsAndTakesOver(t *testing.T) {
	in, _, load := underLoad(t)
	in.AwaitStatus()
	var warnings []string
	rig.Must(t, in.PutPolicy(rig.CollectWarnings(t.Context(), &warnings), "a-successor", rig.LabelPolicy("label", in.Workloads, "next")))
	rig.Must(t, rig.ExpectText(fmt.Sprint(warnings), `policy "label" is already defined by label/policy.yaml`))
	awaitEvent(in, "PolicyWaiting")
	awaitLabelValue(in, "yes")
	in.DeleteConfigMap("label")
	awaitLabelValue(in, "next")
	expectUnharmed(in, load)
}

func TestAPolicyInBinaryDataIsRead(t *testing.T) {
	in := install(t)
	in.Up(1)
	utf16 := []byte{0xff, 0xfe}
	for _, c := range []byte(strings.ReplaceAll(rig.LabelPolicy("label", in.Workloads, "wide"), "\n", "\r\n")) {
		utf16 = append(utf16, c, 0)
	}
	rig.Must(t, in.Objects.Create(t.Context(), &corev1.ConfigMap{
		ObjectMeta: metav1.ObjectMeta{Namespace: in.Home, Name: "windows", Labels: map[string]string{"graft.sh/policy": "true"}},
		BinaryData: map[string][]byte{"policy.yaml": utf16},
	}))
	awaitLabelValue(in, "wide")
}

func TestFailurePolicyDecidesWhatAFaultCosts(t *testing.T) {
	in := install(t)
	replica := in.Up(1)[0]
	failing := rig.LabelPolicy("label", in.Workloads, "${object.metadata.labels.secretive}")
	rig.Must(t, in.PutPolicy(t.Context(), "label", failing))
	rig.Await(t, "a refusal", func() error {
		_, err := labelOfNewPod(in)
		return rig.ExpectText(fmt.Sprint(err), `policy "label", rule "label"`, "no such key: labels")
	})
	rig.Must(t, in.PutPolicy(t.Context(), "label", strings.Replace(failing, "rules:", "  failurePolicy: Ignore\nrules:", 1)))
	awaitLabelValue(in, "")
	if sumOf(t, `graft_reviews_total{outcome="fault",policy="label",webhook="mutate"}`, replica) < 2 {
		t.Error("the faults were not counted")
	}
	if log := replica.Log(); !strings.Contains(log, `"rule":"label"`) || strings.Contains(log, "no such key") {
		t.Errorf("the log should name the rule, and not the cause, which may quote the object:\n%s", log)
	}
}

func TestEveryReleasedMetricAndPathIsStillThere(t *testing.T) {
	in := install(t)
	putPair(in, "grafted")
	in.MustApply(t, adoptee{in, in.Workloads}.adopted())
	replica := in.Up(1)[0]
	in.AwaitStatus()
	in.AwaitLabel()
	rig.Await(t, "a survey of the adopted Service", func() error { return rig.ExpectText(replica.Metrics(), "graft_adopted_expiry_seconds{") })

	var series, paths []string
	// Some labels are listed without their values, which are users' names.
	free := regexp.MustCompile(`\b(declaration|dry_run|le|name|outcome|policy|resource|result|rule|webhook)="[^"]*"`)
	for _, found := range regexp.MustCompile(`(?m)^graft_\S+`).FindAllString(replica.Metrics(), -1) {
		series = append(series, free.ReplaceAllString(found, "$1"))
	}
	rig.ExpectReleased(t, "metrics", series)
	for _, entry := range in.Entries() {
		if !strings.HasPrefix(webhookconfig.Path(entry), policy.ChainPath) {
			paths = append(paths, entry.Name+" "+webhookconfig.Path(entry))
		}
	}
	// These are for entries that a user writes.
	client := rig.NewClient(serviceName(in), in.Entries()[0].ClientConfig.CABundle)
	for _, path := range []string{"/mutate/", "/validate/", "/workloads/"} {
		rig.Try(rig.Post(t.Context(), client, "https://"+replica.Address(replica.Port)+in.Sign(path+"pair"), rig.Review(in.Workloads, `{"metadata":{"labels":{"grafted":"b"}}}`))).Must(t)
		paths = append(paths, path+"POLICY")
	}
	rig.ExpectReleased(t, "entries", paths)
}
