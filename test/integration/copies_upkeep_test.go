package integration

import (
	"context"
	"encoding/base64"
	"encoding/json"
	"encoding/pem"
	"fmt"
	"maps"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync/atomic"
	"testing"
	"time"
	"unicode/utf8"

	admissionv1 "k8s.io/api/admission/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/tools/clientcmd"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"graft.sh/graft/internal/rig"
)

// startCopying starts a replica, with a source that has a:one.
func startCopying(t *testing.T) copying {
	c := copying{newBench(t, install(t))}
	c.Up(1)
	c.putSource("true", "stringData: {a: one}")
	return c
}

// put grants what a policy needs, and stores it.
func (c copying) put(policy string) {
	c.grant(policy)
	rig.Must(c.t, c.PutPolicy(c.t.Context(), "c", policy))
}

// with returns the usual policy, with more fields.
func (c copying) with(fields string) string {
	return strings.TrimSuffix(c.policy("secrets/"+c.name), "}") + ", " + fields + "}"
}

func (c copying) patchCopy(namespace, patch string) {
	c.t.Helper()
	rig.Try(c.CoreV1().Secrets(namespace).Patch(c.t.Context(), c.name, types.MergePatchType, []byte(patch), metav1.PatchOptions{})).Must(c.t)
}

func (c copying) awaitNote(parts ...string) {
	c.t.Helper()
	rig.Await(c.t, "graft status", func() error {
		out, _ := c.CLI("status")
		return rig.ExpectText(out, parts...)
	})
}

// intercept registers another webhook, for the Secrets of the namespaces with the label other. Answer returns a patch.
func (c copying) intercept(answer func(context.Context, *admissionv1.AdmissionRequest) string) (namespace func() string) {
	var isCalled atomic.Bool
	server := httptest.NewTLSServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		var review admissionv1.AdmissionReview
		if json.NewDecoder(r.Body).Decode(&review) != nil {
			return
		}
		review.Response = &admissionv1.AdmissionResponse{UID: review.Request.UID, Allowed: true}
		if isCalled.Store(true); review.Request.Name == c.name {
			if patch := answer(r.Context(), review.Request); patch != "" {
				review.Response.Patch, review.Response.PatchType = []byte(patch), new(admissionv1.PatchTypeJSONPatch)
			}
		}
		_ = json.NewEncoder(w).Encode(review)
	}))
	c.t.Cleanup(func() { server.CloseClientConnections(); server.Close() })
	bundle := base64.StdEncoding.EncodeToString(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: server.Certificate().Raw}))
	configuration := c.MustApply(c.t, fmt.Sprintf(`{apiVersion: admissionregistration.k8s.io/v1, kind: MutatingWebhookConfiguration,
  metadata: {name: %s}, webhooks: [{name: other.corp.example, sideEffects: None, admissionReviewVersions: [v1], timeoutSeconds: 30,
  clientConfig: {url: %q, caBundle: %s}, namespaceSelector: {matchLabels: {other: %[1]s}},
  rules: [{apiGroups: [""], apiVersions: [v1], resources: [secrets], operations: [CREATE, UPDATE]}]}]}`, c.name, server.URL, bundle))[0]
	c.t.Cleanup(func() { rig.Must(c.t, c.Objects.Delete(context.WithoutCancel(c.t.Context()), configuration)) })
	witness := c.Namespace(c.t, "other", map[string]string{"other": c.name})
	rig.Await(c.t, "the other webhook", func() error {
		_, err := c.CoreV1().Secrets(witness).Create(c.t.Context(), &corev1.Secret{ObjectMeta: metav1.ObjectMeta{Name: "w"}}, rig.DryRun)
		return rig.Expect(isCalled.Load(), "it is not called: %v", err)
	})
	return func() string { return c.Namespace(c.t, "other", map[string]string{"copy": c.name, "other": c.name}) }
}

