package integration

import (
	"fmt"
	"math/rand/v2"
	"strings"
	"testing"

	autoscalingv1 "k8s.io/api/autoscaling/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/yaml"

	"graft.sh/graft/internal/rig"
)

// enforceMatch puts a policy in force whose one match has more than its resources.
func (b *bench) enforceMatch(match, rules string) {
	b.t.Helper()
	resources, more, _ := strings.Cut(match, "; ")
	b.enforce(resources, "  "+strings.ReplaceAll(more, "; ", "\n  ")+"\nrules:\n"+rules)
}

func (b *bench) patchPart(object *unstructured.Unstructured, subresource, patch string) error {
	return b.Objects.SubResource(subresource).Patch(b.t.Context(), object.DeepCopy(), client.RawPatch(types.StrategicMergePatchType, []byte(patch)))
}

func (b *bench) scale(workload *unstructured.Unstructured, replicas int32) error {
	scale := &autoscalingv1.Scale{ObjectMeta: metav1.ObjectMeta{Name: workload.GetName()}, Spec: autoscalingv1.ScaleSpec{Replicas: replicas}}
	_, err := b.AppsV1().Deployments(b.name).UpdateScale(b.t.Context(), workload.GetName(), scale, metav1.UpdateOptions{})
	return err
}

const refused = `denied the request: policy`

// Each step changes a stored object in one of the ways that there are. It must be refused exactly
// if the object would then be selected and break the rule, which a model here works out. It makes no
// difference that the object is being deleted, or that it or its user passes for one that Graft spares.
func TestNoWayOfChangingAnObjectGetsItPastARequire(t *testing.T) {
	b := newBench(t, install(t))
	b.Up(1)
	b.enforceMatch("pods, deployments; objectSelector: {matchLabels: {capped: 'yes'}}", `
- {name: replicas, when: "object.kind == 'Deployment'", require: "object.spec.replicas <= 2"}
- {name: cpu, each: containers, require: "quantity(container.?resources.?limits.?cpu.orValue('0')).compareTo(quantity('200m')) <= 0"}
- {name: images, each: containers, require: "!container.image.startsWith('evil')"}`)

	type state struct {
		capped, evil bool
		size         int
	}
	label := func(s state) string {
		return fmt.Sprintf(`metadata: {labels: {capped: %q}}`, map[bool]string{true: "yes", false: "no"}[s.capped])
	}
	users := []*bench{b}
	for _, name := range []string{"graft", "generic-garbage-collector", "deployment-controller", "kube-scheduler"} {
		users = append(users, b.as("system:serviceaccount:"+b.name+":"+name))
	}
	const disguise = `metadata: {finalizers: [corp.example/hold],
		ownerReferences: [{apiVersion: apps/v1, kind: DaemonSet, name: kube-proxy, uid: made-up, controller: true}],
		labels: {app.kubernetes.io/name: graft, graft.sh/probe: "true", graft.sh/policy: "true", graft.sh/copied-from: graft-system}}`
	random, counts := rand.New(rand.NewPCG(1, 0)), map[string]int{}
	for round := range 60 {
		b := users[round%len(users)]
		isPod, now := random.IntN(2) == 0, state{capped: random.IntN(2) == 0, size: 1}
		object := b.create(workload("Deployment", ""))
		if isPod {
			object = b.create(app("resources: {requests: {cpu: 10m}, limits: {cpu: 100m}}"))
		}
		rig.Must(t, b.patch(object, label(now)))
		if round%3 > 0 {
			rig.Must(t, b.patch(object, disguise))
		}
		if round%3 > 1 {
			rig.Must(t, b.Objects.Delete(t.Context(), object))
		}
		for step := range 8 {
			next, size, way, err := now, 1+random.IntN(3), "", error(nil)
			rig.Must(t, b.Objects.Get(t.Context(), client.ObjectKeyFromObject(object), object))
			switch choice := random.IntN(5); {
			case choice == 0:
				way, next.capped = "label", !now.capped
				if now.capped && (now.evil || now.size > 2) {
					t.Fatalf("a selected object breaks the rule: %+v", now)
				}
				if isPod && step%2 == 0 {
					way = "status"
					err = b.patchPart(object, "status", string(rig.Try(yaml.YAMLToJSON([]byte(label(next)))).Must(t)))
				} else {
					err = b.patch(object, label(next))
				}
			case isPod && choice < 3:
				way, next.size = "resize", size
				err = b.patchPart(object, "resize", fmt.Sprintf(`{"spec":{"containers":[{"name":"app","resources":{"limits":{"cpu":"%d00m"}}}]}}`, size))
			case isPod:
				image := []string{"good", "evil"}[choice-3]
				way, next.evil = "debug", now.evil || image == "evil"
				err = b.patchPart(object, "ephemeralcontainers", fmt.Sprintf(`{"spec":{"ephemeralContainers":[{"name":"d%d","image":%q}]}}`, step, image))
			case choice == 1:
				way, next.size = "scale", size
				err = b.scale(object, int32(size)) //nolint:gosec // it is small
			case choice == 2:
				way, next.size = "patch", size
				err = b.patch(object, fmt.Sprintf("spec: {replicas: %d}", size))
			case choice == 3:
				way, next.size = "update", size
				rig.Must(t, unstructured.SetNestedField(object.Object, int64(size), "spec", "replicas"))
				err = b.Objects.Update(t.Context(), object)
			default:
				way, next.size = "apply", size
				applied := b.object(fmt.Sprintf("apiVersion: apps/v1, kind: Deployment, metadata: {name: %s}, spec: {replicas: %d}", object.GetName(), size))
				err = b.Objects.Apply(t.Context(), client.ApplyConfigurationFromUnstructured(applied), client.FieldOwner("user"), client.ForceOwnership)
			}
			if next.capped && (next.evil || next.size > 2) {
				counts[way]++
				expectError(t, err, refused)
			} else {
				rig.Must(t, rig.Expect(err == nil, "a %s from %+v to %+v: %v", way, now, next, err))
				now = next
			}
		}
	}
	if len(counts) != 8 {
		t.Errorf("not every way was refused: %v", counts)
	}
}

