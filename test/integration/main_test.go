// Package integration tests the real binary against a real API server.
package integration

import (
	"os"
	"slices"
	"strings"
	"testing"

	authorizationv1 "k8s.io/api/authorization/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"graft.sh/graft/internal/rig"
)

// cluster is shared. Each test has an installation and namespaces of its own.
var cluster *rig.Cluster

func TestMain(m *testing.M) {
	os.Exit(rig.RunTests(m, func(t rig.T) {
		cluster = rig.StartCluster(t, rig.Build(t, "./cmd/graft", "testclock"), "feature-gates=ImageVolume=true")
	}))
}

func install(t *testing.T, flags ...string) *rig.Install {
	if !strings.HasSuffix(t.Name(), "InRealTime") {
		t.Parallel()
		return cluster.Install(t, flags...)
	}
	in := cluster.Install(t, flags...) // it has the machine to itself
	in.Clock.UseRealTime()
	return in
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
	role := rig.Try(in.RbacV1().ClusterRoles().Get(in.T.Context(), in.Configurations, metav1.GetOptions{})).Must(in.T)
	return withholdFrom(in, role, &role.Rules, authorizationv1.ResourceAttributes{Verb: verb, Resource: resource, Name: in.Configurations})
}

// withholdFrom is withhold for any role. Rules points into it.
func withholdFrom(in *rig.Install, role client.Object, rules *[]rbacv1.PolicyRule, what authorizationv1.ResourceAttributes) (grant func()) {
	var whole []rbacv1.PolicyRule
	for i, r := range *rules {
		whole = append(whole, *r.DeepCopy())
		if slices.Contains(r.Resources, what.Resource) && slices.Contains(r.Verbs, what.Verb) {
			// A rule must keep some verb, and this one means nothing.
			(*rules)[i].Verbs = append(slices.DeleteFunc(slices.Clone(r.Verbs), func(v string) bool { return v == what.Verb }), "none")
			what.Group = r.APIGroups[0]
		}
	}
	rig.Must(in.T, in.Objects.Update(in.T.Context(), role))
	in.AwaitPermission(false, what)
	return func() {
		*rules = whole
		rig.Must(in.T, in.Objects.Update(in.T.Context(), role))
	}
}

// sumOf adds up one series over some replicas.
func sumOf(t rig.T, series string, replicas ...*rig.Replica) (sum float64) {
	for _, replica := range replicas {
		sum += rig.Metric(t, replica.Metrics(), series)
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
