package integration

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"graft.sh/graft/internal/control/endpoints"
	"graft.sh/graft/internal/control/webhookconfig"
	"graft.sh/graft/internal/rig"
)

// askAt posts a made-up review to a replica.
func askAt(in *rig.Install, r *rig.Replica, path, namespace string) string {
	client := rig.NewClient(serviceName(in), in.Entries()[0].ClientConfig.CABundle)
	defer client.CloseIdleConnections()
	return fmt.Sprint(rig.Post(in.T.Context(), client, "https://"+r.Address(r.Port)+path, rig.Review(namespace, `{"metadata":{}}`)))
}

func TestOnlyTheAPIServerIsAnswered(t *testing.T) {
	in := install(t)
	replica := in.UpLabelling(1)[0]
	path := webhookconfig.Address(in.Entries()[0]).Path
	bare, key := webhookconfig.CutKey(path)
	rig.Must(t, rig.ExpectText(askAt(in, replica, path, in.Workloads), `"patch"`))
	strangers := []string{bare, "/mutate/label", "/mutate/label" + key, "/check-policy", "/probe", "/shared/mutate/fail/label", "/"}
	for _, path := range strangers {
		rig.Must(t, rig.ExpectText(askAt(in, replica, path, in.Workloads), "403", "only the API server"))
	}
	rig.Must(t, rig.ExpectText(askAt(in, replica, path, in.Home), "403", "no entry takes"))
	if got := sumOf(t, `graft_calls_refused_total{reason="key"}`, replica); got != float64(len(strangers)) {
		t.Errorf("%v were counted", got)
	}
}

func TestAKeyThatAnOutageShowedDies(t *testing.T) {
	in := install(t)
	in.UpLabelling(1)[0].Kill()
	shown := webhookconfig.Address(in.Entries()[0]).Path
	_, key := webhookconfig.CutKey(shown)
	rig.Await(t, "a failed call", func() error { return rig.ExpectText(fmt.Sprint(in.AdmitLabelled(t.Context())), key) })
	var err error
	rig.Await(t, "a failed dry run", func() error {
		_, err = in.CLI("status")
		return rig.ExpectText(fmt.Sprint(err), "/probe/key-***")
	})
	rig.Await(t, "the outage", func() error {
		return rig.Expect(len(rig.Try(endpoints.List(t.Context(), in, in.Home, "graft")).Must(t)) == 0, "an endpoint is left")
	})

	in.Clock.Skip(2 * time.Second) // a key that is a second old is taken to be from after the outage
	replica := in.Up(1)[0]
	if now := webhookconfig.Address(in.Entries()[0]).Path; now == shown {
		t.Error("a replica is ready, and the key is the same")
	}
	in.AwaitLabel()
	load := in.Load()
	rig.Await(t, "the key to die", func() error { return rig.ExpectText(askAt(in, replica, shown, in.Workloads), "403") })
	load.ExpectPerfect()
	secret := webhookconfig.ReadStamp(in.Configs()[0].Annotations).Keys.Secret
	if said := replica.Log() + in.Events() + err.Error() + replica.Metrics(); strings.Contains(said, key) || strings.Contains(said, secret) {
		t.Errorf("a key is in:\n%s", said)
	}
}

func TestKeysChangeWhenAReplicaIsLostAndNotWhenOneDrains(t *testing.T) {
	in := install(t)
	replicas := in.UpLabelling(3)
	in.AwaitConverged()
	before := webhookconfig.Address(in.Entries()[0]).Path
	replicas[0].Stop()
	in.AwaitConverged()
	rig.Must(t, rig.Expect(webhookconfig.Address(in.Entries()[0]).Path == before, "a drain changed the keys"))
	replicas[1].Kill()
	rig.Await(t, "the key to die", func() error { return rig.ExpectText(askAt(in, replicas[2], before, in.Workloads), "403") })
	in.AwaitLabel()
}
