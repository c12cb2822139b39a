package admit_test

import (
	"context"
	"fmt"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"graft.sh/graft/internal/admit"
	"graft.sh/graft/internal/jsontree"
	"graft.sh/graft/internal/kube/resource"
)

const (
	onPods   = "match: [{resources: [pods]}], "
	plainPod = `{metadata: {name: p, labels: {x: "yes"}}, spec: {containers: [{name: app, image: "redis:7"}]}}`
)

func TestLaterPoliciesSeeDefaultsThatStayOutOfThePatch(t *testing.T) {
	chain := chainOf(t, nil, "name: a, "+onPods+`rules: [{name: r, sidecar: {container: {name: s, image: "s:1", resources: {limits: {cpu: 1}}}}}]`,
		"name: b, "+onPods+`rules: [{name: r, each: containers, when: "container.name == 's'",
			set: {workingDir: "/${container.imagePullPolicy}/${container.resources.requests.cpu}"}}]`)
	result := chain.Mutate(t.Context(), request(t, submit(t, resource.Pods, plainPod)))
	want := toJSON(t, `[{op: add, path: /spec/initContainers,
		value: [{name: s, image: "s:1", resources: {limits: {cpu: "1"}}, restartPolicy: Always, workingDir: /IfNotPresent/1}]}]`)
	if result.Patch == nil || !jsontree.Equal(jsontree.Literal(string(result.Patch)), jsontree.Literal(want)) {
		t.Errorf("got %s, %q", result.Patch, result.Refusals())
	}
}

// From Kubernetes 1.37 on, a Pod with limits of its own reaches webhooks with no requests.
func TestNoRequestsAreWrittenForThePodItself(t *testing.T) {
	chain := chainOf(t, nil, "name: a, "+onPods+`rules: [{name: r, each: containers, set: {workingDir: /}}]`,
		"name: b, "+onPods+`rules: [{name: r, sidecar: {container: {name: s, image: s, resources: {requests: {cpu: 100m}}}}}]`)
	r := request(t, admit.Submission{Resource: resource.Pods, Namespace: "shop", Object: toJSON(t,
		`{metadata: {name: p}, spec: {resources: {limits: {cpu: "2"}}, containers: [{name: app, image: a, resources: {requests: {cpu: 500m}}}]}}`)})
	result := chain.Mutate(t.Context(), r)
	expectIn(t, r.Object.JSON(), `{spec: {initContainers: [{name: s, resources: {requests: {cpu: 100m}}}]}}`)
	if result.Warnings != nil || strings.Contains(string(result.Patch), "/spec/resources") {
		t.Errorf("got %s and %q", result.Patch, result.Warnings)
	}
}

func TestPoliciesThatNeverSettleGetAWarningAndNoRefusal(t *testing.T) {
	grows := onPods + `rules: [{name: grow, set: {metadata: {labels: {x: "${object.metadata.labels.x}s"}}}}]`
	result := chainOf(t, nil, "name: a, "+grows, "name: b, "+grows).Mutate(t.Context(), request(t, submit(t, resource.Pods, plainPod)))
	expectText(t, result.Warnings, "after 5 passes, by rules a/grow, b/grow")
	expectText(t, string(result.Patch), `"yesssssssssss"`)
}

func TestPoliciesThatUndoEachOtherSettleOnTheLast(t *testing.T) {
	setting := func(value string) string {
		return "name: " + value + ", " + onPods + "rules: [{name: r, set: {metadata: {labels: {x: " + value + "}}}}]"
	}
	admission := chainOf(t, nil, setting("b"), setting("a")).Admit(t.Context(), submit(t, resource.Pods, plainPod))
	if expectIn(t, admission.Object, "{metadata: {labels: {x: b}}}"); admission.Warnings != nil {
		t.Errorf("it warns: %q", admission.Warnings)
	}
}

func TestAFaultFollowsItsOwnPolicy(t *testing.T) {
	const broken = `rules: [{name: first, set: {metadata: {labels: {lost: x}}}}, {name: r, set: {metadata: {labels: {a: "${object.nope}"}}}}]`
	label := func(name string) string {
		return "name: " + name + ", " + onPods + "rules: [{name: r, set: {metadata: {labels: {" + name + ": x}}}}]"
	}
	ignored := chainOf(t, nil, label("a"), "name: b, match: [{resources: [pods], failurePolicy: Ignore}], "+broken, label("c"))
	admission := ignored.Admit(t.Context(), submit(t, resource.Pods, plainPod))
	expectIn(t, admission.Object, "{metadata: {labels: {a: x, c: x}}}")
	if !admission.Allows() || strings.Contains(admission.Object, "lost") || len(admission.Faults()) != 1 {
		t.Errorf("under Ignore it gave %s, %q", admission.Object, admission.Refusals())
	}
	admission = chainOf(t, nil, label("a"), "name: b, "+onPods+broken).Admit(t.Context(), submit(t, resource.Pods, plainPod))
	expectText(t, admission.Refusals(), `policy "b", rule "r"`)
}

