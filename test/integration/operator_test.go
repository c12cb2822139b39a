package integration

import (
	"cmp"
	"context"
	"crypto/x509"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	authorizationv1 "k8s.io/api/authorization/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"graft.sh/graft/internal/rig"
)

// An operator is examples/operator, in the place of an installation of Graft.
type operator struct {
	*rig.Install
	binary string
}

// installOperator starts an API server of its own, since an aggregated API that is down
// fails everyone's discovery.
func installOperator(t *testing.T) operator {
	binary := rig.Build(t, "./test/operator") // before the parallel tests, which a compiler would starve
	t.Parallel()
	in := rig.StartCluster(t, cluster.Binary).Install(t)
	in.DeleteConfigs()
	manifest := strings.NewReplacer(
		"widget-system", in.Home, "widget-webhook-service", "graft", "widget-manager", "graft", "port: 443", fmt.Sprint("port: ", in.Balancer.Port),
	).Replace(rig.Kustomize(t, "examples/operator/config"))
	objects := slices.DeleteFunc(rig.Parse(t, manifest), func(object *unstructured.Unstructured) bool {
		return !strings.Contains(object.GetAPIVersion(), ".k8s.io/") // the Service is the rig's
	})
	rig.Must(t, in.Apply(t.Context(), objects...))
	in.AwaitPermission(true, authorizationv1.ResourceAttributes{Verb: "list", Group: "widgets.example", Resource: "widgets"})
	return operator{in, binary}
}

func (o operator) start(flags ...string) *rig.Replica {
	return o.StartProgram(o.binary, func(r *rig.Replica) []string {
		return append([]string{
			"-kubeconfig", r.API.Kubeconfig, "-addr", r.Address(r.Port), "-probe-addr", r.Address(r.ProbePort), "-namespace", o.Home,
			"-service", "graft", "-settle", rig.Settle.String(), "-grace", rig.Grace.String(), "-drain-delay", "3s",
		}, flags...)
	})
}

func (o operator) up(flags ...string) *rig.Replica {
	replica := o.start(flags...)
	replica.AwaitReady()
	return replica
}

// certController mounts the Secret as it is now, and returns the flags of a replica that runs cert-controller on it.
func (o operator) certController() []string {
	dir := rig.TempDir(o.T)
	for key, text := range rig.Try(o.Secret()).Must(o.T).Data {
		rig.Must(o.T, os.WriteFile(filepath.Join(dir, key), text, 0o600))
	}
	return []string{"-cert-controller", "-cert-dir", dir}
}

func (o operator) load() *rig.Load {
	o.AwaitWidgets(o.T, o.Workloads)
	create := func(ctx context.Context) error { return o.CreateWidget(ctx, o.Workloads, "") }
	return rig.StartLoad(o.T, 100*time.Millisecond, o.Clock.Pace(create), o.Clock.Pace(o.CallWidgetStats))
}

func (o operator) graft(args ...string) string {
	o.T.Helper()
	return rig.Try(o.Graft(o.T, append(args, "-n", o.Home)...)).Must(o.T)
}

func (o operator) awaitOneCA() {
	o.T.Helper()
	rig.Await(o.T, "one CA in every target", func() error {
		pair, err := o.Pair()
		if err != nil {
			return err
		}
		return cmp.Or(o.AllServeTheSecret(), o.WidgetsTrustOnly(o.T, pair.CA))
	})
}

// withhold keeps the operator from reading a target, until grant is called.
func (o operator) withhold(resource, name string) (grant func()) {
	role := rig.Try(o.RbacV1().ClusterRoles().Get(o.T.Context(), "widget", metav1.GetOptions{})).Must(o.T)
	return withholdFrom(o.Install, role, &role.Rules, authorizationv1.ResourceAttributes{Verb: "get", Resource: resource, Name: name})
}

