package integration

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"testing"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"graft.sh/graft/internal/control/webhookconfig"
	"graft.sh/graft/internal/rig"
)

// putLabeller stores a policy that gives Pods a label of its own name, and requires it.
func putLabeller(in *rig.Install, name, value, more string) {
	head, _, _ := strings.Cut(rig.LabelPolicy(name, in.Workloads, ""), "rules:")
	rig.Must(in.T, in.PutPolicy(in.T.Context(), name, head+more+fmt.Sprintf(`rules:
- {name: set, set: {metadata: {labels: {%s: %q}}}}
- {name: require, require: "has(object.metadata.labels.%[1]s)"}`, name, value)))
}

func TestRegroupingPoliciesFailsAndSkipsNothing(t *testing.T) {
	rig.Long(t)
	in, replicas, load := underLoad(t)
	replicas[1].API.Lag(500 * time.Millisecond)
	hurried := rig.StartLoad(t, 0, in.Clock.Pace(in.AdmitLabelled))
	// The last mutating entry is the one for node-critical Pods.
	expectEntries := func(count int) {
		t.Helper()
		in.AwaitStatus()
		hurried.AwaitMore(10)
		if entries := in.Configs()[0].Entries; len(entries) != count+1 {
			t.Errorf("the entries are %v", entries)
		}
	}
	putLabeller(in, "a", "yes", "")
	expectEntries(1)
	putLabeller(in, "b", "yes", "  failurePolicy: Ignore\n")
	expectEntries(1)
	rig.Must(t, in.PutPolicy(t.Context(), "z", rig.LabelPolicy("z", "elsewhere", "yes")))
	expectEntries(1)
	putLabeller(in, "c", "yes", "- {resources: [secrets], failurePolicy: Ignore, objectSelector: {matchLabels: {test: "+in.Home+"}}}\n")
	expectEntries(2)
	in.Roll(replicas)
	for _, name := range []string{"c", "b", "a", "z"} {
		in.DeleteConfigMap(name)
		expectEntries(1)
	}
	hurried.ExpectPerfect()
	expectUnharmed(in, load)
}

// callsTo counts the calls that the API server has made for the present entries.
func callsTo(in *rig.Install) (calls float64) {
	page := string(rig.Try(in.Discovery().RESTClient().Get().AbsPath("/metrics").DoRaw(in.T.Context())).Must(in.T))
	for _, entry := range in.Entries() {
		// Other tests have entries of the same name for policy ConfigMaps, but not for this namespace.
		if strings.Contains(entry.NamespaceSelector.String(), in.Workloads) {
			calls += rig.WebhookCalls(page, entry.Name)
		}
	}
	return calls
}

func TestAPodCostsOneCallInEachPhaseAndOneTimeoutWhenGraftIsSilent(t *testing.T) {
	in := install(t)
	for _, name := range []string{"a", "b", "c", "d", "e", "f"} {
		putLabeller(in, name, "yes", "  timeoutSeconds: 6\nmode: Warn\n")
	}
	putLabeller(in, "grafted", "yes", "  failurePolicy: Ignore\n")
	in.Up(1)
	in.AwaitStatus()
	in.AwaitLabel()
	before := callsTo(in)
	rig.Must(t, in.AdmitLabelled(t.Context()))
	if calls := callsTo(in) - before; calls != 2 {
		t.Errorf("a Pod costs %v calls", calls)
	}

	// One timeout for each policy would be more than a write may take.
	in.Balancer.Firewall.Store(true)
	in.Balancer.CutConnections()
	if err := in.AdmitLabelled(t.Context()); !errors.Is(err, rig.ErrUnmutated) {
		t.Errorf("while Graft is silent a Pod gets: %v", err)
	}
}

