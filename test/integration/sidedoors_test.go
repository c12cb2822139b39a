package integration

import (
	"fmt"
	"strings"
	"testing"

	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"graft.sh/graft/internal/rig"
)

func TestARequireJudgesWhatSubresourcesChange(t *testing.T) {
	runOnOneReplica(t, map[string]func(*testing.T, *bench){
		"the status":                   statusIsJudged,
		"a binding's annotations":      bindingIsJudged,
		"either way to bind":           bothBindingsAreOne,
		"scaling of a custom resource": customScalingIsJudged,
	})
}

const keepsItsTeam = `rules:
- {name: team, require: "object.metadata.?labels.?team.orValue('') == 'blue'"}
- {name: note, require: "!('unsafe' in object.metadata.?annotations.orValue({}))"}`

func statusIsJudged(t *testing.T, b *bench) {
	b.enforce("pods, services", keepsItsTeam)
	for _, text := range []string{"", ", apiVersion: v1, kind: Service, spec: {ports: [{port: 1}]}"} {
		object := b.create("metadata: {labels: {team: blue}}" + text)
		expectError(t, b.patchPart(object, "status", `{"metadata":{"labels":{"team":"red"}}}`), `rule "team"`)
		expectError(t, b.patchPart(object, "status", `{"metadata":{"labels":null}}`), `rule "team"`)
		expectError(t, b.patchPart(object, "status", `{"metadata":{"annotations":{"unsafe":""}}}`), `rule "note"`)
		rig.Must(t, b.patchPart(object, "status", `{"metadata":{"labels":{"another":"label"}}}`))
	}
}

// bind gives a new Pod a node, through pods/binding or through bindings.
func (b *bench) bind(through, metadata, node string) error {
	pod := b.create("metadata: {labels: {team: blue}}")
	binding := b.object("apiVersion: v1, kind: Binding, metadata: {name: " + pod.GetName() + ", " + metadata + "}, target: {name: " + node + "}")
	if through == "bindings" {
		return b.Objects.Create(b.t.Context(), binding)
	}
	return b.Objects.SubResource("binding").Create(b.t.Context(), pod, binding)
}

func bindingIsJudged(t *testing.T, b *bench) {
	b.enforce("pods", keepsItsTeam)
	for _, through := range []string{"pods/binding", "bindings"} {
		expectError(t, b.bind(through, `annotations: {unsafe: ""}`, "node"), `rule "note"`)
		expectError(t, b.bind(through, "labels: {team: red}", "node"), `rule "team"`)
		rig.Must(t, b.bind(through, "annotations: {harmless: note}", "node"))
	}
}

func bothBindingsAreOne(t *testing.T, b *bench) {
	b.enforce("pods/binding", `rules: [{name: node, require: "object.target.name != 'forbidden'"}]`)
	for _, through := range []string{"pods/binding", "bindings"} {
		expectError(t, b.bind(through, "", "forbidden"), `rule "node"`)
		rig.Must(t, b.bind(through, "", "allowed"))
	}
}

func customScalingIsJudged(t *testing.T, b *bench) {
	group := b.name + ".example.com" // a CRD outlives its test
	const scalable = "storage: true, subresources: {scale: {specReplicasPath: .spec.size, statusReplicasPath: .status.size}},"
	pool := b.MustApply(t, strings.Replace(crd("pools", "Pool", group, "Namespaced"), "storage: true,", scalable, 1)+
		"\n---\n{apiVersion: "+group+"/v1, kind: Pool, metadata: {name: p, namespace: "+b.name+"}, spec: {size: 1}}")[1]
	b.enforce("pools."+group, `rules: [{name: small, require: "object.spec.size <= 3"}]`)
	scale := func(size int) error {
		patch := client.RawPatch(types.MergePatchType, fmt.Appendf(nil, `{"spec":{"replicas":%d}}`, size))
		return b.Objects.SubResource("scale").Patch(t.Context(), pool.DeepCopy(), patch)
	}
	expectError(t, scale(4), `rule "small"`)
	rig.Must(t, scale(3))
}

func TestKubeletsAndTheSchedulerNeverWaitForGraft(t *testing.T) {
	b := newBench(t, install(t))
	replica := b.Up(1)[0]
	b.enforce("pods", keepsItsTeam)
	b.AwaitClosed(b.name)
	pod := b.create("metadata: {labels: {team: blue}}")
	replica.Stop()

	const relabel = `{"metadata":{"labels":{"team":"red"}}}`
	expectError(t, b.patchPart(pod, "status", relabel), "failed calling webhook")
	rig.Must(t, b.patchPart(pod, "status", `{"status":{"message":"no rule reads this"}}`))
	binding := b.object("apiVersion: v1, kind: Binding, metadata: {name: " + pod.GetName() + ", annotations: {unsafe: x}}, target: {name: node}")
	rig.Must(t, b.as("system:kube-scheduler").Objects.SubResource("binding").Create(t.Context(), pod, binding))
	rig.Must(t, b.as("system:node:node", "system:nodes").patchPart(pod, "status", relabel))
}
