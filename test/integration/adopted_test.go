package integration

import (
	"bytes"
	"cmp"
	"fmt"
	"os/exec"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"graft.sh/graft/internal/control/state"
	"graft.sh/graft/internal/control/target"
	"graft.sh/graft/internal/rig"
	"graft.sh/graft/internal/trust"
)

// An adoptee is an operator with no Pods.
type adoptee struct {
	*rig.Install
	namespace string
}

func (a adoptee) manifest() string {
	return strings.ReplaceAll(`{apiVersion: cert-manager.io/v1, kind: Issuer, metadata: {name: self, namespace: NS}, spec: {selfSigned: {}}}
---
{apiVersion: cert-manager.io/v1, kind: Certificate, metadata: {name: web, namespace: NS}, spec: {secretName: web-tls, dnsNames: [web.NS.svc], issuerRef: {name: self}}}
---
{apiVersion: admissionregistration.k8s.io/v1, kind: ValidatingWebhookConfiguration, metadata: {name: NS, annotations: {cert-manager.io/inject-ca-from: NS/web}},
  webhooks: [{name: a.corp.example, admissionReviewVersions: [v1], sideEffects: None, clientConfig: {service: {namespace: NS, name: web}}}]}`, "NS", a.namespace)
}

func (a adoptee) adopted() string {
	return rig.Try(rig.Run(a.T, a.Binary, "adopt", "--graft-namespace", a.Home, rig.TempFile(a.T, "operator.yaml", a.manifest()))).Must(a.T)
}

func (a adoptee) secret() (*corev1.Secret, error) {
	return a.CoreV1().Secrets(a.namespace).Get(a.T.Context(), "web-tls", metav1.GetOptions{})
}

func (a adoptee) bundle() []byte {
	stored := rig.Try(target.Read(a.T.Context(), a.Cluster, target.Ref{Kind: target.Validating, Name: a.namespace})).Must(a.T)
	return stored.Slots[0].ClientConfig.CABundle
}

// await waits for a published leaf that passes a test, and is trusted by a bundle that the Secret has too.
func (a adoptee) await(what string, passes func(*trust.Pair) bool) (pair *trust.Pair) {
	a.T.Helper()
	rig.Await(a.T, what, func() error {
		secret, err := a.secret()
		if err != nil {
			return err
		}
		if pair, err = trust.ParsePair(secret.Data, time.Now()); err != nil {
			a.T.Fatalf("the Pods were given what they cannot serve: %v", err)
		}
		return rig.Expect(passes(pair) && bytes.Equal(secret.Data[trust.CACertKey], a.bundle()), "the leaf is %s", pair.Fingerprint)
	})
	return pair
}

func TestAnAdoptedServiceIsKeptLikeGraftsOwn(t *testing.T) {
	in := install(t)
	replicas := in.UpLabelling(2)
	a, forbidden := adoptee{in, in.Workloads}, adoptee{in, in.Namespace(t, "forbidden", nil)}
	declaration := forbidden.adopted()
	broken := in.MustApply(t, declaration[strings.LastIndex(declaration, "---"):])[0] // without its roles
	in.MustApply(t, a.adopted())
	first := a.await("a first leaf", func(*trust.Pair) bool { return true })
	secret := rig.Try(a.secret()).Must(t)
	if secret.Type != corev1.SecretTypeTLS || len(secret.Data) != 3 || !bytes.Contains(secret.Data[trust.KeyKey], []byte("RSA PRIVATE KEY")) {
		t.Errorf("the Secret is of type %s, with %d keys", secret.Type, len(secret.Data))
	}
	rig.Await(t, "status to name only the one that is forbidden", func() error {
		out, _ := in.CLI("status")
		return rig.ExpectText(out, "ok    replicas", "FAIL  adopted", forbidden.namespace+"/web: reading Secret", a.namespace+"/web: 0 of 0 Pods serve leaf")
	})
	rig.Await(t, "the metric", func() error {
		return rig.ExpectText(replicas[0].Metrics(), fmt.Sprintf(`graft_adopted_failing{declaration=%q} 1`, broken.GetName()))
	})
	rig.Must(t, in.Objects.Delete(t.Context(), broken))

	rotate := func(flags ...string) {
		rig.Try(in.CLI(append([]string{"rotate", "--for", a.namespace + "/web"}, flags...)...)).Must(t)
	}
	_, err := in.CLI("rotate", "--for", "", "--now")
	expectError(t, err, `no Service "" is adopted`)
	rotate()
	renewed := a.await("a renewal", func(p *trust.Pair) bool { return p.Fingerprint != first.Fingerprint && p.CA == first.CA })
	rig.Must(t, in.Objects.Delete(t.Context(), secret))
	a.await("the deleted Secret", func(p *trust.Pair) bool { return p.Fingerprint == renewed.Fingerprint })

	in.Clock.Stop()
	rotate("--ca")
	a.await("the new CA to settle first", func(p *trust.Pair) bool { return p.CA == first.CA && len(trust.ParseBundle(a.bundle())) == 2 })
	in.Clock.Resume()
	second := a.await("the new CA", func(p *trust.Pair) bool { return p.CA != first.CA })

	t.Log("no Pod can be asked, so the old CA outlasts its grace period")
	releases := map[time.Time]bool{}
	rig.Await(t, "a second grace period", func() error {
		_, ledger, err := state.ReadLedger(t.Context(), in.CoreV1().ConfigMaps(in.Home), "graft-state-"+a.namespace+".web")
		if record := ledger.Find(first.CA.Fingerprint); record == nil {
			t.Fatal("the old CA has left")
		} else if !record.ReleasedAt.IsZero() {
			releases[record.ReleasedAt] = true
		}
		return cmp.Or(err, rig.Expect(len(releases) > 1, "it has had %d", len(releases)))
	})
	rotate("--now")
	a.await("the revocation", func(p *trust.Pair) bool { return p.CA != second.CA && len(trust.ParseBundle(a.bundle())) == 1 })
	in.AwaitStatus()
	in.Balancer.ExpectSteadyReadiness()
}

