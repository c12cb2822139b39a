package integration

import (
	"fmt"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"graft.sh/graft/internal/rig"
)

// A copying is an installation whose policy copies a Secret, named after it, to the namespaces with its label.
type copying struct{ *bench }

func (c copying) policy(sources string) string {
	const text = "{apiVersion: graft.sh/v1, kind: Policy, name: c, copies: [%s], match: [{resources: [pods], namespaceSelector: {matchLabels: {copy: %s}}}]}"
	return fmt.Sprintf(text, sources, c.name)
}

func (c copying) putSource(label, rest string) {
	c.MustApply(c.t, fmt.Sprintf("{apiVersion: v1, kind: Secret, metadata: {namespace: %s, name: %s, labels: {graft.sh/copy: %q}}, %s}", c.Home, c.name, label, rest))
}

func (c copying) newNamespace() string {
	return c.Namespace(c.t, "copy", map[string]string{"copy": c.name})
}

func (c copying) read(namespace string) (*corev1.Secret, error) {
	return c.CoreV1().Secrets(namespace).Get(c.t.Context(), c.name, metav1.GetOptions{})
}

// awaitCopy waits until a namespace has the keys and values that want lists, or with "none" no Secret at all.
func (c copying) awaitCopy(namespace, want string) {
	c.t.Helper()
	rig.Await(c.t, "the copy in "+namespace, func() error {
		secret, err := c.read(namespace)
		got := fmt.Sprintf("%s", secret.Data)
		return rig.Expect(got == "map["+want+"]" || (want == "none" && apierrors.IsNotFound(err)), "it has %s, %v", got, err)
	})
}

func (c copying) awaitReport(parts ...string) {
	c.t.Helper()
	rig.Await(c.t, "graft status", func() error {
		out, _ := c.CLI("status")
		return rig.ExpectText(out, parts...)
	})
	awaitEvent(c.Install, append(parts, "CopyProblem")...)
}

func (c copying) label(namespace, value string) {
	rig.Must(c.t, c.patch(c.object("apiVersion: v1, kind: Namespace, metadata: {name: "+namespace+"}"), "metadata: {labels: {copy: "+value+"}}"))
}

func TestCopiesFollowTheirSourceAndTheirNamespaces(t *testing.T) {
	c := copying{newBench(t, install(t))}
	replicas := c.Up(2)
	c.AwaitStatus()
	first, taken := c.newNamespace(), c.newNamespace()
	const own = "{apiVersion: v1, kind: Secret, metadata: {namespace: %s, name: %s, labels: {graft.sh/copied-from: %s}}, stringData: {own: x}}"
	c.MustApply(t, fmt.Sprintf(own, taken, c.name, c.Home))
	policy := c.policy("secrets/" + c.name)
	rig.Must(t, c.PutPolicy(rig.CollectWarnings(t.Context(), &c.warnings), "c", policy))
	c.expectWarning("a permission is missing")
	c.awaitReport("a permission is missing")
	c.grant(policy)
	c.awaitReport("there is no such object")
	c.putSource("false", "stringData: {a: one}")
	c.awaitReport("it lacks the label")
	c.awaitCopy(first, "none")
	c.putSource("true", "stringData: {a: one}")
	c.awaitCopy(first, "a:one")
	c.awaitReport("Graft did not make the one in " + taken)

	t.Log("a replica whose watches lag undoes nothing")
	replicas[1].API.Lag(1 << 30)
	second := c.newNamespace()
	c.awaitCopy(second, "a:one")
	rig.Must(t, c.CoreV1().Secrets(c.Home).Delete(t.Context(), c.name, metav1.DeleteOptions{}))
	c.putSource("true", "type: corp.example/other, stringData: {b: two}")
	c.awaitCopy(first, "b:two")
	c.awaitCopy(second, "b:two")
	replicas[1].API.Lag(0)

	t.Log("an edit is undone, and a key that is added causes no endless writing")
	edited := rig.Try(c.read(first)).Must(t)
	edited.StringData = map[string]string{"b": "edited", "c": "added"}
	rig.Must(t, c.Objects.Update(t.Context(), edited))
	c.awaitCopy(first, "b:two c:added")
	c.AwaitStatus()
	c.AwaitConverged()

	c.label(second, "null")
	c.label(taken, "null")
	c.awaitCopy(second, "none")
	c.DeleteConfigMap("c")
	c.AwaitStatus()
	c.label(first, "null")
	c.AwaitConverged()
	c.awaitCopy(first, "b:two c:added")
	c.awaitCopy(taken, "own:x")
}