func TestASlowPolicyUnderIgnoreCostsOnlyItsOwnChanges(t *testing.T) {
	asking := func(name, call, failurePolicy string) string {
		return fmt.Sprintf(`name: %s, match: [{resources: [pods], failurePolicy: %s}], calls: {%s: {url: "https://c.example"}},
			rules: [{name: r, set: {metadata: {labels: {%[1]s: "${call('%[3]s', 1)}"}}}}]`, name, failurePolicy, call)
	}
	synctest.Test(t, func(t *testing.T) {
		ctx, cancel := context.WithTimeout(t.Context(), admit.Patience(5*time.Second))
		defer cancel()
		chain := chainOf(t, newSite(), asking("a", "quick", "Fail"), asking("b", "slow", "Ignore"), asking("c", "slow", "Ignore"), asking("d", "quick", "Fail"))
		r := request(t, submit(t, resource.Pods, plainPod))
		result := chain.Mutate(ctx, r)
		expectIn(t, r.Object.JSON(), "{metadata: {labels: {a: answered, d: answered}}}")
		if !result.Allows() || len(result.Faults()) != 2 || ctx.Err() != nil {
			t.Errorf("got %q, with %d faults, and the time is up: %v", result.Refusals(), len(result.Faults()), ctx.Err())
		}
	})
}

// A countingContext counts the rules that run, since each first asks whether its time is up.
type countingContext struct {
	context.Context
	runs *int
}

func (c countingContext) Err() error {
	*c.runs++
	return nil
}

func TestAWorkloadsWarningsCostAFewRunsOfEachPolicy(t *testing.T) {
	const count = 30
	var texts []string
	for i := range count {
		texts = append(texts, fmt.Sprintf(`name: p%d, %srules: [{name: set, set: {metadata: {labels: {p%[1]d: x}}}}, {name: judge, require: "false"}]`, i, onPods))
	}
	s := submit(t, resource.Name{Group: "apps", Resource: "deployments"},
		`{apiVersion: apps/v1, kind: Deployment, metadata: {name: d}, spec: {selector: {matchLabels: {x: "yes"}}, template: `+plainPod+`}}`)
	runs := 0
	result := chainOf(t, newSite(), texts...).Validate(countingContext{context.WithoutCancel(t.Context()), &runs}, request(t, s))
	// Each sets and requires once. All but the last also look again at what the later ones did.
	if !result.Allows() || len(result.Warnings) != count || runs != 3*count-1 {
		t.Errorf("%d runs gave %q and %q", runs, result.Refusals(), result.Warnings)
	}
}

func TestASidecarWhoseImageALaterRuleReplacesIsNoImpostor(t *testing.T) {
	const sidecar = `{name: side, sidecar: {container: {name: agent, image: "acme/agent:1"}}}`
	const replace = `{name: replace, each: containers, when: "container.image == 'acme/agent:1'", set: {image: corp.example/fork}}`
	for _, chain := range []admit.Chain{
		chainOf(t, nil, "name: a, "+onPods+"rules: ["+sidecar+"]", "name: b, "+onPods+"rules: ["+replace+"]"),
		chainOf(t, nil, "name: a, "+onPods+"rules: ["+sidecar+", "+replace+"]"),
	} {
		admission := chain.Admit(t.Context(), submit(t, resource.Pods, plainPod))
		if expectIn(t, admission.Object, "{spec: {initContainers: [{image: corp.example/fork}]}}"); !admission.Allows() {
			t.Errorf("it is refused: %q", admission.Refusals())
		}
		admission = chain.Admit(t.Context(), submit(t, resource.Pods, `{spec: {containers: [{name: app, image: a}, {name: agent, image: pause}]}}`))
		expectText(t, admission.Refusals(), `rule "side": the sidecar needs the container name "agent"`)
	}
}

func TestWhatRulesPutBeforeASidecarStaysThereInASecondCall(t *testing.T) {
	const (
		setup = `{name: setup, first: true, default: {spec: {initContainers: [{name: setup, image: s}]}}}`
		proxy = `{name: proxy, first: true, sidecar: {container: {name: proxy, image: p}}}`
		logs  = `{name: logs, first: true, sidecar: {container: {name: logs, image: l}}}`
		app   = "containers: [{name: app, image: a}]"
	)
	for _, c := range []struct {
		policies  []string
		own, want string
	}{
		{[]string{setup + ", " + proxy}, "{name: own, image: o}", "setup proxy own"},
		{[]string{proxy, setup}, "{name: own, image: o}", "setup proxy own"},
		{[]string{setup, proxy}, "{name: own, image: o}", "proxy setup own"},
		{[]string{proxy, setup, logs}, "{name: own, image: o}", "logs setup proxy own"},
		{[]string{proxy + ", " + logs}, "{name: own, image: o}, {name: logs, image: l}, {name: proxy, image: p}", "proxy logs own"},
	} {
		var texts []string
		for i, rules := range c.policies {
			texts = append(texts, fmt.Sprintf("name: p%d, %srules: [%s]", i, onPods, rules))
		}
		chain, pod := chainOf(t, nil, texts...), "{spec: {initContainers: ["+c.own+"], "+app+"}}"
		for call := range 2 {
			r := request(t, submit(t, resource.Pods, pod))
			chain.Mutate(t.Context(), r)
			var names []string
			for _, container := range r.Object.At("spec", "initContainers").Items() {
				names = append(names, container.Get("name").Str())
			}
			if pod = r.Object.JSON(); strings.Join(names, " ") != c.want {
				t.Errorf("%s: call %d gives %s, want %s", c.policies, call+1, names, c.want)
			}
		}
	}
}