func TestGraftFollowsACertManagerThatStillWritesTheSecret(t *testing.T) {
	in := install(t)
	in.Up(2)
	a := adoptee{in, in.Workloads}
	issue := func() *trust.Pair {
		data := rig.CertManagerPair(t, "web."+a.namespace+".svc", time.Now().AddDate(0, 0, 90))
		rig.Await(t, "cert-manager's write", func() error {
			secret, err := a.secret()
			if secret.Data = data; err != nil {
				return in.Objects.Create(t.Context(), &corev1.Secret{ObjectMeta: metav1.ObjectMeta{Namespace: a.namespace, Name: "web-tls"}, Data: data})
			}
			return in.Objects.Update(t.Context(), secret)
		})
		return rig.Try(trust.ParsePair(data, time.Now())).Must(t)
	}
	theirs := issue()
	in.MustApply(t, a.adopted())
	isTheirs := func(p *trust.Pair) bool { return p.Fingerprint == theirs.Fingerprint }
	a.await("the leaf that is there", isTheirs)
	in.AwaitStatus()

	earlier := theirs
	theirs = issue()
	a.await("its renewal", func(p *trust.Pair) bool { return isTheirs(p) && bytes.Contains(a.bundle(), []byte(earlier.CA.PEM)) })
	awaitEvent(in, "OtherIssuer")
	rig.Try(in.CLI("rotate", "--for", a.namespace+"/web")).Must(t)
	a.await("a leaf of Graft's", func(p *trust.Pair) bool { return !isTheirs(p) })

	t.Log("the way back")
	theirs = issue()
	a.await("cert-manager's leaf again", isTheirs)
}

func TestAdoptingFromAClusterLeavesNothingThatBlocksTheWayBack(t *testing.T) {
	in := install(t)
	a := adoptee{in, in.Workloads}
	in.MustApply(t, strings.Join([]string{
		crd("certificates", "Certificate", "cert-manager.io", "Namespaced"), crd("issuers", "Issuer", "cert-manager.io", "Namespaced"),
		crd("clusterissuers", "ClusterIssuer", "cert-manager.io", "Cluster"),
		strings.Replace(a.manifest(), "spec: {secretName", "status: {revision: 2}, spec: {secretName", 1),
	}, "\n---\n"))
	var advice bytes.Buffer
	command := exec.CommandContext(t.Context(), in.Binary, "adopt", "--from-cluster", a.namespace, "--graft-namespace", in.Home, "--kubeconfig", in.Kubeconfig)
	command.Stderr = &advice
	if added := string(rig.Try(command.Output()).Must(t)); !strings.HasSuffix(a.adopted(), added) || !strings.Contains(added, "ServingCertificate") {
		t.Errorf("it should add what the filter does, and nothing else:\n%s", added)
	}
	rig.Must(t, rig.ExpectText(advice.String(), "annotate validatingwebhookconfiguration "+a.namespace+" cert-manager.io/inject-ca-from-",
		"delete certificate.cert-manager.io web --cascade=orphan", "delete certificaterequests.cert-manager.io --ignore-not-found web-1 web-2\n"))
}