func TestARuleAboutTheRequestIsNeverAnOldViolation(t *testing.T) {
	rig.Long(t)
	in := install(t)
	in.Up(1)
	const held = "metadata: {finalizers: [corp.example/hold], labels: {frozen: a}}"
	for name, c := range map[string]struct{ match, rule string }{
		"the requester":          {"pods; operations: [UPDATE]", `require: "'sre' in request.userInfo.groups"`},
		"the requester or a fix": {"pods; operations: [UPDATE]", `require: "'sre' in request.userInfo.groups || has(object.spec.hostname)"`},
		"a freeze":               {"pods; operations: [UPDATE]", `require: "false"`},
		"a freeze by label":      {"pods; operations: [UPDATE]", `when: "'frozen' in object.metadata.labels", require: "false"`},
		"a freeze by namespace":  {"pods; operations: [UPDATE]", `require: "!has(namespaceObject.metadata.labels.tenant)"`},
		"a rule for updates":     {"pods; timeoutSeconds: 5", `require: "request.operation == 'CREATE' || has(object.spec.hostname)"`},
	} {
		t.Run(name, func(t *testing.T) {
			b := newBench(t, in)
			b.enforceMatch(c.match, "- {name: r, "+c.rule+"}")
			pod := b.create(held)
			expectError(t, b.patch(pod, "metadata: {labels: {a: b}}"), refused)
			expectError(t, b.debug(pod, "d"), refused)
			expectError(t, b.patch(pod, "metadata: {finalizers: null, labels: {a: b}}"), refused)
			rig.Must(t, b.Objects.Delete(t.Context(), pod))
			rig.Must(t, b.patch(pod, "metadata: {finalizers: null}"))
		})
	}
	for name, c := range map[string]struct{ match, rule string }{
		"who may debug":         {"pods/ephemeralcontainers; timeoutSeconds: 5", `require: "'sre' in request.userInfo.groups"`},
		"what may be debugged":  {"pods/ephemeralcontainers; timeoutSeconds: 5", `require: "'debuggable' in object.metadata.labels"`},
		"debugging as a CREATE": {"pods, pods/ephemeralcontainers; operations: [CREATE]", `each: containers, require: "container.name != 'd'"`},
	} {
		t.Run(name, func(t *testing.T) {
			b := newBench(t, in)
			b.enforceMatch(c.match, "- {name: r, "+c.rule+"}")
			expectError(t, b.debug(b.create(held), "d"), refused)
		})
	}
	t.Run("scaling", func(t *testing.T) {
		b := newBench(t, in)
		b.enforceMatch("deployments; operations: [UPDATE]", `- {name: r, require: "'sre' in request.userInfo.groups"}`)
		expectError(t, b.scale(b.create(workload("Deployment", "")), 3), refused)
	})
}

func TestAMatchThatNamesAVersionSeesOnlyThatVersion(t *testing.T) {
	b := newBench(t, install(t))
	b.Up(1)
	group := b.name + ".example.com"
	const second = "versions: [{name: v2, served: true, storage: false, schema: {openAPIV3Schema: {type: object}}}, "
	b.MustApply(t, strings.Replace(crd("gears", "Gear", group, "Namespaced"), "versions: [", second, 1))
	b.enforce("gears.v1."+group, `rules: [{name: r, require: "false", message: "saw ${object.apiVersion}"}]`)
	rig.Await(t, "the conversion", func() error {
		_, err := b.try("apiVersion: " + group + "/v2, kind: Gear")
		return rig.ExpectText(fmt.Sprint(err), "saw "+group+"/v1")
	})
	rig.Must(t, b.PutPolicy(rig.CollectWarnings(t.Context(), &b.warnings), "typo", b.policy("gears.v3."+group, `rules: [{name: r, require: "true"}]`)))
	b.expectWarning("version v3 of gears." + group)
}

func TestAWorkloadGetsNoFalseWarningAboutItsPodsOwnerOrRequester(t *testing.T) {
	b := newBench(t, install(t))
	b.Up(1)
	b.enforce("pods", `rules:
- {name: owner, lineage: {}}
- {name: owned, require: "owner != null && owner.kind == 'Deployment' && 'graft.sh/owner.name' in object.metadata.labels"}
- {name: controller, require: "request.userInfo.username.endsWith(':replicaset-controller')"}`)
	b.create(workload("Deployment", ""))
	rig.Must(t, rig.Expect(b.warnings == nil, "it got %q", b.warnings))
	b.create(workload("DaemonSet", ""))
	b.expectWarning("its Pods would be refused", `rule "owned"`, `rule "controller"`)

	b.warnings = nil
	faulty := b.policy("pods", `rules: [{name: r, set: {spec: {hostname: "${object.metadata.labels.team}"}}}]`)
	rig.Must(t, b.PutPolicy(rig.CollectWarnings(t.Context(), &b.warnings), b.name, faulty))
	b.expectWarning("write object.metadata.?labels.?team.orValue(...)")
}

func TestDriftRefusesANamespaceThatGraftIsNotIn(t *testing.T) {
	in := install(t)
	in.UpLabelling(1)
	_, err := in.Graft(t, "drift", "-n", in.Workloads, "--webhook-config", in.Configurations)
	expectError(t, err, "exit status 2", "there is no Graft in namespace", "use --in")
}
