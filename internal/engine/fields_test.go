package engine_test

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"testing"

	"graft.sh/graft/internal/admit"
	"graft.sh/graft/internal/engine"
	"graft.sh/graft/internal/jsontree"
	"graft.sh/graft/internal/kube/resource"
	"graft.sh/graft/internal/rig"
)

// oneIngress is a Cluster that keeps of its Ingress what it is asked for, or all.
type oneIngress struct {
	engine.NoCluster
	keepsAll bool
	given    *string
}

func (c oneIngress) Get(_ context.Context, in resource.Selection, _, _ string) (string, error) {
	*c.given = `{"metadata":{"name":"a","namespace":"n","labels":{"x":"1","y":"2"},"annotations":{"bulk":"BULK"}},` +
		`"spec":{"class":"c","rules":[{"host":"h"},{"host":"g","path":"PATH"}],"tls":null}}`
	if !c.keepsAll {
		*c.given = in.Fields.Apply(*c.given)
	}
	return *c.given, nil
}

func (c oneIngress) List(ctx context.Context, in resource.Selection, _ string) ([]string, error) {
	object, err := c.Get(ctx, in, "", "")
	return []string{object}, err
}

func TestAnExpressionGivesTheSameOnWhatIsKeptForIt(t *testing.T) {
	for source, readsBulk := range map[string]bool{
		"size(LIST)": false, "LIST[0].spec.class": false, "LIST.map(i, i.metadata.labels)": false, "LIST.all(n, i, i.spec.class == 'c')": false,
		"LIST.filter(i, has(i.spec.tls)).map(i, i.spec.rules)": false, "LIST.map(i, 'y' in i.metadata.labels)": false,
		"LIST.map(i, i.spec.rules.map(i, i.host))": false, "variables.some.exists(i, i.spec.?rules.orValue([]).exists(r, r.host == 'h'))": false,
		"variables.again[0].spec": false, "ONE.hasValue()": false, "ONE.?spec.class.orValue('')": false, "variables.spec.class": false,
		"LIST": true, "LIST[0]": true, "variables.some": true, "variables['some'][0].metadata": true, "variables.first.metadata": true,
		"LIST.filter(i, true)": true, "LIST.map(i, i)[0].metadata": true, "LIST.map(i, [i])": true, "LIST.map(i, i.metadata.map(k, k))": true,
		"LIST.map(i, i.metadata[string('annot' + 'ations')])": true, "cel.bind(l, LIST, l[0].metadata)": true, "LIST + LIST": true,
		"LIST.map(i, [1].map(j, i))": true, "LIST.transformList(n, i, i)": true, "LIST.sortBy(i, i.spec.class)": true,
		"LIST.transformMap(n, i, i)[0]": true, "ONE": true, "ONE.optMap(i, i.metadata)": true, "json.encode(ONE.value())": true,
	} {
		variables := "{name: some, expression: \"LIST.filter(i, i.metadata.labels.x == '1')\"}, {name: again, expression: variables.some}," +
			"{name: spec, expression: \"ONE.value().spec\"}"
		if strings.Contains(source, "first") {
			variables += ", {name: first, expression: \"LIST[0]\"}"
		}
		text := strings.NewReplacer("LIST", "list('ingresses', '')", "ONE", "lookup('ingresses', 'n', 'a')").Replace(fmt.Sprintf(
			"%smatch: [{resources: [pods]}]\nlookups: [ingresses]\nvariables: [%s]\nrules: [{name: r, set: {metadata: {annotations: {a: %q}}}}]",
			header, variables, "is ${"+source+"}"))
		set := admit.NewSet(rig.Try(engine.Load("p.yaml", []byte(text))).Must(t)...)
		var given string
		run := func(keepsAll bool) string {
			a := admit.Chain{Set: set, Cluster: oneIngress{keepsAll: keepsAll, given: &given}}.Admit(t.Context(),
				admit.Submission{Resource: resource.Pods, Namespace: "n", Object: `{"metadata":{},"spec":{}}`})
			rig.Must(t, a.Fault)
			return a.Object
		}
		if want, got := run(true), run(false); got != want || strings.Contains(given, "BULK") != readsBulk {
			t.Errorf("%s gives %s, on %s; want %s", source, got, given, want)
		}
	}
}

func TestAListByValueHasOnlyTheObjectsWithItAtThatPath(t *testing.T) {
	for arguments, want := range map[string]int{
		"'spec.rules.host', 'g'": 1, "'spec.class', 'c'": 1, "'spec.rules.host', 'c'": 0, "'spec.rules', 'g'": 0, "'spec.tls', ''": 0,
	} {
		text := fmt.Sprintf("%smatch: [{resources: [pods]}]\nlookups: [ingresses]\n"+
			`rules: [{name: r, require: "size(list('ingresses', '', %s)) == %d"}]`, header, arguments, want)
		var given string
		chain := admit.Chain{Set: admit.NewSet(rig.Try(engine.Load("p.yaml", []byte(text))).Must(t)...), Cluster: oneIngress{given: &given}}
		a := chain.Admit(t.Context(), admit.Submission{Resource: resource.Pods, Object: `{"metadata":{},"spec":{}}`})
		if !a.Allows() || (strings.Contains(arguments, "host") && strings.Contains(given, "PATH")) {
			t.Errorf("%s gives %v, on %s", arguments, a.Refusals(), given)
		}
	}
}

