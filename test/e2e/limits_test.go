//go:build e2e

package e2e

import (
	"context"
	"crypto/tls"
	"fmt"
	"net"
	"os"
	"strings"
	"sync"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"graft.sh/graft/internal/rig"
)

// TestLimits gives Graft too much, at a size that once took it down and at three times that.
// The load is on another policy, which fails closed.
func TestLimits(t *testing.T) {
	s := at(t)
	namespace := s.namespace("limits")
	s.install()
	rig.Must(t, s.PutPolicy(t.Context(), "label", rig.LabelPolicy("label", namespace, "yes")))
	s.AwaitStatus()
	for _, c := range []struct {
		name string
		run  func(s site, namespace string, times int)
	}{
		{"brief policies", func(s site, namespace string, times int) { s.Churn(namespace, 40*times, 200*time.Millisecond) }},
		{"excessive files", excessiveFiles},
		{"many real policies", manyRealPolicies},
		{"large lookups", largeLookups},
		{"one more owner label", oneMoreOwnerLabel},
		{"idle connections", idleConnections},
	} {
		for _, times := range []int{1, 3} {
			t.Run(fmt.Sprintf("%s times %d", c.name, times), func(t *testing.T) {
				s := at(t)
				load, peak := s.load(namespace, "grafted"), s.watchMemory()
				c.run(s, namespace, times)
				s.AwaitStatus()
				load.ExpectPerfect()
				s.expectNoRestarts()
				t.Logf("a replica peaked at %.0f MiB", peak()/(1<<20))
			})
		}
	}
}

// watchMemory samples the resident memory of every replica, until the highest is asked for.
func (s site) watchMemory() (peak func() float64) {
	var highest float64
	sampler := rig.StartLoad(s.T, 200*time.Millisecond, func(ctx context.Context) error {
		pods, err := s.CoreV1().Pods(s.Home).List(ctx, metav1.ListOptions{})
		for i := 0; err == nil && i < len(pods.Items); i++ {
			if page, err := s.CoreV1().Pods(s.Home).ProxyGet("http", pods.Items[i].Name, "8080", "metrics", nil).DoRaw(ctx); err == nil {
				highest = max(highest, rig.Metric(s.T, string(page), "process_resident_memory_bytes"))
			}
		}
		return err
	})
	return func() float64 {
		sampler.Stop()
		return highest
	}
}

// store gets policy files past the check at apply, as if Graft had been down. For that the replicas
// must be kept from mending their entries for a moment.
func (s site) store(files []excess) {
	s.T.Helper()
	setVerb := func(verb string) {
		s.kubectl("patch", "clusterrole", "graft", "--type", "json", "-p", "[{op: replace, path: /rules/0/verbs/3, value: "+verb+"}]")
	}
	setVerb("none")
	defer setVerb("patch")
	for _, e := range files {
		rig.Await(s.T, "the check to be missed", func() error {
			s.kubectl("patch", "validatingwebhookconfiguration", "graft", "--type", "json", "-p",
				"[{op: add, path: /webhooks/0/objectSelector/matchExpressions, value: [{key: none, operator: Exists}]}]")
			return s.PutPolicy(s.T.Context(), e.name, e.text)
		})
	}
}

// An excess is a policy file that is too much, and a part of what Graft says of it.
type excess struct{ name, text, reason string }

func excesses(times int) []excess {
	return []excess{
		{"many", rig.ManyPolicies(600 * times), "leave room for a CA rotation"},
		{"aliases", rig.ManyAliases(5000 * times), "aliases expand too far"},
		{"merged", rig.ManyMergedKeys(40_000 * times), "split it"},
		{"lookups", rig.ManyLookups(1000 * times), "may have at most 500"},
		{"costly", rig.RealPolicies("costly", 100, 50+8*times), "32 MiB of memory"},
		{"noisy", rig.NoisyPolicy("noisy", 1_040_000), "the saved state"},
	}
}

func (s site) expectRefused(e excess) {
	s.T.Helper()
	rig.Must(s.T, rig.ExpectText(fmt.Sprint(s.PutPolicy(s.T.Context(), e.name, e.text)), e.reason))
}

// excessiveFiles are refused. Stored anyway, they break alone, and new replicas still start.
func excessiveFiles(s site, _ string, times int) {
	files := excesses(times)
	for _, e := range files {
		s.expectRefused(e)
	}
	for i := range 2 * (times - 1) {
		files = append(files, excess{fmt.Sprint("noisier-", i), rig.NoisyPolicy(fmt.Sprint("noisier-", i), 1_000_000), "larger than 4 MiB"})
	}
	s.store(files)
	s.restart()
	s.awaitDrained()
	rig.Await(s.T, "status to give the reasons", func() error {
		_, err := s.CLI("status")
		for _, e := range files {
			if missing := rig.ExpectText(fmt.Sprint(err), e.name+"/", "label: in force"); missing != nil {
				return missing
			}
		}
		return nil
	})
	for _, e := range files {
		s.DeleteConfigMap(e.name)
	}
}