func TestAReplicaThatIsBehindSkipsNoPolicy(t *testing.T) {
	in := install(t)
	replicas := in.UpLabelling(2)
	behind := replicas[1]
	behind.API.Lag(time.Hour)
	behind.API.Fail("/configmaps")
	putLabeller(in, "later", "yes", "")
	in.AwaitClosed("later")
	entry := in.Entries()[0]
	client := rig.NewClient(serviceName(in), entry.ClientConfig.CABundle)
	ask := func(path string) string {
		return fmt.Sprint(rig.Post(t.Context(), client, "https://"+behind.Address(behind.Port)+path, rig.Review(in.Workloads, `{"metadata":{}}`)))
	}
	rig.Must(t, rig.ExpectText(ask(webhookconfig.Address(entry).Path+"?timeout=1s"), "503", "reading the policies"))
	behind.API.Fail("/nothing")
	rig.Must(t, rig.ExpectText(ask(webhookconfig.Address(entry).Path+"?timeout=30s"), "later/set"))
}

func TestANamespaceIsReadLiveIfTheCacheDeniesWhatTheEntryProves(t *testing.T) {
	in := install(t)
	rig.Must(t, in.PutPolicy(t.Context(), "label", strings.Replace(rig.LabelPolicy("label", in.Home, "yes"), "kubernetes.io/metadata.name", "site", 1)))
	replica := in.Up(1)[0]
	in.AwaitStatus()
	replica.API.Lag(time.Hour)
	labelNamespace(in, in.Workloads, "site", in.Home)
	in.AwaitLabel()
}

// The API server has a cache of namespaces too. A witness shows what that held: an entry for one policy, which is called first.
func TestANamespaceThatIsLabelledAndThenWrittenToGetsItsPolicy(t *testing.T) {
	rig.Long(t)
	in := install(t)
	sites := []string{"east", "west"}
	put := func(name, key string) {
		text := strings.NewReplacer("kubernetes.io/metadata.name", key, "grafted", name).Replace(rig.LabelPolicy(name, in.Home, "yes"))
		rig.Must(t, in.PutPolicy(t.Context(), name, text))
	}
	for _, site := range sites {
		put(site, site)
		put("witness-"+site, "never")
	}
	in.Up(2)
	in.AwaitStatus()
	witnesses := rig.Try(in.AdmissionregistrationV1().MutatingWebhookConfigurations().Get(t.Context(), in.Configurations, metav1.GetOptions{})).Must(t)
	model := witnesses.Webhooks[0]
	witnesses.ObjectMeta, witnesses.Webhooks = metav1.ObjectMeta{Name: "first-" + in.Home}, nil
	for _, site := range sites {
		entry := model.DeepCopy()
		entry.Name, entry.ClientConfig.Service.Path, entry.ReinvocationPolicy = site+".witness.example", new(in.Sign("/mutate/witness-"+site)), nil
		entry.NamespaceSelector = &metav1.LabelSelector{MatchLabels: map[string]string{site: in.Home}}
		witnesses.Webhooks = append(witnesses.Webhooks, *entry)
	}
	rig.Must(t, in.Objects.Create(t.Context(), witnesses))
	t.Cleanup(func() { rig.Must(t, in.Objects.Delete(context.Background(), witnesses)) })
	labelNamespace(in, in.Workloads, sites[1], in.Home)
	rig.Await(t, "the witness", func() error { return in.Admit(t.Context(), in.Workloads, "witness-"+sites[1]) })

	got, witnessed, missed := 0, 0, 0
	for try := range 1000 {
		site, other := sites[try%2], sites[1-try%2]
		patch := fmt.Appendf(nil, `{"metadata":{"labels":{%q:%q,%q:null}}}`, site, in.Home, other)
		rig.Try(in.CoreV1().Namespaces().Patch(t.Context(), in.Workloads, types.MergePatchType, patch, metav1.PatchOptions{})).Must(t)
		labels := rig.Try(in.CoreV1().Pods(in.Workloads).Create(t.Context(), rig.NewPod(), rig.DryRun)).Must(t).Labels
		if labels["witness-"+site] != "" {
			witnessed++
		}
		if labels[site] != "" {
			got++
		} else if labels["witness-"+site] != "" {
			missed++
		}
	}
	t.Logf("%d of 1000 Pods got the policy, and %d its witness", got, witnessed)
	if missed > 0 || witnessed == 0 {
		t.Errorf("%d Pods missed a policy whose label the API server had seen", missed)
	}
}

