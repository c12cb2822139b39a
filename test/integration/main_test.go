// Package integration tests the real binary against a real API server.
package integration

import (
	"os"
	"slices"
	"testing"

	authorizationv1 "k8s.io/api/authorization/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"graft.sh/graft/internal/rig"
)

// cluster is shared. Each test has an installation and namespaces of its own.
var cluster *rig.Cluster

func TestMain(m *testing.M) {
	code := 0
	failed := rig.Main(func(t rig.T) {
		cluster = rig.StartCluster(t, rig.Build(t, "./cmd/graft"), "feature-gates=ImageVolume=true")
		code = m.Run()
	})
	os.Exit(max(code, failed))
}

func install(t *testing.T, flags ...string) *rig.Install {
	t.Parallel()
	return cluster.Install(t, flags...)
}

// underLoad starts two replicas with a policy that fails closed, and a load on them.
func underLoad(t *testing.T, flags ...string) (*rig.Install, []*rig.Replica, *rig.Load) {
	in := install(t, flags...)
	replicas := in.UpLabelling(2)
	load := in.Load()
	load.AwaitMore(20)
	return in, replicas, load
}

// expectUnharmed holds a test to the promise.
func expectUnharmed(in *rig.Install, load *rig.Load) {
	in.T.Helper()
	in.AwaitConverged()
	load.ExpectPerfect()
	in.Balancer.ExpectSteadyReadiness()
}

func currentCA(in *rig.Install) string { return rig.Try(in.Pair()).Must(in.T).CA.Fingerprint }

func serviceName(in *rig.Install) string { return "graft." + in.Home + ".svc" }

// withhold takes a verb on a resource out of the replicas' ClusterRole, and
// returns the function that grants it again.
func withhold(in *rig.Install, verb, resource string) (grant func()) {
	t, roles := in.T, in.RbacV1().ClusterRoles()
	role := rig.Try(roles.Get(t.Context(), in.Configurations, metav1.GetOptions{})).Must(t)
	whole := role.DeepCopy().Rules
	rule := &role.Rules[slices.IndexFunc(role.Rules, func(r rbacv1.PolicyRule) bool { return slices.Contains(r.Resources, resource) })]
	rule.Verbs = slices.DeleteFunc(rule.Verbs, func(v string) bool { return v == verb })
	role = rig.Try(roles.Update(t.Context(), role, metav1.UpdateOptions{})).Must(t)
	in.AwaitPermission(false, authorizationv1.ResourceAttributes{Verb: verb, Group: rule.APIGroups[0], Resource: resource, Name: in.Configurations})
	return func() {
		role.Rules = whole
		rig.Try(roles.Update(t.Context(), role, metav1.UpdateOptions{})).Must(t)
	}
}

// sumOf adds up one series over some replicas.
func sumOf(series string, replicas ...*rig.Replica) (sum float64) {
	for _, replica := range replicas {
		sum += rig.Metric(replica.Metrics(), series)
	}
	return sum
}

func awaitEvent(in *rig.Install, parts ...string) {
	in.T.Helper()
	rig.Await(in.T, "an Event", func() error { return rig.ExpectText(in.Events(), parts...) })
}

// expectError fails the test unless err holds every part.
func expectError(t rig.T, err error, parts ...string) {
	t.Helper()
	if err == nil {
		t.Fatalf("expected an error with %q", parts)
	}
	rig.Must(t, rig.ExpectText(err.Error(), parts...))
}