func manyRealPolicies(s site, _ string, times int) {
	if times > 1 {
		s.expectRefused(excess{"real", rig.RealPolicies("real", 200*times, 8), "policies"})
		return
	}
	rig.Must(s.T, s.PutPolicy(s.T.Context(), "real", rig.RealPolicies("real", 150, 8)))
	s.AwaitStatus()
	rig.Try(s.CLI("rotate", "--ca")).Must(s.T)
	s.restart()
	s.DeleteConfigMap("real")
}

func largeLookups(s site, namespace string, times int) {
	const lookup = "${lookup('configmaps', request.namespace, 'site').?data.?region.orValue('none')}"
	heavy, grant := s.namespace(fmt.Sprint("limits-heavy-", times)), "graft-limits"
	s.kubectl("create", "clusterrole", grant, "--verb", "get,list,watch", "--resource", "configmaps")
	s.kubectl("create", "clusterrolebinding", grant, "--clusterrole", grant, "--serviceaccount", home+":graft")
	s.T.Cleanup(func() { s.kubectl("delete", "clusterrole,clusterrolebinding", grant) })
	s.MustApply(s.T, "{apiVersion: v1, kind: ConfigMap, metadata: {namespace: "+namespace+", name: site}, data: {region: north}}")
	text := strings.Replace(rig.LabelPolicy("lookup", namespace, lookup), "grafted", "region", 1) + "lookups: [configmaps]\n"
	rig.Must(s.T, s.PutPolicy(s.T.Context(), "lookup", text))
	s.AwaitStatus()

	for i := range 300 * times {
		rig.Must(s.T, s.Objects.Create(s.T.Context(), &corev1.ConfigMap{
			ObjectMeta: metav1.ObjectMeta{Namespace: heavy, Name: fmt.Sprint("large-", i)},
			Data:       map[string]string{"region": strings.Repeat("x", 1_000_000)}, // a cache keeps only what rules read
		}))
	}
	s.restart()
	s.awaitDrained()
	rig.Must(s.T, rig.ExpectText(rig.Try(s.CLI("status", "--wait")).Must(s.T), "configmaps do not fit in the 32 MiB for caches"))
	if pod := rig.Try(s.CoreV1().Pods(namespace).Create(s.T.Context(), rig.NewPod(), rig.DryRun)).Must(s.T); pod.Labels["region"] != "north" {
		s.T.Errorf("the lookup gave %q", pod.Labels["region"])
	}
	s.DeleteConfigMap("lookup")
	for i := range 300 * times {
		rig.Must(s.T, s.CoreV1().ConfigMaps(heavy).Delete(s.T.Context(), fmt.Sprint("large-", i), metav1.DeleteOptions{}))
	}
}

// oneMoreOwnerLabel has a policy read ever more of each owner, while the load's Pods are walked too.
func oneMoreOwnerLabel(s site, namespace string, times int) {
	for i := range 3 * times {
		rule := fmt.Sprintf(`- {name: owner, lineage: {labels: {team: "${owner.metadata.labels[?'team-%d-%d'].orValue('none')}"}}}`, times, i)
		rig.Must(s.T, s.PutPolicy(s.T.Context(), "owners", strings.Replace(rig.LabelPolicy("owners", namespace, "yes"), "grafted", "walked", 1)+rule))
		s.AwaitStatus()
	}
	s.DeleteConfigMap("owners")
}

func idleConnections(s site, _ string, times int) {
	if t, ok := s.T.(*testing.T); ok && os.Getenv("E2E_POD_NETWORK") == "" {
		t.Skip("this needs E2E_POD_NETWORK")
	}
	dialer := tls.Dialer{Config: &tls.Config{InsecureSkipVerify: true}} //nolint:gosec // nothing is sent
	for _, pod := range s.replicas() {
		var dialers sync.WaitGroup
		for range 4 {
			dialers.Go(func() {
				// Those that Graft has long closed are let go, for the sake of this process's own limits.
				held := make([]net.Conn, 2250)
				for i := range 2250 * times {
					conn, err := dialer.DialContext(s.T.Context(), "tcp", net.JoinHostPort(pod.Status.PodIP, "9443"))
					if err != nil {
						s.T.Errorf("connection %d: %v", i, err)
						return
					}
					if earlier := held[i%len(held)]; earlier != nil {
						_ = earlier.Close()
					}
					held[i%len(held)] = conn
				}
				s.T.Cleanup(func() {
					for _, conn := range held {
						_ = conn.Close()
					}
				})
			})
		}
		dialers.Wait()
	}
}