func TestCopiesGoOnlyWhereThePolicyApplies(t *testing.T) {
	c := startCopying(t)
	shared, plain := c.Namespace(t, "copy", map[string]string{"copy": c.name, "share": c.name}), c.newNamespace()
	const byObject = `{apiVersion: graft.sh/v1, kind: Policy, name: c, copies: [secrets/%s],
  match: [{resources: [namespaces], objectSelector: {matchLabels: {share: %[1]s}}}]}`
	c.put(fmt.Sprintf(byObject, c.name))
	c.awaitCopy(shared, "a:one")
	c.AwaitStatus()
	c.awaitCopy(plain, "none")
	c.awaitCopy("kube-public", "none")

	t.Log("only an exemption of a whole namespace from the whole policy counts, and only until it ends")
	partly, guest, until := c.newNamespace(), c.newNamespace(), c.Clock.Now().Add(20*time.Minute).UTC().Format(time.RFC3339)
	c.put(c.with(fmt.Sprintf(`rules: [{name: a, set: {metadata: {labels: {a: b}}}}, {name: b, set: {metadata: {labels: {b: c}}}}],
  exempt: [{namespaces: [%s]}, {namespaces: [%s], until: %q}, {namespaces: [%s], rules: [a]}, {namespaces: [%[4]s], users: [ann]}]`,
		shared, guest, until, partly)))
	c.awaitCopy(shared, "none")
	c.awaitCopy(partly, "a:one")
	c.AwaitStatus()
	c.awaitCopy(guest, "none")
	c.Clock.Skip(21 * time.Minute)
	c.awaitCopy(guest, "a:one")

	t.Log("a when counts as far as the namespace settles it")
	note := func(namespace, value string) {
		rig.Must(t, c.patch(c.object("apiVersion: v1, kind: Namespace, metadata: {name: "+namespace+"}"), "metadata: {annotations: {note: "+value+"}}"))
	}
	note(shared, "wanted"+strings.Repeat("!", 8<<10))
	c.put(c.with(`when: "namespaceObject.metadata.?annotations.?note.orValue('').startsWith('wanted') && object.metadata.name != 'x'"`))
	c.awaitCopy(shared, "a:one")
	c.awaitCopy(partly, "none")
	note(partly, "wanted")
	c.awaitCopy(partly, "a:one")
}

func TestAMatchForACustomResourceOfNoNamespaceAsksForNoCopy(t *testing.T) {
	c := startCopying(t)
	selected, other, group := c.newNamespace(), c.Namespace(t, "copy", map[string]string{"late": c.name}), c.name+".example.com"
	c.MustApply(t, crd("issuers", "Issuer", group, "Cluster"))
	c.put(fmt.Sprintf(`{apiVersion: graft.sh/v1, kind: Policy, name: c, copies: [secrets/%s], match: [
		{resources: [pods], namespaceSelector: {matchLabels: {copy: %[1]s}}}, {resources: [issuers.%s]},
		{resources: [gears.%[2]s], namespaceSelector: {matchLabels: {late: %[1]s}}}]}`, c.name, group))
	c.awaitCopy(selected, "a:one")
	c.AwaitStatus()
	for _, namespace := range []string{other, "kube-public"} {
		_, err := c.read(namespace)
		expectError(t, err, "not found")
	}
	c.MustApply(t, crd("gears", "Gear", group, "Namespaced"))
	c.Clock.Hurry()
	c.awaitCopy(other, "a:one")
}

func TestCopiesFollowALookupAndStayWhileItFails(t *testing.T) {
	c := startCopying(t)
	namespace := c.newNamespace()
	policy := c.with(`lookups: [limitranges], when: "lookup('limitranges', request.namespace, 'opt-in').hasValue()"`)
	c.put(policy)
	c.AwaitStatus()
	c.awaitCopy(namespace, "none")
	optIn := c.MustApply(t, "{apiVersion: v1, kind: LimitRange, metadata: {name: opt-in, namespace: "+namespace+"}}")[0]
	c.Clock.Hurry()
	c.awaitCopy(namespace, "a:one")

	api := c.Balancer.Running()[0].API
	api.Fail("/limitranges/opt-in")
	rig.Must(t, c.Objects.Delete(t.Context(), optIn))
	c.awaitReport("it fails in " + namespace)
	c.awaitCopy(namespace, "a:one")
	api.Fail("/nothing/")
	c.awaitCopy(namespace, "none")
}

