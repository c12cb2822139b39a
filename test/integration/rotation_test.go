package integration

import (
	"fmt"
	"strings"
	"testing"
	"time"

	authorizationv1 "k8s.io/api/authorization/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"graft.sh/graft/internal/control/state"
	"graft.sh/graft/internal/rig"
	"graft.sh/graft/internal/trust"
)

// The clock jumps, and then waits until the replicas have done what that time asks of them.
func TestCertificatesExpireManyTimesWhileAWatchLags(t *testing.T) {
	rig.Long(t)
	const jump, overdue = 20 * time.Second, 105 * time.Second
	in, replicas, load := underLoad(t, "--cert-lifetime", "240s", "--ca-lifetime", "400s", "--ca-settle", "80s", "--ca-grace", "60s")
	replicas[1].API.Lag(time.Hour)
	in.Clock.Stop()
	caughtUp := func() error {
		pair, err := in.Pair()
		if err != nil || pair.NotAfter.Sub(in.Clock.Now()) < overdue {
			return fmt.Errorf("the Secret is not renewed: %w", err)
		}
		_, ledger, err := state.ReadLedger(t.Context(), in.CoreV1().ConfigMaps(in.Home), "graft-state-ca")
		if record := ledger.Find(pair.CA.Fingerprint); record == nil || record.TrustedAt.IsZero() {
			return fmt.Errorf("its CA is not trusted: %w", err)
		}
		for _, replica := range replicas {
			for _, certificate := range []string{"leaf", "ca"} {
				if left := sumOf(t, `graft_certificate_expiry_seconds{certificate="`+certificate+`"}`, replica); left <= jump.Seconds()+1 {
					return fmt.Errorf("the %s of %s expires in %.0f s", certificate, replica.Name, left)
				}
			}
		}
		return nil
	}
	leaves, cas := map[string]bool{}, map[string]bool{}
	for start := in.Clock.Now(); len(leaves) < 6 || len(cas) < 4; {
		if in.Clock.Since(start) > 50*time.Minute {
			t.Fatalf("%d leaves were served, and the bundle was down to one CA %d times", len(leaves), len(cas))
		}
		in.Clock.Skip(jump)
		rig.Await(t, "the replicas to catch up", caughtUp)
		load.AwaitMore(6)
		leaves[replicas[1].Leaf()] = true
		if in.OneCA() == nil {
			cas[currentCA(in)] = true
		}
	}
	load.ExpectPerfect()
	in.Balancer.ExpectSteadyReadiness()
}

func TestADamagedSecretIsRepaired(t *testing.T) {
	in, replicas, load := underLoad(t)
	for name, damage := range in.SecretFaults() {
		t.Log("the Secret is", name)
		old := currentCA(in)
		damage()
		in.AwaitNewCA(old)
		rig.Await(t, "the switch", in.AllServeTheSecret)
	}
	t.Log("the Secret has a corrupt key")
	ca, leaf := currentCA(in), replicas[0].Leaf()
	in.EditSecret(func(data map[string][]byte) { data[trust.KeyKey] = []byte("garbage") })
	expectUnharmed(in, load)
	if currentCA(in) != ca || replicas[0].Leaf() == leaf {
		t.Error("a corrupt key should cost the leaf and not the CA")
	}
	if got := sumOf(t, `graft_certificate_rotations_total{certificate="ca"}`, replicas[0]); got != 4 {
		t.Errorf("counted %v CA rotations, want 4", got)
	}
	awaitEvent(in, "CARotated", "CertificateRotated", "SecretRepaired")
}

func TestFaultsFasterThanTheSettleTimeLeaveTheBundleBounded(t *testing.T) {
	rig.Long(t)
	in, _, load := underLoad(t, "--ca-grace", "1h")
	for range 16 {
		old := currentCA(in)
		in.ReplaceSecret(rig.OwnPair(t, serviceName(in), time.Now().Add(-time.Hour), time.Now().Add(-time.Hour), time.Now().Add(9000*time.Hour)))
		ca := in.AwaitNewCA(old).CA.PEM
		rig.Await(t, "the CA in the bundle", func() error { return rig.ExpectText(string(in.Entries()[0].ClientConfig.CABundle), ca) })
	}
	rig.Await(t, "the bundle to shrink, long before the grace period ends", func() error {
		count := len(trust.ParseBundle(in.Entries()[0].ClientConfig.CABundle))
		return rig.Expect(count <= 6, "it has %d CAs", count)
	})
	rig.Await(t, "the switch to the last CA", in.AllServeTheSecret)
	load.ExpectPerfect()
}

func TestASecretRestoredFromABackupIsAdopted(t *testing.T) {
	in, _, load := underLoad(t)
	backup, backupCA := rig.Try(in.Secret()).Must(t).Data, currentCA(in)
	rig.Try(in.CLI("rotate", "--ca")).Must(t)
	in.AwaitConverged()
	in.ReplaceSecret(backup)
	expectUnharmed(in, load)
	if currentCA(in) != backupCA {
		t.Error("the backup's CA was replaced")
	}
}

func TestLosingTheSecretAndTheStateTogetherFailsNothing(t *testing.T) {
	in, _, load := underLoad(t)
	old := currentCA(in)
	in.DeleteConfigMap("graft-state-ca")
	in.DeleteConfigMap("graft-state-policies")
	in.SecretFaults()["deleted"]()
	in.AwaitNewCA(old)
	expectUnharmed(in, load)
	in.AwaitStatus()
}

