package integration

import (
	"encoding/pem"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"testing"

	authorizationv1 "k8s.io/api/authorization/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"graft.sh/graft/internal/kube/resource"
	"graft.sh/graft/internal/rig"
)

func TestALookupNeedsItsPermissionAndSeesOnlyASecretsLabels(t *testing.T) {
	b := newBench(t, install(t))
	replica := b.UpLabelling(1)[0]
	b.AwaitStatus()
	b.AwaitPermission(false, authorizationv1.ResourceAttributes{Verb: "get", Resource: "secrets", Namespace: b.name})
	policy := b.policy("pods", `lookups: [secrets]
rules: [{name: a, set: {metadata: {annotations: {seen: "saw ${lookup('secret', request.namespace, object.spec.hostname).orValue('nothing')}"}}}}]`)
	rig.Must(t, b.PutPolicy(rig.CollectWarnings(t.Context(), &b.warnings), b.name, policy))
	const missing = "missing permission to get, list and watch secrets"
	b.expectWarning(missing)
	awaitEvent(b.Install, "PolicyBroken", missing)
	awaitFailingStatus(b.Install, missing, "label: in force")
	b.expect(b.create(""), `metadata: {annotations: null}`)

	grants := b.grant(policy)
	b.AwaitStatus()
	b.awaitConfigurationsSeen()
	b.expect(b.create(`spec: {hostname: absent}`), `metadata: {annotations: {seen: saw nothing}}`)
	replica.API.Lag(1 << 40) // from here on, only a live read finds anything new
	b.create(`apiVersion: v1, kind: Secret, metadata: {name: fresh, labels: {a: b}, annotations: {copy: hunter2}}, stringData: {password: hunter2}`)
	seen := b.create(`spec: {hostname: fresh}`).GetAnnotations()["seen"]
	if !strings.Contains(seen, `"labels":{"a":"b"}`) || strings.Contains(seen, "hunter2") || strings.Contains(seen, "password") {
		t.Errorf("the policy %s", seen)
	}

	t.Log("without the permission, the policy stays in force and answers with faults")
	rig.Must(t, b.Objects.Delete(t.Context(), grants[1]))
	b.AwaitPermission(false, authorizationv1.ResourceAttributes{Verb: "list", Resource: "secrets"})
	second := b.Start()
	second.AwaitUnready(missing)
	replica.Stop()
	second.AwaitReady()
	_, err := b.try(`spec: {hostname: fresh}`)
	expectError(t, err, `rule "a"`, "forbidden")
	b.AwaitLabel()
}

func TestALookupWaitsForItsResourceToBeInstalled(t *testing.T) {
	b := newBench(t, install(t))
	b.Up(1)
	group := b.name + ".example.com" // a CRD outlives its test
	policy := b.policy("pods", `lookups: [tiers.`+group+`]
rules: [{name: a, set: {spec: {hostname: "${lookup('tiers.`+group+`', '', 'gold').value().spec.host}"}}}]`)
	b.grant(policy)
	rig.Must(t, b.PutPolicy(t.Context(), b.name, policy))
	awaitEvent(b.Install, "tiers."+group+": the cluster has no such resource")
	b.MustApply(t, crd("tiers", "Tier", group, "Cluster")+"\n---\n{apiVersion: "+group+"/v1, kind: Tier, metadata: {name: gold}, spec: {host: h}}")
	b.AwaitStatus()
	b.awaitConfigurationsSeen()
	b.expect(b.create(""), `spec: {hostname: h}`)
}

// scanner starts an endpoint that wants a token and refuses images named evil.
// It returns the lines that make a policy's call go there.
func scanner(t *testing.T) string {
	server := httptest.NewTLSServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if body, _ := io.ReadAll(r.Body); r.Header.Get("Authorization") != "Bearer sesame" {
			w.WriteHeader(http.StatusUnauthorized)
		} else {
			_, _ = fmt.Fprintf(w, `{"allowed": %t, "reason": "known bad", "dry": %t}`, !strings.Contains(string(body), "evil"), r.Header.Get("Graft-Dry-Run") == "true")
		}
	}))
	t.Cleanup(server.Close)
	return fmt.Sprintf("    url: %s\n    caBundle: %q\n", server.URL, pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: server.Certificate().Raw}))
}

func tokenSecret(in *rig.Install, name, label string) string {
	return fmt.Sprintf(`{apiVersion: v1, kind: Secret, metadata: {namespace: %s, name: %s, labels: {graft.sh/token: %q}}, stringData: {token: sesame}}`, in.Home, name, label)
}

func TestACallSendsOnlyATokenThatIsMeantForIt(t *testing.T) {
	b := newBench(t, install(t))
	b.Up(1)
	b.MustApply(t, tokenSecret(b.Install, "token", "false"))
	b.enforce("pods", "calls:\n  c:\n    tokenSecret: token\n"+scanner(t)+
		`rules: [{name: a, set: {metadata: {labels: {dry: "${call('c', {'name': object.kind, 'count': 1}).dry}"}}}}]`)
	_, err := b.try("")
	expectError(t, err, `rule "a"`, `there is no Secret "token"`)
	b.MustApply(t, tokenSecret(b.Install, "token", "true"))
	b.expect(b.create(""), `metadata: {labels: {dry: "false"}}`)
	b.expect(rig.Try(b.try("", client.DryRunAll)).Must(t), `metadata: {labels: {dry: "true"}}`)
}

func TestTheTableOfBuiltInResourcesAgreesWithTheServer(t *testing.T) {
	t.Parallel()
	for _, builtin := range resource.Builtins() {
		served := rig.Try(cluster.Discovery().ServerResourcesForGroupVersion(builtin.GroupVersionResource().GroupVersion().String())).Must(t)
		var found bool
		var subresources []string
		for _, r := range served.APIResources {
			if sub, ok := strings.CutPrefix(r.Name, builtin.Resource+"/"); ok && sub != "log" { // admission never sees a read
				subresources = append(subresources, sub)
			}
			found = found || (r.Name == builtin.Resource && r.Kind == builtin.Kind && r.Namespaced != builtin.ClusterScoped &&
				(builtin.Short == "" || slices.Contains(r.ShortNames, builtin.Short)))
		}
		if slices.Sort(subresources); !found || strings.Join(subresources, " ") != builtin.Subresources {
			t.Errorf("%+v is not what the server has; its subresources are %v", builtin, subresources)
		}
	}
}
