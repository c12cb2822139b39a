package integration

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"testing"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/util/rand"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/yaml"

	"graft.sh/graft/internal/jsontree"
	"graft.sh/graft/internal/rig"
)

// A bench is a namespace with a policy of its own, which has the same name.
type bench struct {
	*rig.Install
	t        *testing.T
	name     string
	warnings []string // of the last write
}

func newBench(t *testing.T, in *rig.Install) *bench {
	site := *in
	site.T = t
	return &bench{Install: &site, t: t, name: in.Namespace(t, "case", map[string]string{"tenant": "acme"})}
}

// policy returns a policy for the namespace. Rest has its rules.
func (b *bench) policy(resources, rest string) string {
	return fmt.Sprintf("apiVersion: graft.sh/v1\nkind: Policy\nname: %s\nmatch:\n- resources: [%s]\n  namespaceSelector: {matchLabels: {kubernetes.io/metadata.name: %[1]s}}\n%[3]s\n",
		b.name, resources, rest)
}

// enforce puts a policy in force.
func (b *bench) enforce(resources, rest string) {
	b.t.Helper()
	rig.Must(b.t, b.PutPolicy(b.t.Context(), b.name, b.policy(resources, rest)))
	b.AwaitStatus()
	b.awaitConfigurationsSeen()
}

// awaitConfigurationsSeen waits until the API server acts on the entries as they
// are now. Nothing acknowledges them, so a later policy stands as witness: it
// changes and warns of one ConfigMap, through both configurations.
func (b *bench) awaitConfigurationsSeen() {
	b.t.Helper()
	witness := rand.String(8)
	rig.Must(b.t, b.PutPolicy(b.t.Context(), "witness", fmt.Sprintf(`{apiVersion: graft.sh/v1, kind: Policy, name: witness,
		match: [{resources: [configmaps], objectSelector: {matchLabels: {witness: %q}}}],
		rules: [{name: mark, set: {data: {seen: "yes"}}}, {name: tell, require: "!has(object.data)", action: Warn}]}`, witness)))
	rig.Await(b.t, "the API server to see the entries", func() error {
		_, err := b.try(fmt.Sprintf("apiVersion: v1, kind: ConfigMap, metadata: {labels: {witness: %q}}", witness), client.DryRunAll)
		return cmp.Or(err, rig.ExpectText(fmt.Sprint(b.warnings), `rule "tell"`))
	})
}

// object reads YAML. Its default is a Pod with one container, in the namespace.
func (b *bench) object(text string) *unstructured.Unstructured {
	object := &unstructured.Unstructured{}
	converted := jsontree.Literal(string(rig.Try(yaml.YAMLToJSON([]byte("{" + text + "}"))).Must(b.t)))
	if !converted.Get("kind").Exists() {
		converted.Set("apiVersion", jsontree.Text("v1"))
		converted.Set("kind", jsontree.Text("Pod"))
		if spec := converted.Ensure("spec"); !spec.Get("containers").Exists() {
			spec.Append("containers", jsontree.Literal(`{"name":"app","image":"app:1"}`))
		}
	}
	rig.Must(b.t, object.UnmarshalJSON([]byte(converted.JSON())))
	if object.SetNamespace(b.name); object.GetName() == "" {
		object.SetGenerateName("o-")
	}
	return object
}

// try creates an object.
func (b *bench) try(text string, options ...client.CreateOption) (*unstructured.Unstructured, error) {
	object := b.object(text)
	b.warnings = nil
	return object, b.Objects.Create(rig.CollectWarnings(b.t.Context(), &b.warnings), object, options...)
}

func (b *bench) create(text string) *unstructured.Unstructured {
	b.t.Helper()
	return rig.Try(b.try(text)).Must(b.t)
}

// patch merges YAML into an object.
func (b *bench) patch(object *unstructured.Unstructured, text string) error {
	b.warnings = nil
	patch := client.RawPatch("application/merge-patch+json", rig.Try(yaml.YAMLToJSON([]byte("{"+text+"}"))).Must(b.t))
	return b.Objects.Patch(rig.CollectWarnings(b.t.Context(), &b.warnings), object, patch)
}

// debug adds an ephemeral container, as kubectl debug does.
func (b *bench) debug(pod *unstructured.Unstructured, name string) error {
	patch := fmt.Sprintf(`{"spec":{"ephemeralContainers":[{"name":%q,"image":"debugger:1"}]}}`, name)
	return b.Objects.SubResource("ephemeralcontainers").Patch(b.t.Context(), pod, client.RawPatch("application/strategic-merge-patch+json", []byte(patch)))
}

// expect fails the test unless the object holds want, which is YAML. A list must
// have the same length, and null stands for absent.
func (b *bench) expect(object *unstructured.Unstructured, want string) {
	b.t.Helper()
	got := withoutToken(jsontree.Literal(strings.TrimSpace(string(rig.Try(object.MarshalJSON()).Must(b.t)))))
	got.At("metadata", "managedFields").Remove()
	if !holds(got, jsontree.Literal(string(rig.Try(yaml.YAMLToJSON([]byte("{"+want+"}"))).Must(b.t)))) {
		b.t.Errorf("expected {%s}\nin %s", want, got.JSON())
	}
}

func (b *bench) expectWarning(parts ...string) {
	b.t.Helper()
	rig.Must(b.t, rig.ExpectText(strings.Join(b.warnings, "\n"), parts...))
}

func holds(got, want *jsontree.Node) bool {
	switch {
	case want.Kind() < jsontree.Array || got.Kind() != want.Kind():
		return jsontree.Equal(got, want)
	case want.Kind() == jsontree.Array && len(got.Items()) != len(want.Items()):
		return false
	}
	for i, kid := range want.Children() {
		other := got.Get(kid.Key())
		if want.Kind() == jsontree.Array {
			other = got.Items()[i]
		}
		if !holds(other, kid) {
			return false
		}
	}
	return true
}

// withoutToken takes out the service account's volume, whose name is random.
func withoutToken(n *jsontree.Node) *jsontree.Node {
	for _, kid := range slices.Clone(n.Children()) {
		if strings.HasPrefix(kid.Get("name").Str(), "kube-api-access-") || (withoutToken(kid).Kind() == jsontree.Array && len(kid.Items()) == 0) {
			kid.Remove()
		}
	}
	return n
}

// grant gives the replicas what graft rbac prints for a policy.
func (b *bench) grant(policy string) []*unstructured.Unstructured {
	objects := rig.Parse(b.t, rig.Try(rig.Run(b.t, b.Binary, "rbac", "-n", b.Home, "-p", rig.TempFile(b.t, "p.yaml", policy))).Must(b.t))
	rig.Must(b.t, b.Apply(b.t.Context(), objects...))
	return objects
}

func crd(plural, kind, group, scope string) string {
	return fmt.Sprintf(`{apiVersion: apiextensions.k8s.io/v1, kind: CustomResourceDefinition, metadata: {name: %[1]s.%[3]s},
		spec: {group: %[3]s, scope: %[4]s, names: {plural: %[1]s, kind: %[2]s},
		versions: [{name: v1, served: true, storage: true, schema: {openAPIV3Schema: {type: object, x-kubernetes-preserve-unknown-fields: true}}}]}}`,
		plural, kind, group, scope)
}