func TestASidecarKeepsWhatAnyOtherPolicyAppends(t *testing.T) {
	const sidecar = onPods + `rules: [{name: r, sidecar: {container: {name: agent, image: agent, args: [serve]}}}]`
	const trace = onPods + `rules: [{name: r, each: containers, append: {args: [--trace]}}]`
	const brought = `{spec: {containers: [{name: app, image: a}, {name: agent, image: agent, args: [idle]}]}}`
	for _, name := range []string{"a", "z"} {
		for _, pod := range []string{plainPod, brought} {
			admission := chainOf(t, nil, "name: m, "+sidecar, "name: "+name+", "+trace).Admit(t.Context(), submit(t, resource.Pods, pod))
			if args := jsontree.Literal(admission.Object).At("spec", "initContainers").Find("name", "agent").Get("args"); args.JSON() != `["serve","--trace"]` {
				t.Errorf("beside the policy %s, the sidecar of %s has %s", name, pod, args.JSON())
			}
		}
	}
}

func TestAMirrorForAnotherNamespaceHasNoSayInASidecar(t *testing.T) {
	chain := chainOf(t, nil, "name: a, "+onPods+`rules: [{name: r, sidecar: {container: {name: agent, image: acme/agent}}}]`,
		`name: b, match: [{resources: [pods], namespaceSelector: {matchLabels: {kubernetes.io/metadata.name: other}}}],
		rules: [{name: r, images: {docker.io: reg.lan}}]`)
	admission := chain.Admit(t.Context(), submit(t, resource.Pods, `{spec: {containers: [{name: app, image: a}, {name: agent, image: reg.lan/acme/agent}]}}`))
	expectIn(t, admission.Object, "{spec: {initContainers: [{name: agent, image: acme/agent}]}}")
}

func TestASecondCallMeetsTheDefaultTolerationsAgain(t *testing.T) {
	chain := chainOf(t, nil, "name: a, "+onPods+"rules: [{name: r, each: spec.tolerations, set: {key: pool}}]")
	admission := chain.Admit(t.Context(), submit(t, resource.Pods, `{spec: {tolerations: [{key: own}], containers: [{name: app, image: a}]}}`))
	if strings.Count(admission.Object, `"key":"pool"`) != 3 {
		t.Errorf("got %s", admission.Object)
	}
}

func TestADefaultFillsTheServiceNameThatTheServerSendsEmpty(t *testing.T) {
	chain := chainOf(t, nil, "name: a, match: [{resources: [statefulsets]}], rules: [{name: r, default: {spec: {serviceName: s}}}]")
	admission := chain.Admit(t.Context(), submit(t, resource.Name{Group: "apps", Resource: "statefulsets"}, `{spec: {serviceName: ""}}`))
	expectIn(t, admission.Object, "{spec: {serviceName: s}}")
}

func TestASecondApplyGetsBackWhatTheServerMadeOfARule(t *testing.T) {
	const (
		spread   = `{spec: {topologySpreadConstraints: [{topologyKey: zone, matchLabelKeys: [rev], labelSelector: {matchLabels: {a: b}%s}}]}}`
		template = `{spec: {template: {metadata: {labels: {job-name: j%s}}}}}`
	)
	for _, c := range []struct {
		of                     resource.Name
		rule, stored, manifest string
	}{
		{resource.Pods, "append: {spec: {topologySpreadConstraints: [{topologyKey: zone, matchLabelKeys: [rev]}]}}",
			fmt.Sprintf(spread, ", matchExpressions: [{key: rev, operator: In, values: [r1]}]"), fmt.Sprintf(spread, "")},
		{resource.Name{Group: "batch", Resource: "jobs"}, "remove: [spec.template.metadata.labels]",
			fmt.Sprintf(template, ""), fmt.Sprintf(template, ", own: x")},
	} {
		chain := chainOf(t, nil, fmt.Sprintf("name: a, match: [{resources: [%s]}], rules: [{name: r, %s}]", c.of, c.rule))
		r := request(t, admit.Submission{Resource: c.of, Namespace: "shop", Object: toJSON(t, c.manifest), OldObject: toJSON(t, c.stored)})
		if chain.Mutate(t.Context(), r); !jsontree.Equal(r.Object.Get("spec"), r.OldObject.Get("spec")) {
			t.Errorf("%s gives %s", c.rule, r.Object.JSON())
		}
	}
}
