//go:build e2e

package e2e

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	networkingv1 "k8s.io/api/networking/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"graft.sh/graft/internal/rig"
)

func ingress(namespace, name string, rules ...networkingv1.IngressRule) *networkingv1.Ingress {
	if rules == nil {
		rules = []networkingv1.IngressRule{{Host: name + "." + namespace + ".example"}}
	}
	return &networkingv1.Ingress{ObjectMeta: metav1.ObjectMeta{Namespace: namespace, Name: name}, Spec: networkingv1.IngressSpec{Rules: rules}}
}

// installEverything applies the ready-made policies that need nothing else, and every recipe.
func (s site) installEverything() {
	files := rig.Try(filepath.Glob(rig.Path(s.T, "examples/cookbook/*/policy.yaml"))).Must(s.T)
	for _, name := range []string{"baseline", "company-network", "default-requests", "lineage", "mirror", "restricted", "tenant-id", "tracing"} {
		files = append(files, rig.Path(s.T, "config/policies/"+name+"/policy.yaml"))
	}
	s.kubectl("-n", s.namespace("platform"), "create", "configmap", "site", "--from-literal", "site.yaml=region: north")
	args := []string{"rbac"}
	for _, file := range files {
		args = append(args, "-p", file)
	}
	grants := rig.TempFile(s.T, "grants.yaml", rig.Try(rig.Run(s.T, s.Binary, args...)).Must(s.T))
	s.T.Cleanup(func() { s.kubectl("delete", "-f", grants, "--ignore-not-found") })
	s.kubectl("apply", "-f", grants)
	for _, file := range files {
		rig.Must(s.T, s.PutPolicy(s.T.Context(), filepath.Base(filepath.Dir(file)), string(rig.Try(os.ReadFile(file)).Must(s.T))))
	}
}

// TestLimitsOfATenant has one tenant write what once took Graft down, and three times that. Another creates Pods and Ingresses.
func TestLimitsOfATenant(t *testing.T) {
	s := at(t)
	rude, polite := s.namespace("rude"), s.namespace("polite")
	for _, namespace := range []string{rude, polite} {
		s.kubectl("label", "namespace", namespace, "approved=true", "tenant=acme", "company-network=true", "tier=production")
		s.kubectl("-n", namespace, "create", "secret", "generic", "mirror-pull")
	}
	s.install()
	s.installEverything()
	rig.Must(t, s.PutPolicy(t.Context(), "label", rig.LabelPolicy("label", polite, "yes")))
	s.AwaitStatus()
	writePolitely := func(ctx context.Context) error {
		return errors.Join(s.Admit(ctx, polite, "grafted"), s.Objects.Create(ctx, ingress(polite, "web"), client.DryRunAll))
	}
	rig.Must(t, writePolitely(t.Context()))

	// The tenant's own writes may be refused.
	atOnce := func(count int, object func(i int) client.Object) {
		var writers sync.WaitGroup
		for i := range count {
			writers.Go(func() { _ = s.Objects.Create(t.Context(), object(i), client.DryRunAll) })
		}
		writers.Wait()
	}
	smallIngress := func(i int) client.Object { return ingress(rude, fmt.Sprint("small-", i)) }
	podWith := func(container func(*corev1.Container)) func(int) client.Object {
		return func(int) client.Object {
			pod := rig.NewPod()
			pod.Namespace = rude
			container(&pod.Spec.Containers[0])
			return pod
		}
	}
	for _, c := range []struct {
		name string
		run  func(s site, times int)
	}{
		{"large annotations", func(s site, times int) {
			for i := range 34 * times {
				large := ingress(rude, fmt.Sprint("large-", i))
				large.Annotations = map[string]string{"a": strings.Repeat("x", 250_000)}
				rig.Must(s.T, s.Objects.Create(t.Context(), large))
			}
			atOnce(100*times, smallIngress)
		}},
		{"many hosts", func(s site, times int) {
			for i := range 300 * times {
				rules := make([]networkingv1.IngressRule, 100)
				for j := range rules {
					rules[j].Host = fmt.Sprintf("%d.%d.rude.example", i, j)
				}
				rig.Must(s.T, s.Objects.Create(t.Context(), ingress(rude, fmt.Sprint("hosts-", i), rules...)))
			}
			atOnce(100*times, smallIngress)
		}},
		{"empty rules", func(s site, times int) {
			_ = s.Objects.Create(t.Context(), ingress(rude, "empty", make([]networkingv1.IngressRule, 60_000*times)...))
			atOnce(10, smallIngress)
		}},
		{"many args", func(_ site, times int) {
			atOnce(4, podWith(func(c *corev1.Container) { c.Args = strings.Fields(strings.Repeat("a ", 150_000*times)) }))
		}},
		{"unclosed references", func(_ site, times int) {
			atOnce(4, podWith(func(c *corev1.Container) {
				c.Env = []corev1.EnvVar{{Name: "A", Value: strings.Repeat("$(", 300_000*times)}}
			}))
		}},
	} {
		for _, times := range []int{1, 3} {
			t.Run(fmt.Sprintf("%s times %d", c.name, times), func(t *testing.T) {
				s := at(t)
				load := rig.StartLoad(t, 50*time.Millisecond, writePolitely)
				peak := s.watchMemory()
				load.AwaitMore(5)
				c.run(s, times)
				load.ExpectPerfect()
				s.expectNoRestarts()
				t.Logf("a replica peaked at %.0f MiB", peak()/(1<<20))
				rig.Must(t, s.Objects.DeleteAllOf(t.Context(), &networkingv1.Ingress{}, client.InNamespace(rude)))
			})
		}
	}
}