// expiring ends after it has been asked some times.
type expiring struct {
	context.Context
	asked *int
}

func (c expiring) Err() error {
	if *c.asked++; *c.asked > 1000 {
		return context.DeadlineExceeded
	}
	return nil
}

func TestALoopStopsAtTheDeadlineAndIsAFaultOfNoObjects(t *testing.T) {
	text := header + "match: [{resources: [pods]}]\nrules: [{name: r, require: 'object.spec.args.all(a, a == 1) || true'}]"
	chain, asked := admit.Chain{Set: admit.NewSet(rig.Try(engine.Load("p.yaml", []byte(text))).Must(t)...), Cluster: engine.NoCluster{}}, 0
	a := chain.Admit(expiring{t.Context(), &asked},
		admit.Submission{Resource: resource.Pods, Object: `{"metadata":{},"spec":{"args":[` + strings.Repeat("1,", 50_000) + `1]}}`})
	if !engine.IsUnreadable(a.Fault) || asked > 1010 {
		t.Errorf("after %d turns the fault is %v", asked, a.Fault)
	}
}

func TestAPatternFromTheObjectIsBounded(t *testing.T) {
	for _, use := range []string{"'ab'.matches(P)", "matches('ab', P + '')", "'ab'.find(P) != ''", "regex.extractAll('ab', P) != []"} {
		text := fmt.Sprintf("%smatch: [{resources: [pods]}]\nrules: [{name: r, require: %q}]", header, strings.Replace(use, "P", "object.metadata.name", 1))
		chain := admit.Chain{Set: admit.NewSet(rig.Try(engine.Load("p.yaml", []byte(text))).Must(t)...), Cluster: engine.NoCluster{}}
		for pattern, fits := range map[string]bool{"a[b-z]{1,63}": true, strings.Repeat("a{1000}", 100): false, strings.Repeat("a", 1025): false} {
			a := chain.Admit(t.Context(), admit.Submission{Resource: resource.Pods, Object: `{"metadata":{"name":"` + pattern + `"}}`})
			if a.Allows() != fits || (!fits && !strings.Contains(fmt.Sprint(a.Fault), "at most 1,024")) {
				t.Errorf("%s with %.20s gives %v", use, pattern, a.Refusals())
			}
		}
	}
}

func TestWhatRulesBuildIsChargedAndChangesNoResult(t *testing.T) {
	var containers []string
	for i := range 500 {
		containers = append(containers, fmt.Sprintf(`{"name":"c%d"}`, i))
	}
	object := fmt.Sprintf(`{"metadata":{"annotations":{"a":%q}},"spec":{"containers":[%s]}}`, strings.Repeat("x", 2000), strings.Join(containers, ","))
	const text = "object.metadata.annotations.a"
	for rule, builds := range map[string]int{
		`require: "size(` + text + `.replace('x', 'y')) == 2000"`:                          0,
		`require: "size(` + text + `.replace('x', ` + text + `)) == 4000000 || false"`:     4_000_000,
		`require: "size(object.spec.containers.map(c, c.name + ` + text + `)) == 500"`:     1_000_000,
		`require: "size(object.spec.containers.map(c, ` + text + `.upperAscii())) == 500"`: 1_000_000,
		`each: containers, set: {env: [{name: A, value: "${` + text + `}"}]}`:              1_000_000,
	} {
		p := rig.Try(engine.Load("p.yaml", []byte(header+"match: [{resources: [pods]}]\nrules: [{name: r, "+rule+"}]"))).Must(t)
		chain, charged := admit.Chain{Set: admit.NewSet(p...), Cluster: engine.NoCluster{}}, 0
		submission := admit.Submission{Resource: resource.Pods, Object: object}
		submission.Charge = func(_ context.Context, values int) error {
			charged += values * jsontree.NodeSize
			return nil
		}
		if a := chain.Admit(t.Context(), submission); !a.Allows() || charged < builds || charged > 8*builds {
			t.Errorf("%s is charged %d bytes for %d, and gives %v", rule, charged, builds, a.Refusals())
		}
		submission.Charge = func(context.Context, int) error { return errors.New("no room") }
		if a := chain.Admit(t.Context(), submission); builds > 0 && !engine.IsUnreadable(a.Fault) {
			t.Errorf("with no room, %s gives the fault %v", rule, a.Fault)
		}
	}
}
