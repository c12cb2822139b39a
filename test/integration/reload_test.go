package integration

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"graft.sh/graft/internal/control/webhookconfig"
	"graft.sh/graft/internal/rig"
	"graft.sh/graft/internal/serve/policystore"
	"graft.sh/graft/pkg/certs"
)

// putPair stores a policy that sets a label, and requires it.
func putPair(in *rig.Install, label string) {
	head, _, _ := strings.Cut(rig.LabelPolicy("pair", in.Workloads, ""), "rules:")
	rig.Must(in.T, in.PutPolicy(in.T.Context(), "pair", head+fmt.Sprintf(`rules:
- {name: set, set: {metadata: {labels: {%s: b}}}}
- {name: require, require: "object.metadata.labels.%[1]s == 'b'"}`, label)))
}

func TestPoliciesThatSetAndRequireComeAndGoUnderLoad(t *testing.T) {
	rig.Long(t)
	in, replicas, load := underLoad(t)
	replicas[1].API.Lag(500 * time.Millisecond)
	hurried := rig.StartLoad(t, 0, in.Clock.Pace(in.AdmitLabelled))
	for range 3 {
		for _, label := range []string{"one", "two"} {
			putPair(in, label)
			in.AwaitStatus()
			hurried.AwaitMore(20)
		}
		in.DeleteConfigMap("pair")
		in.AwaitStatus()
	}
	hurried.ExpectPerfect()
	expectUnharmed(in, load)
}

func TestAnObjectThatAnotherVersionMutatedIsJudgedByThatVersion(t *testing.T) {
	in := install(t)
	putPair(in, "old")
	replicas := in.Up(2)
	in.AwaitStatus()
	ahead, behind := replicas[0], replicas[1]
	in.Clock.Stop()
	client := rig.NewClient(serviceName(in), in.Entries()[0].ClientConfig.CABundle)
	path := webhookconfig.Address(in.Configs()[1].Entries[2]).Path // it comes after Graft's own two
	allows := func(r *rig.Replica, labels string) error {
		answer, err := rig.Post(t.Context(), client, "https://"+r.Address(r.Port)+path+"?timeout=30s", rig.Review(in.Workloads, `{"metadata":{"labels":{`+labels+`}}}`))
		return rig.ExpectText(fmt.Sprint(answer, err), `"allowed":true`)
	}

	expectRefusalLater := func(r *rig.Replica, labels string) {
		in.Clock.Skip(policystore.Overlap + time.Second)
		expectError(t, allows(r, labels), `policy \"pair\", rule \"require\"`)
	}
	// Before its first version there was no policy, which allows everything.
	expectRefusalLater(ahead, "")
	expectRefusalLater(behind, "")

	behind.API.Lag(time.Hour)
	putPair(in, "new")
	rig.Await(t, "the new version", func() error {
		return rig.Expect(strings.Count(ahead.Log(), "Policy in force") == 2, "it is not in force")
	})
	in.Clock.Skip(policystore.Overlap)
	rig.Must(t, allows(ahead, `"old":"b"`))
	rig.Must(t, allows(behind, `"new":"b"`))
	if allows(ahead, `"old":"x","new":"x"`) == nil {
		t.Error("an object that no version allows is allowed")
	}
	expectRefusalLater(ahead, `"old":"b"`)
}

func TestAColdStartWithNoStateKeepsTheEntriesOfAPolicyThatIsLoading(t *testing.T) {
	in := install(t)
	rig.Must(t, in.PutPolicy(t.Context(), "label", rig.LabelPolicy("label", in.Workloads, "${namespaceObject.kind}")))
	first := in.Up(1)[0]
	in.AwaitStatus()
	first.Stop()
	in.DeleteConfigMap("graft-state-policies")
	history := recordEntries(in, func(e webhookconfig.Entry) string { return fmt.Sprint(e.Name, *e.FailurePolicy) })

	var release func()
	second := in.StartProgram(in.Binary, func(r *rig.Replica) []string {
		release = r.API.Stall("/api/v1/namespaces")
		return in.ServeArgs(r)
	})
	second.AwaitUnready(`registration: waiting for policy "label"`)
	release()
	second.AwaitReady()
	in.AwaitStatus()
	if got := history(); len(got) != 1 {
		t.Errorf("the entries went %q", got)
	}
}

func TestANewerRolloutThatNeverGetsReadyHoldsNoEntryAtIgnore(t *testing.T) {
	in := install(t)
	in.UpLabelling(1)[0].API.Lag(time.Hour)
	stuck := in.StartProgram(in.Binary, func(r *rig.Replica) []string {
		r.API.Fail("/services")
		return append(in.ServeArgs(r), "--exclude-namespaces", "legacy")
	})
	rig.Await(t, "the newer rollout's entries", func() error { return rig.ExpectText(in.Entries()[0].NamespaceSelector.String(), "legacy") })
	rig.Must(t, in.PutPolicy(t.Context(), "other", rig.LabelPolicy("other", in.Workloads, "yes")))
	in.AwaitClosed("other")
	stuck.AwaitUnready("service: cannot watch")
}

func TestTheEntryOfADeletedPolicyFailsNothingWhileItCannotBeRemoved(t *testing.T) {
	in := install(t)
	replica := in.UpLabelling(1)[0]
	grant := withhold(in, "patch", "mutatingwebhookconfigurations")
	in.DeleteConfigMap("label")
	rig.Await(t, "the policy to be retired", func() error { return rig.ExpectText(replica.Log(), "Policy retired", "cannot patch") })

	load := in.APILoad()
	for _, nudge := range []string{"first", "second"} { // each makes the replica look at the time
		in.Clock.Skip(2 * certs.DefaultSettle)
		rig.Must(t, in.PutPolicy(t.Context(), nudge, rig.LabelPolicy(nudge, "elsewhere", "yes")))
		rig.Await(t, "the replica to read it", func() error { return rig.ExpectText(replica.Log(), `"policy":"`+nudge+`"`) })
	}
	load.ExpectNoFailure()

	grant()
	in.DeleteConfigMap("first")
	in.DeleteConfigMap("second")
	rig.Await(t, "the entry to go", func() error { return rig.Expect(len(in.Configs()[0].Entries) == 0, "it is there") })
	in.Clock.Hurry()
	rig.Await(t, "the policy to be forgotten", func() error {
		return rig.Expect(!strings.Contains(replica.Metrics(), `policy="label"`), "it still has metrics")
	})
}
