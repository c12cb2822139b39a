//go:build e2e

package e2e

import (
	"context"
	"fmt"
	"net"
	"os"
	"regexp"
	"strings"
	"testing"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"graft.sh/graft/internal/control/state"
	"graft.sh/graft/internal/control/target"
	"graft.sh/graft/internal/rig"
)

// onCertManager returns the example operator as its author would ship it for cert-manager, with controller-runtime's own server.
func onCertManager(t rig.T) string {
	manifest := strings.NewReplacer(variant("-cert-dir=/certs -stock-server", "[]")...).Replace(rig.Kustomize(t, "examples/operator/config"))
	holder := regexp.MustCompile(`kind: (\w+WebhookConfiguration|CustomResourceDefinition|APIService)\nmetadata:\n`)
	return holder.ReplaceAllString(manifest, "${0}  annotations: {cert-manager.io/inject-ca-from: widget-system/widget}\n") + fmt.Sprintf(`---
{apiVersion: cert-manager.io/v1, kind: Issuer, metadata: {name: widget, namespace: widget-system}, spec: {selfSigned: {}}}
---
{apiVersion: cert-manager.io/v1, kind: Certificate, metadata: {name: widget, namespace: widget-system},
  spec: {secretName: %s, dnsNames: [%s], issuerRef: {name: widget}}}
`, widgetSecret, widgetHost)
}

func (s site) adopt(manifest string) string {
	return rig.Try(rig.Run(s.T, s.Binary, "adopt", rig.TempFile(s.T, "operator.yaml", manifest))).Must(s.T)
}

// dialAfresh makes a handshake as an API server does that has no connection yet: with each Pod, under the bundle of each target.
// It goes around the Service. A call to one that kube-proxy has yet to take on spoils its source port for two minutes.
func (o operator) dialAfresh() func(context.Context) error {
	pods, targets, turn := o.replicas(), rig.WidgetTargets(), 0
	return func(ctx context.Context) error {
		turn++
		address := net.JoinHostPort(pods[turn/len(targets)%len(pods)].Status.PodIP, "9443")
		stored, err := target.Read(ctx, o.Cluster, targets[turn%len(targets)])
		if err != nil {
			return err
		}
		client := rig.NewClient(widgetHost, stored.Slots[0].ClientConfig.CABundle)
		defer client.CloseIdleConnections()
		_, err = rig.Post(ctx, client, "https://"+address+"/validate-widgets-example-v1-widget", rig.Review("a", "{}"))
		return err
	}
}

// TestOperatorIsAdopted hurries the kubelet, unless E2E_PATIENT is set. The Pods that never reload stand for one that is slow.
func TestOperatorIsAdopted(t *testing.T) {
	if os.Getenv("E2E_POD_NETWORK") == "" {
		t.Skip("this needs E2E_POD_NETWORK")
	}
	s, o := at(t), newOperator(t)
	s.install()
	s.kubectl("-n", s.Home, "patch", "deployment/graft", "--type=json", "-p",
		`[{"op": "add", "path": "/spec/template/spec/containers/0/args", "value": ["serve", "--ca-settle=3s", "--ca-grace=3s"]}]`)
	s.awaitRollout()
	s.AwaitStatus()
	manifest := s.adopt(onCertManager(t))
	file, start := rig.TempFile(t, "adopted.yaml", manifest), time.Now()
	t.Cleanup(func() { s.kubectl("delete", "-f", file, "--ignore-not-found") })
	s.kubectl("apply", "--server-side", "-f", file)
	o.AwaitWidgets(t, o.workloads)
	t.Logf("working %s after the apply", time.Since(start).Round(100*time.Millisecond))
	o.awaitRollout()

	under := func(step string, run func()) {
		fresh := rig.StartLoad(t, 50*time.Millisecond, o.dialAfresh())
		o.under(step, run)
		fresh.ExpectPerfect()
	}
	awaitServed := func() {
		rig.Await(t, "the Pods to serve the new leaf", func() error {
			if os.Getenv("E2E_PATIENT") == "" {
				o.kubectl("-n", o.Home, "annotate", "pods", "--all", "--overwrite", fmt.Sprint("nudge=", time.Now().Unix()/2))
			}
			_, err := s.CLI("status")
			return err
		})
	}
	rotate := func(flags ...string) {
		rig.Try(s.CLI(append([]string{"rotate", "--for", o.Home + "/widget-webhook-service"}, flags...)...)).Must(t)
	}
	const private = "graft-state-widget-system.widget-webhook-service"
	awaitCAs := func(count int) {
		rig.Await(t, "the bundle", func() error {
			_, ledger, err := state.ReadLedger(t.Context(), s.CoreV1().ConfigMaps(s.Home), private)
			rig.Must(t, err)
			return rig.Expect(len(ledger.CAs) == count, "it has %d CAs", len(ledger.CAs))
		})
	}
	under("a renewal", func() { rotate(); awaitServed() })
	under("a CA change", func() { rotate("--ca"); awaitServed(); awaitCAs(1) })
	under("a deleted Secret", func() { o.kubectl("-n", o.Home, "delete", "secret", widgetSecret); awaitServed() })
	under("a restart of Graft", func() { s.restart(); awaitServed() })

	// The kubelet never renews a file that is mounted by subPath.
	s.kubectl("apply", "--server-side", "-f", rig.TempFile(t, "frozen.yaml", strings.Replace(manifest, "{name: certs, mountPath: /certs}",
		"{name: certs, mountPath: /certs/tls.crt, subPath: tls.crt}, {name: certs, mountPath: /certs/tls.key, subPath: tls.key}", 1)))
	o.finishRollout()
	o.AwaitWidgets(t, o.workloads)
	under("a CA change, for Pods that never reload", func() {
		rotate("--ca")
		rig.Await(t, "status to name them", func() error {
			out, _ := s.CLI("status")
			return rig.ExpectText(out, "does not reload", "kubectl -n widget-system rollout restart deployment/widget")
		})
		rig.Await(t, "the metric", func() error {
			return rig.ExpectText(s.metrics(s.replicas()[0].Name), `graft_adopted_stuck_pods{declaration="graft-certificate-widget-system.widget-webhook-service"} 2`)
		})
		awaitCAs(2)
	})
	under("deleting the declaration", func() {
		s.kubectl("-n", s.Home, "delete", "configmap", "-l", "graft.sh/certificate")
		s.kubectl("-n", s.Home, "wait", "--for", "delete", "secret/"+private, "configmap/"+private)
	})
}

