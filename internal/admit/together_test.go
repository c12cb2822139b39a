package admit_test

import (
	"fmt"
	"strings"
	"testing"

	"graft.sh/graft/internal/admit"
	"graft.sh/graft/internal/jsontree"
	"graft.sh/graft/internal/kube/resource"
)

var deployments = resource.Name{Group: "apps", Resource: "deployments"}

func deployment(metadata, containers string) string {
	return fmt.Sprintf(`{metadata: {name: a, %s},
		spec: {selector: {matchLabels: {a: b}}, template: {metadata: {labels: {a: b}}, spec: {containers: [%s]}}}}`, metadata, containers)
}

func TestAFinishedPodLosesItsFinalizerUnlessAPolicyIsAboutThose(t *testing.T) {
	stored := strings.Replace(plainPod, "name: p", "name: p, finalizers: [batch.kubernetes.io/job-tracking]", 1)
	for rule, want := range map[string]string{
		`set: {metadata: {labels: {a: b}}}`:                                    "",
		`set: {metadata: {labels: {a: "${object.spec.hostname}"}}}`:            "",
		`require: "object.spec.hostname != ''"`:                                "",
		`append: {metadata: {finalizers: [batch.kubernetes.io/job-tracking]}}`: "job-tracking",
		`require: "size(object.metadata.finalizers) > 0"`:                      "no such key",
	} {
		a := chainOf(t, nil, "name: a, "+onPods+"rules: [{name: r, "+rule+"}]").Admit(t.Context(), submit(t, resource.Pods, plainPod, stored))
		if want != "" {
			expectText(t, fmt.Sprint(a.Object, a.Refusals()), want)
		} else if !a.Allows() || a.Defaultings != nil {
			t.Errorf("%s gives %q, and %s", rule, a.Refusals(), a.Object)
		}
	}
}

func TestAnOldViolationThatIsCopiedIsANewOne(t *testing.T) {
	chain := chainOf(t, nil, `name: a, match: [{resources: [deployments]}],
		rules: [{name: r, each: "spec.template.spec.containers[*].securityContext.capabilities.add", require: "item != 'SYS_ADMIN'"}]`)
	const admin = "{name: %s, image: i, securityContext: {capabilities: {add: [SYS_ADMIN]}}}"
	old := fmt.Sprintf(admin, "old")
	for added, isAllowed := range map[string]bool{"{name: new, image: i}": true, fmt.Sprintf(admin, "new"): false} {
		if a := chain.Admit(t.Context(), submit(t, deployments, deployment("", old+", "+added), deployment("", old))); a.Allows() != isAllowed {
			t.Errorf("%s gets %q", added, a.Refusals())
		}
	}
}

func TestALabelThatAPolicyGivesGetsNoOlderWorkloadRefused(t *testing.T) {
	chain := chainOf(t, nil, "name: a, match: [{resources: [deployments]}], rules: [{name: r, default: {metadata: {labels: {tier: one}}}}]",
		`name: b, match: [{resources: [deployments], objectSelector: {matchLabels: {tier: one}}}],
		rules: [{name: r, each: containers, require: "has(container.resources.requests)"}]`)
	const app = "{name: app, image: i}"
	if a := chain.Admit(t.Context(), submit(t, deployments, deployment("annotations: {a: b}", app), deployment("", app))); !a.Allows() {
		t.Errorf("an annotation gets %q", a.Refusals())
	}
	if a := chain.Admit(t.Context(), submit(t, deployments, deployment("", app), deployment("labels: {tier: two}", app))); a.Allows() {
		t.Error("an update that brings it into the match is spared")
	}
	chain.Set = admit.NewSet(chain.Find("b"), chainOf(t, nil,
		"name: a, match: [{resources: [deployments], operations: [UPDATE]}], rules: [{name: r, set: {metadata: {labels: {tier: one}}}}]").Find("a"))
	if a := chain.Admit(t.Context(), submit(t, deployments, deployment("annotations: {a: b}", app), deployment("", app))); a.Allows() {
		t.Error("a label that only an update gives is a way around the rule")
	}
}

func TestTakingALabelOffBringsNoOlderDefault(t *testing.T) {
	chain := chainOf(t, nil, `name: a, match: [{resources: [deployments]}], rules: [
		{name: old, each: containers, default: {securityContext: {runAsNonRoot: true}}},
		{name: strict, when: "has(object.metadata.labels)", each: containers, default: {securityContext: {readOnlyRootFilesystem: true}}}]`)
	const app = "{name: app, image: i}"
	a := chain.Admit(t.Context(), submit(t, deployments, deployment("", app), deployment("labels: {strict: a}", app)))
	if !a.Allows() || strings.Contains(a.Object, "runAsNonRoot") {
		t.Errorf("got %q, and %s", a.Refusals(), a.Object)
	}
}

