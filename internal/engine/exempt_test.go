package engine_test

import (
	"context"
	"fmt"
	"strings"
	"testing"
	"time"

	"graft.sh/graft/internal/admit"
	"graft.sh/graft/internal/engine"
	"graft.sh/graft/internal/kube/resource"
)

func TestVariablesAreLazyAndSeeTheRequestAsItArrived(t *testing.T) {
	patchCase{
		fields: `variables: [{name: broken, expression: object.nope}, {name: labels, expression: object.metadata.labels}, {name: count, expression: size(variables.labels)}]
when: "!has(object.metadata.labels.a)"`,
		rule:   `set: {metadata: {labels: {a: b}}}; set: {metadata: {labels: {before: "${variables.count}", now: "${size(object.metadata.labels)}"}}}`,
		object: `{metadata: {labels: {}}}`,
		patch:  `[{op: add, path: /metadata/labels/a, value: b}, {op: add, path: /metadata/labels/before, value: "0"}, {op: add, path: /metadata/labels/now, value: "1"}]`,
	}.run(t)
}

func TestWhatAVariableReadsCountsForItsRules(t *testing.T) {
	through := func(expression string) *engine.Policy {
		return load(t, "deployments", fmt.Sprintf("- {name: r, require: variables.b}\nvariables: [{name: a, expression: %q}, {name: b, expression: variables.a}]", expression))
	}
	if !through("namespaceObject != null").Needs.Namespaces || through("true").Needs.Namespaces {
		t.Error("the namespaces are not cached exactly when a variable reads them")
	}
	if through("object.spec.replicas < 3").Match[0].Guards == nil {
		t.Error("scaling is not guarded")
	}
	const large = `{"spec":{"replicas":5}}`
	for expression, denied := range map[string]bool{"object.spec.replicas < 3": false, "request.userInfo.username == 'ann'": true} {
		p := through(expression)
		request := review(t, admit.Submission{Resource: p.Resources()[0], Object: large, OldObject: large, User: "bob"})
		if decision, err := validate(t, p, request, shop); err != nil || (decision.Denial != "") != denied {
			t.Errorf("%s: an update got %+v, %v", expression, decision, err)
		}
		request.UserUnknown = true
		if decision, _ := validate(t, p, request, shop); decision.Denial != "" {
			t.Errorf("%s: with no known user, it got %+v", expression, decision)
		}
	}
}

func TestAnExemptionNeedsEveryOneOfItsFields(t *testing.T) {
	lastMoment := time.Date(2027, 3, 31, 23, 59, 59, 0, time.UTC)
	for item, exempt := range map[string]bool{
		`{namespaces: ["sh*"]}`: true, `{namespaces: [sh]}`: false,
		`{users: [ann], groups: [sre]}`: true, `{users: [ann], groups: [dev]}`: false, `{users: [bob]}, {groups: ["s*"]}`: true,
		`{objectSelector: {matchLabels: {a: b}}}`: true, `{objectSelector: {matchLabels: {a: c}}}`: false,
		`{rules: [r]}`: true, `{rules: [other]}`: false,
		`{until: 2027-03-31}`: true, `{until: 2027-03-30}`: false, `{until: "2027-04-01T01:00:00+02:00"}`: false,
	} {
		p := load(t, "pods", "- {name: r, require: false}\n- {name: other, require: true}\nexempt: ["+strings.TrimSuffix(item, "}")+", reason: why}]")
		request := review(t, admit.Submission{Resource: resource.Pods, Object: `{"metadata":{"labels":{"a":"b"}}}`, User: "ann", Groups: []string{"sre"}})
		request.Now = lastMoment
		decision, err := validate(t, p, request, shop)
		audited := strings.Contains(string(decision.AppendReview(nil)), `"exempt":"p/r (why)`)
		if err != nil || (decision.Denial == "") != exempt || audited != exempt {
			t.Errorf("%s: got %s, %v", item, decision.AppendReview(nil), err)
		}
	}
}

func TestAnObjectThatWasLeftOutHasNoOldViolation(t *testing.T) {
	const marked, plain = `{"metadata":{"labels":{"skip":"x"}},"bad":1}`, `{"metadata":{"labels":{}},"bad":1}`
	for fields, denied := range map[string]bool{
		`exempt: [{objectSelector: {matchLabels: {skip: x}}}]`: true, `when: "!has(object.metadata.labels.skip)"`: true,
		`exempt: [{until: 2020-01-01}]`: false, `exempt: [{users: [ann]}]`: false,
	} {
		p := load(t, "configmaps", "- {name: r, require: '!has(object.bad)'}\n"+fields)
		decision, err := validate(t, p, review(t, admit.Submission{Resource: resource.ConfigMaps, Object: plain, OldObject: marked}), shop)
		if err != nil || (decision.Denial != "") != denied {
			t.Errorf("%s: got %+v, %v", fields, decision, err)
		}
	}
}

