package integration

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"graft.sh/graft/internal/control/webhookconfig"
	"graft.sh/graft/internal/rig"
)

// That sharing changes no result is tested in test/oracle.

// putLabeller stores a policy that gives Pods a label of its own name, and requires it.
func putLabeller(in *rig.Install, name, value, more string) {
	head, _, _ := strings.Cut(rig.LabelPolicy(name, in.Workloads, ""), "rules:")
	rig.Must(in.T, in.PutPolicy(in.T.Context(), name, head+more+fmt.Sprintf(`rules:
- {name: set, set: {metadata: {labels: {%s: %q}}}}
- {name: require, require: "has(object.metadata.labels.%[1]s)"}`, name, value)))
}

func awaitPaths(in *rig.Install, paths ...string) {
	in.T.Helper()
	rig.Await(in.T, fmt.Sprint(paths), func() error {
		var found []string
		for _, entry := range in.Entries() {
			found = append(found, webhookconfig.Path(entry))
		}
		return rig.Expect(!slices.ContainsFunc(paths, func(path string) bool { return !slices.Contains(found, path) }), "there are %v", found)
	})
}

func TestRegroupingPoliciesFailsAndSkipsNothing(t *testing.T) {
	in, replicas, load := underLoad(t)
	replicas[1].API.Lag(500 * time.Millisecond)
	hurried := rig.StartLoad(t, 0, in.Clock.Pace(in.AdmitLabelled))
	step := func(paths ...string) {
		t.Helper()
		awaitPaths(in, paths...)
		in.AwaitStatus()
		hurried.AwaitMore(10)
	}
	putLabeller(in, "a", "yes", "")
	step("/shared/mutate/fail/a/label", "/validate/a")
	putLabeller(in, "z", "yes", "")
	step("/shared/mutate/fail/a/label/z", "/shared/validate/fail/a/z", "/shared/workloads/ignore/a/z")
	putLabeller(in, "b", "yes", "  failurePolicy: Ignore\n")
	step("/mutate/a", "/mutate/b", "/shared/mutate/fail/label/z")
	replicas = in.Roll(replicas, "--share-entries=false")
	step("/mutate/label", "/mutate/z")
	in.Roll(replicas)
	in.DeleteConfigMap("b")
	in.DeleteConfigMap("a")
	step("/shared/mutate/fail/label/z", "/validate/z")
	in.DeleteConfigMap("z")
	step("/mutate/label")
	hurried.ExpectPerfect()
	expectUnharmed(in, load)
}

func TestEachPolicyOfASharedEntryIsCountedAndNamed(t *testing.T) {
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
	awaitPaths(in, "/shared/mutate/ignore/a/b/c")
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
		return rig.ExpectText(fmt.Sprint(err), `"shared.a.match-0.graft.sh"`, `policy "b", rule "set"`)
	})
}