func TestCopiesAreWithdrawnWithTheLabelAndListedWhenLeft(t *testing.T) {
	c := startCopying(t)
	namespace, unselected := c.newNamespace(), c.Namespace(t, "copy", nil)
	c.restore(unselected, "stringData: {own: x}")
	c.put(c.policy("secrets/" + c.name))
	c.awaitCopy(namespace, "a:one")
	c.awaitNote("are left in " + unselected + ": someone else stored them")
	c.patchCopy(c.Home, `{"metadata":{"labels":{"graft.sh/copy":null}}}`)
	c.awaitCopy(namespace, "none")
	c.AwaitStatus()
	c.awaitCopy(unselected, "own:x")
	rig.Must(t, c.CoreV1().Secrets(unselected).Delete(t.Context(), c.name, metav1.DeleteOptions{}))
	c.putSource("true", "stringData: {a: one}")
	c.awaitCopy(namespace, "a:one")
	if out := rig.Try(c.CLI("status", "--wait")).Must(t); strings.Contains(out, "are left") {
		t.Errorf("a copy that follows is listed:\n%s", out)
	}

	left := fmt.Sprintf("copies of secrets/%s are left in %s: ", c.name, namespace)
	rig.Must(t, c.CoreV1().Secrets(c.Home).Delete(t.Context(), c.name, metav1.DeleteOptions{}))
	c.awaitNote("there is no such object", left+"its source is gone")
	c.putSource("true", "stringData: {a: one}")
	c.DeleteConfigMap("c")
	c.awaitNote(left + `policy "c" no longer copies it`)
	c.AwaitStatus()
	c.awaitCopy(namespace, "a:one")

	t.Log("someone who may not look is told so")
	config := rig.Try(clientcmd.LoadFromFile(c.Kubeconfig)).Must(t)
	for _, user := range config.AuthInfos {
		user.Impersonate = "system:serviceaccount:" + c.Home + ":graft"
	}
	limited := *c.Cluster
	limited.Kubeconfig = rig.TempFile(t, "kubeconfig", string(rig.Try(clientcmd.Write(*config)).Must(t)))
	c.Cluster = &limited
	c.awaitNote("not checked for copies that are left over: you may not list secrets")
}

func TestACopyIsByteForByteOrIsReported(t *testing.T) {
	c := startCopying(t)
	var every strings.Builder
	for r := range rune(0x10100) {
		if utf8.ValidRune(r) {
			every.WriteRune(r)
		}
	}
	source := &corev1.ConfigMap{
		ObjectMeta: metav1.ObjectMeta{Namespace: c.Home, Name: c.name, Labels: map[string]string{"graft.sh/copy": "true"}},
		Data:       map[string]string{"every": every.String(), "break": "a\u0085b", "markup": strings.Repeat("<&>", 200<<10), "empty": ""},
	}
	rig.Must(t, c.Objects.Create(t.Context(), source))
	altered := c.intercept(func(context.Context, *admissionv1.AdmissionRequest) string {
		return `[{"op":"add","path":"/data/a","value":"b3RoZXI="}]`
	})()
	namespace := c.newNamespace()
	c.put(c.policy(fmt.Sprintf("configmaps/%s, secrets/%[1]s", c.name)))
	c.AwaitStatus()
	if got := rig.Try(c.CoreV1().ConfigMaps(namespace).Get(t.Context(), c.name, metav1.GetOptions{})).Must(t); !maps.Equal(got.Data, source.Data) {
		t.Errorf("the copy differs; one value is %q", got.Data["break"])
	}
	c.awaitCopy(altered, "a:other")
	c.awaitReport("a webhook changes the one in " + altered + ",")
}

func TestAWebhookThatHangsHoldsUpOnlyItsOwnNamespaces(t *testing.T) {
	c := startCopying(t)
	var hangs atomic.Bool
	var waiting atomic.Int64
	released, release := context.WithCancel(t.Context())
	defer release()
	newStuck := c.intercept(func(ctx context.Context, _ *admissionv1.AdmissionRequest) string {
		if hangs.Load() {
			waiting.Add(1)
			defer waiting.Add(-1)
			select {
			case <-ctx.Done():
			case <-released.Done():
			}
		}
		return ""
	})
	var stuck, healthy []string
	for range 15 {
		stuck = append(stuck, newStuck())
	}
	for range 5 {
		healthy = append(healthy, c.newNamespace())
	}
	awaitAll := func(namespaces []string, want string) {
		for _, namespace := range namespaces {
			c.awaitCopy(namespace, want)
		}
	}
	c.put(c.policy("secrets/" + c.name))
	awaitAll(append(healthy, stuck...), "a:one")

	hangs.Store(true)
	c.putSource("true", "stringData: {a: two}")
	awaitAll(healthy, "a:two")
	c.awaitReport("and 12 more", "another webhook may hang")
	rig.Await(t, "the slow writes", func() error { return rig.Expect(waiting.Load() == 4, "there are %d", waiting.Load()) })
	c.awaitCopy(c.newNamespace(), "a:two")
	awaitAll(stuck, "a:one")
	release()
	awaitAll(stuck, "a:two")
}

