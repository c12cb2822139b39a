package integration

import (
	"bytes"
	"cmp"
	"encoding/base64"
	"encoding/json"
	"fmt"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	rbacv1 "k8s.io/api/rbac/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	auditv1 "k8s.io/apiserver/pkg/apis/audit/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"graft.sh/graft/internal/control/webhookconfig"
	"graft.sh/graft/internal/rig"
)

const grantingPolicy = `{apiVersion: graft.sh/v1, kind: Policy, name: c, match: [{resources: [pods]}], copies: [secrets/login],
  lookups: [secrets, {resource: configmaps, namespace: default}]}`

// revokeGrants takes the documented step, and fails the test if any role or binding is left that is for the namespace.
func revokeGrants(t *testing.T, c *rig.Cluster, home string) {
	t.Helper()
	const step = "kubectl delete clusterroles,clusterrolebindings,roles,rolebindings -A -l graft.sh/granted-to=graft-system\n"
	rig.Must(t, rig.ExpectText(rig.Read(t, "docs/install.md"), step))
	revoked := 0
	for _, kind := range []string{"ClusterRole", "ClusterRoleBinding", "Role", "RoleBinding"} {
		list := &metav1.PartialObjectMetadataList{TypeMeta: metav1.TypeMeta{APIVersion: rbacv1.SchemeGroupVersion.String(), Kind: kind + "List"}}
		rig.Must(t, c.Objects.List(t.Context(), list))
		for _, object := range list.Items {
			if object.Labels["graft.sh/granted-to"] == home {
				rig.Must(t, c.Objects.Delete(t.Context(), &object))
				revoked++
			} else if object.Namespace == home || strings.Contains(object.Name, home) {
				t.Errorf("%s %s is left", kind, object.Name)
			}
		}
	}
	bindings := fmt.Sprint(rig.Try(c.RbacV1().ClusterRoleBindings().List(t.Context(), metav1.ListOptions{})).Must(t),
		rig.Try(c.RbacV1().RoleBindings("").List(t.Context(), metav1.ListOptions{})).Must(t))
	if revoked == 0 || strings.Contains(bindings, "Namespace:"+home+",") {
		t.Errorf("after %d objects were deleted, a binding still names an account in %s", revoked, home)
	}
}

func TestUninstallingKeepsTheUsersObjectsAndLeavesNoGrant(t *testing.T) {
	b := newBench(t, install(t))
	b.UpLabelling(1)
	b.grant(grantingPolicy)
	rig.Must(t, b.Apply(t.Context(), slices.DeleteFunc(b.Manifests("config/policies/mirror"), isConfigMap)...))
	secret := b.MustApply(t, "{apiVersion: v1, kind: Secret, metadata: {name: login, namespace: "+b.Home+"}}")[0]
	load := b.APILoad()
	load.AwaitMore(5)

	objects := b.Manifests("config/uninstall")
	for i, object := range objects {
		if (i < 2) != strings.HasSuffix(object.GetKind(), "WebhookConfiguration") {
			t.Errorf("object %d is a %s", i, object.GetKind())
		}
		rig.Must(t, b.Objects.Delete(t.Context(), object))
	}
	load.AwaitMore(5)
	load.ExpectNoFailure()
	revokeGrants(t, b.Cluster, b.Home)

	if all := b.Manifests("config/default"); len(objects) != len(all)-1 {
		t.Errorf("it deletes %d objects of %d", len(objects), len(all))
	}
	if rig.Try(b.CoreV1().Namespaces().Get(t.Context(), b.Home, metav1.GetOptions{})).Must(t).DeletionTimestamp != nil {
		t.Error("the namespace is being deleted")
	}
	rig.Must(t, b.Objects.Get(t.Context(), client.ObjectKeyFromObject(secret), secret))
	rig.Try(b.CoreV1().ConfigMaps(b.Home).Get(t.Context(), "label", metav1.GetOptions{})).Must(t)
}

func isConfigMap(object *unstructured.Unstructured) bool { return object.GetKind() == "ConfigMap" }

func TestAnOverlaysGrantsAreLabelledWithItsNamespace(t *testing.T) {
	seen := 0
	for _, object := range rig.Parse(t, rig.Kustomize(t, "test/integration/testdata/elsewhere")) {
		if to, isGrant := object.GetLabels()["graft.sh/granted-to"]; isGrant != strings.Contains(object.GetName(), "-policy-") || (isGrant && to != "elsewhere") {
			t.Errorf("%s %s is granted to %q", object.GetKind(), object.GetName(), to)
		} else if isGrant {
			seen++
		}
	}
	if seen == 0 {
		t.Error("found no grant")
	}
}