func TestWarnModeSaysWhatEachRuleWouldDo(t *testing.T) {
	p := load(t, "pods", "- {name: a, set: {metadata: {labels: {a: b}}}}\n- {name: b, set: {}}\n- {name: c, require: false}\n- {name: d, require: object.nope}\nmode: Warn")
	request := review(t, admit.Submission{Resource: resource.Pods, Object: "{}"})
	mutated, _ := mutate(t, p, request, shop)
	expectText(t, fmt.Sprint(mutated.Results)+string(mutated.AppendReview(nil)), "[{a would_change  <nil>} {b passed  <nil>}]", `{"would-change-`, `":"p/a"}`)
	validated, _ := validate(t, p, request, shop)
	expectText(t, fmt.Sprint(validated.Results)+string(validated.AppendReview(nil)), "[{c would_refuse  <nil>} {d fault ", `"would-refuse":"p/c"`)
}

// shelf is a Cluster that narrows nothing itself.
type shelf struct {
	engine.Cluster
	objects []string
}

func (s shelf) List(context.Context, resource.Selection, string) ([]string, error) {
	return s.objects, nil
}

func (s shelf) Get(_ context.Context, _ resource.Selection, _, name string) (string, error) {
	return s.objects[name[0]-'a'], nil
}

func TestALookupSeesOnlyWhatItDeclares(t *testing.T) {
	const object = `{"metadata":{"namespace":%q,"name":%q,"labels":{"site":%q}}}`
	cluster := shelf{objects: []string{fmt.Sprintf(object, "y", "a", "on"), fmt.Sprintf(object, "x", "b", "on"), fmt.Sprintf(object, "x", "c", "off")}}
	for _, c := range []struct{ lookups, expression, fault string }{
		{`configmaps`, `list('cm', '').map(o, o.metadata.name) == ['b', 'c', 'a']`, ""},
		{`{resource: cm, namespace: x}, {resource: cm, name: b}`, `list('cm', '').map(o, o.metadata.name) == ['b', 'c']`, ""},
		{`{resource: cm, selector: {matchLabels: {site: "on"}}}`, `lookup('cm', 'x', 'b').hasValue() && !lookup('cm', 'x', 'c').hasValue()`, ""},
		{`{resource: cm, namespace: x}`, `!lookup('cm', request.namespace, 'a').hasValue()`, "lookups do not include configmaps named a in shop"},
		{`{resource: cm, namespace: x}`, `list('cm', request.namespace) == []`, "lookups do not include configmaps in shop"},
	} {
		p := load(t, "pods", fmt.Sprintf("- {name: r, require: %q}\nlookups: [%s]", c.expression, c.lookups))
		decision, err := validate(t, p, review(t, admit.Submission{Resource: resource.Pods, Object: "{}"}), cluster)
		if decision.Denial != "" || (err == nil) != (c.fault == "") {
			t.Errorf("%s: got %q, %v", c.expression, decision.Denial, err)
		}
		expectText(t, fmt.Sprint(err), c.fault)
	}
}

func TestAListThatIsTooLongToReadIsAFaultAndNoPass(t *testing.T) {
	cluster := shelf{objects: []string{`{"metadata":{"name":"a"},"l":[` + strings.Repeat("1,", 300_000) + `2]}`}}
	p := load(t, "pods", "- {name: r, require: \"list('cm', '').all(o, size(o.l) < 300000)\"}\nlookups: [cm]")
	_, err := validate(t, p, review(t, admit.Submission{Resource: resource.Pods, Object: "{}"}), cluster)
	expectText(t, fmt.Sprint(err), "values of configmaps")
}

func TestMistakesInTheWiderFieldsAreNamed(t *testing.T) {
	const rule = "- {name: r, require: true}\n"
	for text, want := range map[string]string{
		rule + "variables: [{name: a, expression: variables.b}, {name: b, expression: '1'}]":  `variable "a": no variable "b" is declared before this`,
		"- {name: r, require: variables.teir}\nvariables: [{name: tier, expression: 'true'}]": `"tier"`,
		"- {name: r, require: 'size(variables) > 0'}":                                         "read a variable by its name",
		rule + "variables: [{name: a-b, expression: '1'}]":                                    "letters, digits and underscores",
		rule + "variables: [{name: a, expression: container.name}]":                           "container exists only",
		rule + "when: '1'":                                  "the policy's when: the condition gives int",
		rule + "exempt: [{reason: why}]":                    "would exempt every request",
		rule + "exempt: [{objectSelector: {}}]":             "would exempt every object",
		rule + "exempt: [{rules: [rr]}]":                    `no rule "rr"`,
		rule + "exempt: [{until: 31.3.2027}]":               "expected a date",
		rule + "exempt: [{users: ['*']}]":                   "neither a name nor a prefix",
		rule + "podTemplates: [spec.a]":                     "is for custom resources",
		rule + "lookups: [{resource: nodes, namespace: a}]": "not in a namespace",
		"- {name: r, require: \"lookup('cm', 'a', 'b').hasValue()\"}\nlookups: [{resource: cm, name: c}]": "add it to the policy's lookups",
		"- {name: r, append: {metadata: {labels: {a: b}}}}":                                               "use default or set",
		"- {name: r, append: {spec: {}}, separator: ''}":                                                  "cannot be empty",
		"- {name: r, first: true, remove: [spec.os]}":                                                     "first goes only with append, default, set, sidecar",
		"- {name: r, remove: ['spec.${\"a\"}']}":                                                          "cannot be an expression",
	} {
		_, err := engine.Load("p.yaml", []byte(header+"match: [{resources: [pods]}]\nrules:\n"+text))
		expectText(t, fmt.Sprint(err), want)
	}
}