// restore stores what kubectl get -o yaml would have saved of a copy.
func (c copying) restore(namespace, rest string) {
	const saved = `{apiVersion: v1, kind: Secret, %s,
  metadata: {namespace: %s, name: %s, labels: {graft.sh/copied-from: %s}, annotations: {graft.sh/copied-for: c}}}`
	rig.Must(c.t, c.Objects.Create(c.t.Context(), rig.Parse(c.t, fmt.Sprintf(saved, rest, namespace, c.name, c.Home))[0]))
}

func TestARestoredCopyFollowsAgain(t *testing.T) {
	c := startCopying(t)
	stale, current, immutable := c.newNamespace(), c.newNamespace(), c.newNamespace()
	c.restore(stale, "stringData: {a: old, password: old}")
	c.restore(current, "stringData: {a: one}")
	c.restore(immutable, "immutable: true, stringData: {a: old}")
	uid := rig.Try(c.read(stale)).Must(t).UID
	c.put(c.policy("secrets/" + c.name))
	c.awaitCopy(stale, "a:one")
	c.awaitCopy(immutable, "a:one")
	c.AwaitStatus()
	c.putSource("true", "stringData: {b: two}")
	c.patchCopy(c.Home, `{"data":{"a":null}}`)
	c.awaitCopy(stale, "b:two")
	c.awaitCopy(current, "b:two")
	if rig.Try(c.read(stale)).Must(t).UID != uid {
		t.Error("the copy was deleted on the way")
	}
}

func TestNoCopyIsDeletedThatCannotBeMadeAgain(t *testing.T) {
	c := startCopying(t)
	free, full, held := c.newNamespace(), c.newNamespace(), c.newNamespace()
	c.put(c.policy("secrets/" + c.name))
	c.awaitCopy(full, "a:one")
	c.awaitCopy(held, "a:one")
	c.patchCopy(held, `{"immutable":true,"metadata":{"finalizers":["corp.example/hold"]}}`)
	// No controller runs here to fill in the status.
	limit := corev1.ResourceList{corev1.ResourceSecrets: resource.MustParse("1")}
	quota := &corev1.ResourceQuota{ObjectMeta: metav1.ObjectMeta{Namespace: full, Name: "q"}, Spec: corev1.ResourceQuotaSpec{Hard: limit}}
	rig.Must(t, c.Objects.Create(t.Context(), quota))
	quota.Status = corev1.ResourceQuotaStatus{Hard: limit, Used: limit}
	rig.Must(t, c.Objects.Status().Update(t.Context(), quota))
	rig.Await(t, "the quota", func() error {
		err := c.Objects.Create(t.Context(), &corev1.Secret{ObjectMeta: metav1.ObjectMeta{Namespace: full, Name: "w"}}, client.DryRunAll)
		return rig.ExpectText(fmt.Sprint(err), "exceeded quota")
	})

	rig.Must(t, c.CoreV1().Secrets(c.Home).Delete(t.Context(), c.name, metav1.DeleteOptions{}))
	c.putSource("true", "type: corp.example/other, stringData: {b: two}")
	c.awaitCopy(free, "b:two")
	c.awaitReport("it fails in "+full, "exceeded quota", "the one in "+held+" is stale")
	c.awaitCopy(full, "a:one")
	if secret := rig.Try(c.read(held)).Must(t); secret.DeletionTimestamp != nil {
		t.Error("the copy with a finalizer was deleted")
	}
	rig.Must(t, c.Objects.Delete(t.Context(), quota))
	c.patchCopy(held, `{"metadata":{"finalizers":null}}`)
	c.awaitCopy(full, "b:two")
	c.awaitCopy(held, "b:two")
	if all := rig.Try(c.CoreV1().Secrets(free).List(t.Context(), metav1.ListOptions{})).Must(t).Items; len(all) != 1 {
		t.Errorf("the namespace has %d Secrets", len(all))
	}
}