func TestADefaultGivesWayToASetInEitherOrder(t *testing.T) {
	for _, c := range []struct{ defaults, set, want string }{
		{"resources: {requests: {memory: 256Mi}}", "resources: {limits: {memory: 128Mi}}", "resources: {requests: {memory: 128Mi}, limits: {memory: 128Mi}}"},
		{"resources: {limits: {cpu: 100m}}", "resources: {requests: {cpu: 200m}}", "resources: {requests: {cpu: 200m}, limits: {cpu: 200m}}"},
		{"securityContext: {allowPrivilegeEscalation: false}", "securityContext: {privileged: true}", "securityContext: {privileged: true}"},
		{"securityContext: {runAsNonRoot: true}", "securityContext: {runAsUser: 0}", "securityContext: {runAsUser: 0}"},
	} {
		for _, name := range []string{"a", "z"} {
			a := chainOf(t, nil, "name: m, "+onPods+"rules: [{name: r, each: containers, default: {"+c.defaults+"}}]",
				"name: "+name+", "+onPods+"rules: [{name: r, each: containers, set: {"+c.set+"}}]").Admit(t.Context(), submit(t, resource.Pods, plainPod))
			want := jsontree.Literal(toJSON(t, "{"+c.want+"}")).Children()[0]
			if got := jsontree.Literal(a.Object).At("spec", "containers").Items()[0].Get(want.Key()); !jsontree.Equal(got, want) {
				t.Errorf("%s, set by policy %s, gives %s", c.set, name, got.JSON())
			}
		}
	}
	own := strings.Replace(plainPod, "name: app", "name: app, resources: {requests: {cpu: 300m}}", 1)
	a := chainOf(t, nil, "name: a, "+onPods+`rules: [{name: a, each: containers, default: {resources: {requests: {memory: 1Mi}}}},
		{name: b, each: containers, set: {resources: {limits: {cpu: 200m, memory: 2Mi}}}}]`).Admit(t.Context(), submit(t, resource.Pods, own))
	expectIn(t, a.Object, "{spec: {containers: [{resources: {requests: {cpu: 300m, memory: 1Mi}}}]}}")
}

func TestSidecarsShareAVolumeThatAPolicyBetweenThemAddsTo(t *testing.T) {
	sidecar := func(name string) string {
		return fmt.Sprintf("name: %s, %srules: [{name: r, sidecar: {container: {name: %[1]s, image: i}, volumes: [{name: v, emptyDir: {}}]}}]", name, onPods)
	}
	chain := chainOf(t, nil, sidecar("a"), "name: m, "+onPods+"rules: [{name: r, each: spec.volumes, default: {emptyDir: {sizeLimit: 1Gi}}}]", sidecar("z"))
	expectIn(t, chain.Admit(t.Context(), submit(t, resource.Pods, plainPod)).Object, "{spec: {initContainers: [{name: a}, {name: z}]}}")
	own := strings.Replace(plainPod, "spec: {", "spec: {volumes: [{name: v, emptyDir: {medium: Memory}}], ", 1)
	a := chain.Admit(t.Context(), submit(t, resource.Pods, own))
	expectText(t, a.Refusals(), "a different volume has it")
}

func TestUnderWarnAPolicyForetellsNoRefusalThatItWouldMend(t *testing.T) {
	for field, refuses := range map[string]bool{"requests": false, "limits": true} {
		a := chainOf(t, nil, "name: a, mode: Warn, "+onPods+`rules: [{name: a, each: containers, default: {resources: {requests: {cpu: 50m}}}},
			{name: b, each: containers, require: "has(container.resources.`+field+`)"}]`).Admit(t.Context(), submit(t, resource.Pods, plainPod))
		if expectText(t, a.Warnings, "would change"); strings.Contains(fmt.Sprint(a.Warnings), "would refuse") != refuses || strings.Contains(a.Object, "50m") {
			t.Errorf("requiring %s gives %q, and %s", field, a.Warnings, a.Object)
		}
	}
}

func TestAnEmptyListOfArgumentsIsNone(t *testing.T) {
	a := chainOf(t, nil, "name: a, match: [{resources: [rollouts.corp.example]}], rules: [{name: r, each: containers, append: {args: [--trace]}}]").
		Admit(t.Context(), submit(t, resource.Name{Group: "corp.example", Resource: "rollouts"}, deployment("", "{name: a, image: i, args: [], command: []}")))
	if expectText(t, a.Warnings, "image's CMD"); strings.Contains(a.Object, "--trace") {
		t.Errorf("got %s", a.Object)
	}
}