func TestLimitsOfFiftyAdoptedServices(t *testing.T) {
	s := at(t)
	s.install()
	s.awaitRollout()
	s.AwaitStatus()
	namespace := s.namespace("fifty")
	manifest := fmt.Sprintf("{apiVersion: cert-manager.io/v1, kind: Issuer, metadata: {name: self, namespace: %s}, spec: {selfSigned: {}}}\n", namespace)
	for i := range 50 {
		manifest += fmt.Sprintf(`---
{apiVersion: cert-manager.io/v1, kind: Certificate, metadata: {name: s%[1]d, namespace: %[2]s}, spec: {secretName: s%[1]d, dnsNames: [s%[1]d], issuerRef: {name: self}}}
`, i, namespace)
		for _, kind := range []string{"Mutating", "Validating"} {
			manifest += fmt.Sprintf(`---
{apiVersion: admissionregistration.k8s.io/v1, kind: %[3]sWebhookConfiguration, metadata: {name: s%[1]d, annotations: {cert-manager.io/inject-ca-from: %[2]s/s%[1]d}},
  webhooks: [{name: a.corp.example, admissionReviewVersions: [v1], sideEffects: None, clientConfig: {service: {namespace: %[2]s, name: s%[1]d}}}]}
`, i, namespace, kind)
		}
	}
	resident := func() float64 {
		return rig.Metric(t, s.metrics(s.replicas()[0].Name), "process_resident_memory_bytes") / (1 << 20)
	}
	before, file := resident(), rig.TempFile(t, "adopted.yaml", s.adopt(manifest))
	t.Cleanup(func() { s.kubectl("delete", "-f", file, "--ignore-not-found", "--wait=false") })
	s.kubectl("apply", "--server-side", "-f", file)
	s.AwaitStatus()
	versions := func() (all string) {
		for _, secret := range rig.Try(s.CoreV1().Secrets("").List(t.Context(), metav1.ListOptions{})).Must(t).Items {
			all += secret.ResourceVersion + " "
		}
		return all + s.kubectl("get", "configmaps,mutatingwebhookconfigurations,validatingwebhookconfigurations", "-A", "-o", "jsonpath={.items[*].metadata.resourceVersion}")
	}
	last, since := versions(), time.Now()
	rig.Await(t, "a minute with no write, in which each watch is renewed", func() error {
		if now := versions(); now != last {
			last, since = now, time.Now()
		}
		return rig.Expect(time.Since(since) > time.Minute, "the last was %s ago", time.Since(since))
	})
	after := resident()
	if t.Logf("a replica grew from %.1f to %.1f MiB", before, after); after-before > 20 {
		t.Error("that is more than 20 MiB")
	}
	s.expectNoRestarts()
}
