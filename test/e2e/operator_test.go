//go:build e2e

package e2e

import (
	"context"
	"fmt"
	"strings"
	"testing"
	"time"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"graft.sh/graft/internal/control/state"
	"graft.sh/graft/internal/rig"
	"graft.sh/graft/internal/trust"
)

// These need the images widget:dev, of examples/operator, and widget-test:dev, of test/operator.

const (
	widgetSecret = "widget-webhook-service-tls"
	widgetHost   = "widget-webhook-service.widget-system.svc"
)

// An operator is examples/operator on the cluster.
type operator struct {
	site
	workloads string
}

func newOperator(t *testing.T) operator {
	s := site{&rig.Site{Cluster: cluster, T: t, Home: "widget-system"}}
	t.Cleanup(func() { s.kubectl("delete", "-k", "examples/operator/config", "--ignore-not-found") })
	return operator{s, s.Namespace(t, "widgets", nil)}
}

// deploy applies the example's manifests, with some text replaced.
func (o operator) deploy(replacements ...string) {
	o.MustApply(o.T, strings.NewReplacer(replacements...).Replace(rig.Kustomize(o.T, "examples/operator/config")))
}

// variant returns the replacements that run test/operator, with a Secret mounted at /certs if items says how.
func variant(args, items string) []string {
	replacements := []string{"widget:dev", "widget-test:dev", "- --leader-elect", "- " + strings.Join(strings.Fields("--leader-elect "+args), "\n        - ")}
	if items == "" {
		return replacements
	}
	return append(replacements,
		"        name: manager\n", "        name: manager\n        volumeMounts: [{name: certs, mountPath: /certs}]\n",
		"      serviceAccountName:", fmt.Sprintf("      volumes: [{name: certs, secret: {secretName: %s, items: %s}}]\n      serviceAccountName:", widgetSecret, items))
}

func (o operator) graft(args ...string) string {
	o.T.Helper()
	return rig.Try(o.Graft(o.T, append(args, "-n", o.Home)...)).Must(o.T)
}

func (o operator) finishRollout() {
	o.T.Helper()
	o.awaitRollout()
	o.awaitDrained()
	o.expectNoRestarts()
}

// load sends conversions with admissions, and calls to the aggregated API.
func (o operator) load() *rig.Load {
	create := func(ctx context.Context) error { return o.CreateWidget(ctx, o.workloads, "") }
	return rig.StartLoad(o.T, 25*time.Millisecond, create, create, o.CallWidgetStats)
}

// under runs a step under load, and holds it to no failure.
func (o operator) under(step string, run func()) {
	o.T.Helper()
	load := o.load()
	load.AwaitMore(20)
	run()
	o.T.Logf("%s:", step)
	load.ExpectPerfect()
}

func (o operator) ledger() *trust.Ledger {
	_, ledger, err := state.ReadLedger(o.T.Context(), o.CoreV1().ConfigMaps(o.Home), "widget-webhook-service-state-ca")
	rig.Must(o.T, err)
	return ledger
}

// changeCA waits until the replicas serve the CA that a change brings.
func (o operator) changeCA(change func()) {
	before := o.ledger()
	change()
	rig.Await(o.T, "a new CA to be served", func() error {
		cas := o.ledger().CAs
		newest := cas[len(cas)-1]
		return rig.Expect(before.Find(newest.Fingerprint) == nil && newest.Served, "none is")
	})
}

// startOn installs the operator as another tool would have it, with that tool's Secret.
func (o operator) startOn(secret map[string][]byte, replacements []string) {
	o.EnsureNamespace(o.T, o.Home, nil)
	rig.Must(o.T, o.Objects.Create(o.T.Context(), &corev1.Secret{ObjectMeta: metav1.ObjectMeta{Namespace: o.Home, Name: widgetSecret}, Data: secret}))
	o.deploy(replacements...)
	o.SetWidgetBundle(o.T, trust.StandardKeys(secret)[trust.CACertKey])
	o.awaitRollout()
	o.AwaitWidgets(o.T, o.workloads)
}

// onCertController returns the replacements for an operator that runs cert-controller, and grants what that needs.
func (o operator) onCertController(args string) []string {
	o.kubectl("create", "clusterrole", "widget-cert-controller", "--verb", "get,list,watch,update",
		"--resource", "mutatingwebhookconfigurations,validatingwebhookconfigurations,customresourcedefinitions,apiservices,secrets")
	o.kubectl("create", "clusterrolebinding", "widget-cert-controller", "--clusterrole", "widget-cert-controller", "--serviceaccount", o.Home+":widget-manager")
	o.T.Cleanup(func() { o.kubectl("delete", "clusterrole,clusterrolebinding", "widget-cert-controller") })
	return variant("-cert-dir=/certs -cert-controller "+args, "[]")
}