func labelNamespace(in *rig.Install, name, key, value string) {
	patch := fmt.Appendf(nil, `{"metadata":{"labels":{%q:%q}}}`, key, value)
	rig.Try(in.CoreV1().Namespaces().Patch(in.T.Context(), name, types.MergePatchType, patch, metav1.PatchOptions{})).Must(in.T)
}

func TestWhatCanNeverWorkIsRefusedAtApplyAndFailsTheStatusIfStored(t *testing.T) {
	in := install(t)
	head, _, _ := strings.Cut(rig.LabelPolicy("label", in.Workloads, ""), "rules:")
	typo := head + "rules: [{name: r, require: '!has(object.spec.hostPid)'}]\n"
	dead := strings.Replace(head, "[pods]", "[pods/exec]\n  operations: [CREATE]", 1) + "rules: [{name: r, require: 'false'}]\n"
	rig.Must(t, in.PutPolicy(t.Context(), "label", typo))
	replica := in.Up(1)[0]
	awaitFailingStatus(in, "hostPid", "label: in force", "the API server reached")
	if got := sumOf(t, `graft_policy_errors{reason="never_works"}`, replica); got != 1 {
		t.Errorf("the metric counts %v", got)
	}
	stored := rig.Try(in.CoreV1().ConfigMaps(in.Home).Get(t.Context(), "label", metav1.GetOptions{})).Must(t)
	stored.Labels["synced"] = "yes"
	rig.Must(t, in.Objects.Update(t.Context(), stored)) // an apply that leaves the file as it is must still pass
	stored.Data["policy.yaml"] += "# edited\n"
	expectError(t, in.Objects.Update(t.Context(), stored), "hostPid", "hostPID")
	expectError(t, in.PutPolicy(t.Context(), "label", dead), "pods/exec", "CONNECT")
}

func TestEachPolicyOfACallIsCountedAndNamed(t *testing.T) {
	in := install(t)
	replica := in.Up(1)[0]
	create := func(ctx context.Context) (map[string]string, error) {
		pod, err := in.CoreV1().Pods(in.Workloads).Create(ctx, rig.NewPod(), metav1.CreateOptions{DryRun: []string{metav1.DryRunAll}})
		return pod.Labels, err
	}
	put := func(more string) {
		putLabeller(in, "a", "yes", more)
		putLabeller(in, "b", "${object.nope}", more)
		putLabeller(in, "c", "yes", more)
	}
	put("  failurePolicy: Ignore\n")
	in.AwaitStatus()
	rig.Await(t, "b to miss its own label", func() error {
		labels, err := create(t.Context())
		return rig.ExpectText(fmt.Sprint(labels, err), `policy "b", rule "require"`)
	})
	for _, series := range []string{
		`{outcome="patched",policy="a",webhook="mutate"}`, `{outcome="fault",policy="b",webhook="mutate"}`,
		`{outcome="patched",policy="c",webhook="mutate"}`, `{outcome="allowed",policy="c",webhook="validate"}`,
	} {
		if sumOf(t, "graft_reviews_total"+series, replica) == 0 {
			t.Errorf("%s was not counted", series)
		}
	}
	if metrics := replica.Metrics(); strings.Contains(metrics, `policy="",webhook="mutate"`) {
		t.Errorf("the call itself was counted too:\n%s", metrics)
	}
	put("")
	rig.Await(t, "a fault", func() error {
		_, err := create(t.Context())
		return rig.ExpectText(fmt.Sprint(err), "failed calling webhook", `policy "b", rule "set"`)
	})
}