func TestAnOperatorMovesInFromCertControllerAndOutAgain(t *testing.T) {
	o := installOperator(t)
	o.ReplaceSecret(rig.CertControllerPair(t, "widget-ca", serviceName(o.Install)))
	roles := o.RbacV1().ClusterRoles()
	role := rig.Try(roles.Get(t.Context(), "widget", metav1.GetOptions{})).Must(t)
	// cert-controller watches and updates every object of the four kinds.
	role.Rules = append(role.Rules, rbacv1.PolicyRule{APIGroups: []string{"*"}, Resources: []string{"*"}, Verbs: []string{"get", "list", "watch", "update"}})
	rig.Try(roles.Update(t.Context(), role, metav1.UpdateOptions{})).Must(t)
	old := o.up(o.certController()...)
	ca, load := currentCA(o.Install), o.load()

	t.Log("with another Secret, the new replica says what to do")
	stuck := o.start("-secret", "elsewhere")
	rig.Await(t, "the advice", func() error {
		return rig.ExpectText(stuck.Log(), "If it is cert-controller in older Pods, use their Secret")
	})
	expectError(t, stuck.Ready(), "500")
	stuck.Stop()

	t.Log("with the same Secret, the CA is adopted")
	replica := o.up("-client-auth")
	old.Stop()
	o.awaitOneCA()
	pair := rig.Try(o.Pair()).Must(t)
	if pair.CA.Fingerprint != ca || !slices.Contains(pair.Certificate.Leaf.ExtKeyUsage, x509.ExtKeyUsageClientAuth) {
		t.Errorf("the CA is %.12s, was %.12s, and the leaf is for %v", pair.CA.Fingerprint, ca, pair.Certificate.Leaf.ExtKeyUsage)
	}
	rig.Must(t, rig.ExpectText(o.graft("status", "--wait"), `APIService "v1.stats.widgets.example" points to`, "not checked: the conversion"))

	t.Log("cert-controller takes back a CA that the Keeper made")
	o.graft("rotate", "--ca")
	ca = o.AwaitNewCA(ca).CA.Fingerprint
	o.awaitOneCA()
	o.up(o.certController()...)
	replica.Stop()
	load.ExpectPerfect()
	if now := currentCA(o.Install); now != ca {
		t.Errorf("the CA went from %.12s to %.12s", ca, now)
	}
}

func TestAnOperatorStartsColdAndGoesOnWithoutAForbiddenTarget(t *testing.T) {
	o := installOperator(t)
	o.StoreWidgetsAs(t, "v1alpha1")
	first := o.up()
	o.AwaitWidgets(t, o.Workloads)
	rig.Must(t, o.CreateWidget(t.Context(), o.Workloads, "old"))
	o.AwaitAlike(t, o.Workloads, "old", 1)
	first.Kill()

	t.Log("its cache needs conversion, which needs the certificate")
	o.StoreWidgetsAs(t, "v1")
	grant := o.withhold("apiservices", "v1.stats.widgets.example")
	replica := o.up()
	o.AwaitWidgets(t, o.Workloads)
	rig.Must(t, o.CreateWidget(t.Context(), o.Workloads, "new"))
	o.AwaitAlike(t, o.Workloads, "old", 2)
	rig.Must(t, rig.ExpectText(replica.Log(), "TargetBlocked", "v1.stats.widgets.example"))

	t.Log("the other targets get a new CA, and a revocation reaches all once they can be written")
	ca := currentCA(o.Install)
	o.SecretFaults()["deleted"]()
	o.AwaitNewCA(ca)
	rig.Await(t, "the switch", o.AllServeTheSecret)
	report, _ := o.Graft(t, "status", "-n", o.Home)
	rig.Must(t, rig.ExpectText(report, `the caBundle of APIService "v1.stats.widgets.example" lacks CA`))
	grant()
	o.graft("rotate", "--now")
	rig.Must(t, o.WidgetsTrustOnly(t, rig.Try(o.Pair()).Must(t).CA))

	t.Log("a wiped bundle is repaired in every kind")
	o.SetWidgetBundle(t, rig.NewCompanyCA(t).PEM)
	o.awaitOneCA()
	o.AwaitWidgets(t, o.Workloads)
}