func TestOperatorFailsNothing(t *testing.T) {
	o := newOperator(t)
	o.kubectl("apply", "-k", "examples/operator/config")
	t.Log(o.graft("status", "--wait"))
	o.under("a first install", o.finishRollout)
	rig.Must(t, rig.ExpectText(o.graft("status"), "not checked: the conversion"))
	rig.Must(t, rig.ExpectText(rig.Try(o.Graft(t, "doctor")).Must(t), "Errors: 0. Warnings: 0."))
	o.under("a CA change", func() { o.changeCA(func() { o.graft("rotate", "--ca") }) })
	o.under("a deleted Secret", func() { o.changeCA(func() { o.kubectl("-n", o.Home, "delete", "secret", widgetSecret) }) })
	o.under("rolling restarts", func() {
		for range setting(t, "E2E_RESTARTS", 3) {
			o.restart()
		}
		o.finishRollout()
	})

	o.StoreWidgetsAs(t, "v1alpha1")
	for i := range 20 {
		rig.Must(t, o.CreateWidget(t.Context(), o.workloads, fmt.Sprint("old-", i)))
	}
	o.kubectl("-n", o.Home, "scale", "deployment/widget", "--replicas", "0")
	rig.Await(t, "every Pod to end", func() error { return rig.Expect(len(o.pods(o.Home, "")) == 0, "some are left") })
	o.StoreWidgetsAs(t, "v1")
	rig.Await(t, "the stored Widgets to need a conversion", func() error {
		_, err := rig.Run(t, "kubectl", "get", "widgets.v1.widgets.example", "-A", "--request-timeout", "2s")
		return rig.Expect(err != nil, "they can be read")
	})
	start := time.Now()
	o.kubectl("-n", o.Home, "scale", "deployment/widget", "--replicas", "2")
	o.awaitRollout()
	t.Logf("a cold start with Widgets in the old version: ready in %s", time.Since(start).Round(100*time.Millisecond))
	o.AwaitWidgets(t, o.workloads)
	rig.Must(t, o.CreateWidget(t.Context(), o.workloads, "new"))
	o.AwaitAlike(t, o.workloads, "new", 21)
	o.kubectl("-n", o.workloads, "delete", "widgets", "--all")

	// The steps in the docs for retiring a conversion.
	o.kubectl("patch", "crd", "widgets.widgets.example", "--type=merge", "-p", `{"spec": {"conversion": {"strategy": "None", "webhook": null}}}`)
	crd := rig.Parse(t, rig.Read(t, "examples/operator/config/crd.yaml"))[0]
	unstructured.RemoveNestedField(crd.Object, "spec", "conversion")
	o.kubectl("apply", "--server-side", "-f", rig.TempFile(t, "crd.json", string(rig.Try(crd.MarshalJSON()).Must(t))))
	rig.Must(t, rig.ExpectText(o.graft("status", "--wait"), "needs no caBundle"))
}

// The old Pods drain. With controller-runtime's own server, each of their stops may fail a request.
func TestOperatorMovesInAndOut(t *testing.T) {
	const certgenItems = "[{key: cert, path: tls.crt}, {key: key, path: tls.key}]"
	for tool, former := range map[string]func(o operator) (map[string][]byte, []string){
		"cert-controller": func(o operator) (map[string][]byte, []string) {
			return rig.CertControllerPair(o.T, "widget-ca", widgetHost), o.onCertController("")
		},
		"cert-manager": func(o operator) (map[string][]byte, []string) {
			return rig.CertManagerPair(o.T, widgetHost, time.Now().AddDate(0, 0, 90)), variant("-cert-dir=/certs", "[]")
		},
		"kube-webhook-certgen": func(o operator) (map[string][]byte, []string) {
			return rig.CertgenPair(o.T, widgetHost), variant("-cert-dir=/certs", certgenItems)
		},
	} {
		t.Run(tool, func(t *testing.T) {
			o := newOperator(t)
			secret, replacements := former(o)
			o.startOn(secret, replacements)
			o.under("moving in", func() {
				o.deploy()
				o.finishRollout()
				o.graft("status", "--wait")
			})
			o.under("moving out", func() {
				o.deploy(replacements...)
				o.finishRollout()
			})
		})
	}
}

func TestOperatorKeepsTrustingTheOldPodsOfAStuckRollout(t *testing.T) {
	o := newOperator(t)
	secret := rig.CertManagerPair(t, widgetHost, time.Now().AddDate(0, 0, 90))
	o.startOn(secret, variant("-cert-dir=/certs", "[]"))
	old := trust.ParseBundle(secret[trust.CACertKey])[0].Fingerprint
	moved := append(variant("-secret=own -settle=2s -grace=2s", ""), "- "+widgetSecret, "- own")
	o.under("a stuck rollout to another Secret", func() {
		o.deploy(append(moved, "  replicas: 2\n", "  replicas: 2\n  minReadySeconds: 300\n")...)
		releases := map[time.Time]bool{}
		rig.Await(t, "three grace periods to pass", func() error {
			if record := o.ledger().Find(old); record != nil && !record.ReleasedAt.IsZero() {
				releases[record.ReleasedAt] = true
			}
			return rig.Expect(len(releases) > 3, "the old CA was released %d times", len(releases))
		})
		o.deploy(moved...)
		o.finishRollout()
		rig.Await(t, "the old CA to go", func() error { return rig.Expect(o.ledger().Find(old) == nil, "it is there") })
	})
}

// This is the figure to compare with. It has no Graft in it.
func TestOperatorOnCertControllerAloneFailsRequestsAtACAChange(t *testing.T) {
	rig.Long(t)
	o := newOperator(t)
	o.startOn(rig.CertControllerPair(t, "widget-ca", widgetHost), o.onCertController("-stock-server"))
	load := o.load()
	load.AwaitMore(1500) // while a Pod is new, the kubelet refreshes its volumes more often
	o.kubectl("-n", o.Home, "patch", "secret", widgetSecret, "-p", `{"data":{"ca.key":""}}`)
	rig.Await(t, "a failure", func() error { return rig.Expect(load.Failed.Load() > 0, "there is none") })
	start, lastFailure, failed := time.Now(), time.Now(), int64(0)
	rig.Await(t, "ten seconds with no failure", func() error {
		if now := load.Failed.Load(); now != failed {
			failed, lastFailure = now, time.Now()
		}
		return rig.Expect(time.Since(lastFailure) > 10*time.Second, "%s", load)
	})
	load.Stop()
	t.Logf("%s, over %s", load, lastFailure.Sub(start).Round(time.Second))
}