// HELM lists the programs to try, like PATH. HELM_FROM names the chart of an earlier release, to upgrade from.
func TestHelmDeletesTheWebhookConfigurationsFirst(t *testing.T) {
	programs := filepath.SplitList(cmp.Or(os.Getenv("HELM"), "helm"))
	if _, err := exec.LookPath(programs[0]); err != nil && os.Getenv("HELM") == "" {
		t.Skip("this needs Helm")
	}
	rig.Long(t)
	t.Parallel()
	audit := filepath.Join(rig.TempDir(t), "audit.log")
	own := rig.StartCluster(t, cluster.Binary, "audit-log-path="+audit, "audit-policy-file="+rig.TempFile(t, "audit.yaml",
		"apiVersion: audit.k8s.io/v1\nkind: Policy\nrules: [{level: Metadata, verbs: [delete], omitStages: [RequestReceived]}]"))
	bundle := bytes.Repeat([]byte("ca"), 100)
	for i, program := range programs {
		home := fmt.Sprint("helm-", i)
		helm := func(args ...string) string {
			return rig.Try(rig.Run(t, program, append(args, "--namespace", home, "--kubeconfig", own.Kubeconfig)...)).Must(t)
		}
		const values = "--set=networkPolicy.enabled=true,policies.a.kind=Policy"
		helm("install", "graft", cmp.Or(os.Getenv("HELM_FROM"), "config/chart"), "--create-namespace", values)
		own.MustApply(t, rig.Try(rig.Run(t, own.Binary, "rbac", "-n", home, "-p", rig.TempFile(t, "p.yaml", grantingPolicy))).Must(t))
		own.MustApply(t, `{apiVersion: admissionregistration.k8s.io/v1, kind: ValidatingWebhookConfiguration, metadata: {name: graft-`+home+`},
  webhooks: [{name: a.graft.sh, sideEffects: None, admissionReviewVersions: [v1],
		clientConfig: {caBundle: `+base64.StdEncoding.EncodeToString(bundle)+`, service: {name: graft, namespace: `+home+`}}}]}`)
		for _, step := range [][]string{{"upgrade", "graft", "config/chart", values, "--set=replicas=3"}, {"rollback", "graft", "1"}, {"rollback", "graft", "2"}} {
			helm(step...)
			configuration := rig.Try(own.AdmissionregistrationV1().ValidatingWebhookConfigurations().Get(t.Context(), "graft-"+home, metav1.GetOptions{})).Must(t)
			replicas := *rig.Try(own.AppsV1().Deployments(home).Get(t.Context(), "graft", metav1.GetOptions{})).Must(t).Spec.Replicas
			isKept := len(configuration.Webhooks) == 1 && bytes.Equal(configuration.Webhooks[0].ClientConfig.CABundle, bundle)
			if deleted := deletions(t, audit, home); !isKept || deleted != nil || (replicas == 2) != (step[2] == "1") {
				t.Fatalf("%s %v leaves %d entries and %d replicas, and deletes %v", program, step, len(configuration.Webhooks), replicas, deleted)
			}
		}

		for _, manifest := range []string{helm("template", "graft", "config/chart", values), helm("get", "manifest", "graft")} {
			if strings.Contains(manifest, "helm.sh/hook") || strings.Count(manifest, "\nkind: ValidatingWebhookConfiguration\n") != 1 {
				t.Errorf("%s renders more than the plain objects:\n%s", program, manifest)
			}
		}

		helm("uninstall", "graft")
		deleted := deletions(t, audit, home)
		isConfiguration := func(resource string) bool { return strings.HasSuffix(resource, "webhookconfigurations") }
		for _, needed := range []string{"serviceaccounts", "clusterroles", "clusterrolebindings", "roles", "rolebindings", "networkpolicies", "services", "deployments"} {
			if at := slices.Index(deleted, needed); at < 2 || slices.ContainsFunc(deleted[at:], isConfiguration) {
				t.Fatalf("%s deletes in the order %v", program, deleted)
			}
		}
		if left := rig.Try(webhookconfig.Read(t.Context(), own, webhookconfig.Pair("graft-"+home))).Must(t); len(left) > 0 {
			t.Errorf("%s leaves %s", program, left[0].Ref())
		}
		revokeGrants(t, own, home)
	}
}

// deletions returns the resources from which an object of one release was deleted, in order.
func deletions(t *testing.T, audit, home string) (resources []string) {
	for line := range strings.Lines(string(rig.Try(os.ReadFile(audit)).Must(t))) {
		var event auditv1.Event
		rig.Must(t, json.Unmarshal([]byte(line), &event))
		of := event.ObjectRef
		if event.ResponseStatus.Code == http.StatusOK && ((of.Namespace == home && of.Name == "graft") || of.Name == "graft-"+home) {
			resources = append(resources, of.Resource)
		}
	}
	return resources
}