func TestNewReplicasWaitForANewCAWhileOldOnesServe(t *testing.T) {
	in, replicas, load := underLoad(t)
	old := currentCA(in)
	in.Clock.Stop()
	in.SecretFaults()["emptied"]()
	extra := in.Start()
	extra.AwaitUnready("certificate:", "its CA is new")
	in.AwaitNewCA(old)
	in.SecretFaults()["deleted"]()
	in.Clock.Resume()
	in.Roll(replicas)
	expectUnharmed(in, load)
}

func TestAColdStartDoesNotWaitForANewCA(t *testing.T) {
	in := install(t, "--ca-settle", "1h")
	in.UpLabelling(1)[0].Stop()
	in.SecretFaults()["deleted"]()
	in.Up(1)
	in.AwaitLabel()
}

func TestFiveReplicasStartingTogetherMakeOneCA(t *testing.T) {
	in := install(t, "--ca-grace", "1h")
	replicas := in.UpLabelling(5)
	rig.Must(t, in.OneCA())
	expectUnharmed(in, in.Load())
	for _, replica := range replicas {
		if log := replica.Log(); strings.Contains(log, `"ERROR"`) || strings.Count(log, "\n") > 10 {
			t.Errorf("a healthy replica should be quiet:\n%s", log)
		}
	}
}

func TestAPairThatIsOutOfDateAtStartIsReissued(t *testing.T) {
	t.Parallel()
	now, year := time.Now(), 365*24*time.Hour
	for name, dates := range map[string][3]time.Time{
		"expired":             {now.Add(-2 * year), now.Add(-2 * year), now.Add(-time.Hour)},
		"leaf from tomorrow":  {now.Add(-year), now.Add(10 * time.Hour), now.Add(5 * year)},
		"both from next week": {now.Add(168 * time.Hour), now.Add(168 * time.Hour), now.Add(5 * year)},
	} {
		t.Run(name, func(t *testing.T) {
			in := install(t)
			in.ReplaceSecret(rig.OwnPair(t, serviceName(in), dates[0], dates[1], dates[2]))
			replica := in.UpLabelling(1)[0]
			if pair := rig.Try(in.Pair()).Must(t); replica.Leaf() != pair.Fingerprint {
				t.Error("the replica does not serve the reissued leaf")
			}
			expectUnharmed(in, in.Load())
		})
	}
}

func TestAnExpiredCertificateMakesAReplicaUnreadyUntilItIsReissued(t *testing.T) {
	in := install(t, "--cert-lifetime", "10m", "--ca-lifetime", "10m")
	replica := in.UpLabelling(1)[0]
	replica.API.Cut()
	in.Clock.Skip(15 * time.Minute)
	replica.AwaitUnready("the served certificate is valid only from")
	replica.API.Restore()
	rig.Await(t, "readiness", replica.Ready)
	in.AwaitLabel()
}

func TestARenewalThatMayNotBeWrittenIsLoggedAndAGrantHeals(t *testing.T) {
	in := install(t)
	yesterday := time.Now().Add(-24 * time.Hour)
	in.ReplaceSecret(rig.OwnPair(t, serviceName(in), yesterday, yesterday, time.Now().Add(24*time.Hour))) // due for renewal
	role := rig.Try(in.RbacV1().Roles(in.Home).Get(t.Context(), "graft", metav1.GetOptions{})).Must(t)
	grant := withholdFrom(in, role, &role.Rules, authorizationv1.ResourceAttributes{Verb: "update", Resource: "secrets", Namespace: in.Home, Name: "graft-tls"})
	replica := in.UpLabelling(1)[0]
	rig.Await(t, "a complaint", func() error {
		return rig.ExpectText(replica.Log(), "writing Secret", "cannot update resource")
	})
	stuck := replica.Leaf()
	grant()
	rig.Await(t, "a new leaf", func() error { return rig.Expect(replica.Leaf() != stuck, "it serves the old one") })
	in.AwaitLabel()
}

func TestRotateReplacesTheLeafAndKeepsTheCA(t *testing.T) {
	in, replicas, load := underLoad(t)
	ca, leaf := currentCA(in), replicas[0].Leaf()
	rig.Must(t, rig.ExpectText(rig.Try(in.CLI("rotate")).Must(t), "Issued certificate", trust.Short(ca)))
	expectUnharmed(in, load)
	if currentCA(in) != ca || replicas[0].Leaf() == leaf {
		t.Error("expected a new leaf under the same CA")
	}
}

func TestARevokedCAIsDroppedAtOnceAndNeverReturns(t *testing.T) {
	in := install(t, "--ca-settle", "1h", "--ca-grace", "1h")
	in.UpLabelling(2)
	leaked, leakedPair, load := rig.Try(in.Secret()).Must(t).Data, rig.Try(in.Pair()).Must(t), in.APILoad()
	backup := &corev1.ConfigMap{}
	rig.Must(t, in.Objects.Get(t.Context(), client.ObjectKey{Namespace: in.Home, Name: "graft-state-ca"}, backup))
	rig.Try(in.CLI("rotate", "--now")).Must(t)
	in.AwaitConverged()
	load.Stop()
	t.Log("through rotate --now:", load)

	t.Log("a backup brings back the state and the Secret")
	backup.ResourceVersion = ""
	rig.Must(t, in.Objects.Update(t.Context(), backup))
	in.ReplaceSecret(leaked)
	in.AwaitNewCA(leakedPair.CA.Fingerprint)
	awaitEvent(in, "its CA was revoked")
	if strings.Contains(string(in.Entries()[0].ClientConfig.CABundle), leakedPair.CA.PEM) {
		t.Error("the revoked CA is trusted again")
	}
	in.AwaitLabel()
}