func TestACopyNeverOverwritesWhatAppearedMeanwhile(t *testing.T) {
	c := copying{newBench(t, install(t))}
	replica := c.Up(1)[0]
	c.putSource("true", "stringData: {a: one}")
	c.grant(c.policy("secrets/" + c.name))
	rig.Must(t, c.PutPolicy(t.Context(), "c", c.policy("secrets/"+c.name)))
	c.awaitCopy(c.newNamespace(), "a:one")

	c.AwaitStatus()
	c.AwaitConverged()
	namespace, writes := c.Namespace(t, "copy", nil), c.Writes()
	release := replica.API.Stall("/api/v1/namespaces/" + namespace + "/secrets/" + c.name)
	c.label(namespace, c.name)
	rig.Await(t, "the write to be under way", func() error { return rig.Expect(c.Writes() > writes, "it is not") })
	c.MustApply(t, fmt.Sprintf("{apiVersion: v1, kind: Secret, metadata: {namespace: %s, name: %s}, stringData: {own: x}}", namespace, c.name))
	release()
	c.awaitReport("Graft did not make the one in " + namespace)
	c.awaitCopy(namespace, "own:x")
}

func TestGraftsOwnSecretAndTokensAreNeverCopied(t *testing.T) {
	c := copying{newBench(t, install(t))}
	c.Up(1)
	namespace := c.newNamespace()
	c.MustApply(t, strings.NewReplacer("HOME", c.Home, "NAME", c.name).Replace(`
{apiVersion: v1, kind: Secret, metadata: {namespace: HOME, name: graft-tls, labels: {graft.sh/copy: "true"}}}
---
{apiVersion: v1, kind: Secret, type: kubernetes.io/service-account-token,
  metadata: {namespace: HOME, name: NAME, labels: {graft.sh/copy: "true"}, annotations: {kubernetes.io/service-account.name: graft}}}
---
{apiVersion: v1, kind: ConfigMap, metadata: {namespace: HOME, name: NAME, labels: {graft.sh/copy: "true"}}, data: {a: b}, binaryData: {c: /w==}}`))
	policy := c.policy(fmt.Sprintf("secrets/graft-tls, secrets/%s, configmaps/%[1]s", c.name))
	c.grant(policy)
	rig.Must(t, c.PutPolicy(t.Context(), "c", policy))
	c.awaitReport("Graft's own Secret", "a service account's token")
	c.AwaitStatus()
	copied := rig.Try(c.CoreV1().ConfigMaps(namespace).Get(t.Context(), c.name, metav1.GetOptions{})).Must(t)
	secrets := rig.Try(c.CoreV1().Secrets(namespace).List(t.Context(), metav1.ListOptions{})).Must(t).Items
	if len(secrets) > 0 || copied.Data["a"] != "b" || string(copied.BinaryData["c"]) != "\xff" {
		t.Errorf("the namespace has %d Secrets, and %+v", len(secrets), copied)
	}
}

func TestImagesOfAClusterComeFromTheirRecordedOriginals(t *testing.T) {
	b := newBench(t, install(t))
	b.Up(1)
	b.enforce("pods", "rules: [{name: mirror, images: {docker.io: reg.lan}, record: true}]")
	b.create(workload("Deployment", "name: web"))
	for i := range 3 {
		b.create(fmt.Sprintf(`spec: {containers: [{name: a, image: "redis:%d"}]}`, i))
	}
	want := "docker.io/library/i:latest reg.lan/library/i:latest\n"
	for i := range 3 {
		want += fmt.Sprintf("docker.io/library/redis:%d reg.lan/library/redis:%[1]d\n", i)
	}
	if got := rig.Try(b.CLI("images", "--in", b.name, "--page-size", "2")).Must(t); got != want {
		t.Errorf("got\n%s", got)
	}
}
