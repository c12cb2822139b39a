//go:build !race

package engine_test

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"runtime"
	"strings"
	"testing"

	"graft.sh/graft/internal/admit"
	"graft.sh/graft/internal/engine"
	"graft.sh/graft/internal/kube/resource"
)

func numbered(count int, format string) string {
	var text strings.Builder
	for i := range count {
		fmt.Fprintf(&text, format, i)
	}
	return text.String()
}

func policyFor(resources, rules string) string {
	return header + "match: [{resources: [" + resources + "]}]\nrules:\n" + rules
}

func requiring(condition string) string {
	return policyFor("pods", fmt.Sprintf("- {name: r, require: %q}", condition))
}

const oneLabel = "- {name: r%d, set: {metadata: {labels: {a: b}}}}\n"

// growing makes policies that grow in each of the ways that a policy can. The usual size is 1.
var growing = map[string]func(size int) string{
	"policies": func(n int) string {
		return numbered(60*n, "---\n"+strings.Replace(policyFor("pods", "- {name: r, set: {metadata: {labels: {a: b}}}}\n"), "name: p\n", "name: p%d\n", 1))
	},
	"rules":     func(n int) string { return policyFor("pods", numbered(100*n, oneLabel)) },
	"resources": func(n int) string { return policyFor(numbered(20*n, "w%ds.example.com,"), numbered(10, oneLabel)) },
	"matches": func(n int) string {
		return header + "match: [" + numbered(30*n, "{resources: [pods], objectSelector: {matchLabels: {a: b%d}}},") + "]\nrules: [{name: r, set: {}}]"
	},
	"selector labels": func(n int) string {
		return header + "match: [{resources: [pods], objectSelector: {matchLabels: {" + numbered(300*n, "a%d: b,") + "}}}]\nrules: [{name: r, set: {}}]"
	},
	"labels": func(n int) string {
		return policyFor("pods", "- {name: r, set: {metadata: {labels: {"+numbered(300*n, "a%d: b,")+"}}}}")
	},
	"variables": func(n int) string {
		return policyFor("pods", "- {name: r, each: containers, set: {env: ["+numbered(200*n, "{name: a%d, value: b},")+"]}}")
	},
	"arguments": func(n int) string {
		return policyFor("pods", "- {name: r, each: containers, set: {args: ["+numbered(500*n, "a%d,")+"]}}")
	},
	"paths": func(n int) string {
		return policyFor("pods", "- {name: r, remove: ["+numbered(200*n, "metadata.labels.a%d,")+"]}")
	},
	"mirrors": func(n int) string {
		return policyFor("pods", "- {name: r, images: {"+numbered(200*n, "r%d.io: m.io/a%[1]d,")+"}}")
	},
	"escapes": func(n int) string {
		return policyFor("pods", "- {name: r, set: {metadata: {annotations: {a: '"+strings.Repeat("$${", 3000*n)+"'}}}}")
	},
	"expressions": func(n int) string {
		return policyFor("pods", numbered(20*n, "- {name: r%d, require: 'object.metadata.generation == %[1]d'}\n"))
	},
	"policy variables": func(n int) string {
		return requiring("true") + "\nvariables: [{name: v, expression: object.kind}," + numbered(40*n, "{name: v%d, expression: variables.v + object.a%[1]d},") + "]"
	},
	"exemptions": func(n int) string {
		return requiring("true") + "\nexempt: [" + numbered(50*n, "{users: [u%d], objectSelector: {matchLabels: {a: b}}},") + "]"
	},
	"a list": func(n int) string { return requiring("object.kind in [" + numbered(100*n, "'a%d',") + "]") },
	"loops": func(n int) string {
		return requiring(strings.Repeat("object.spec.containers.all(c, c.tty) || ", 10*n) + "true")
	},
	"a pattern": func(n int) string {
		return requiring("object.kind.matches(r'" + strings.Repeat(`\pLa{100}`, 5*n) + "')")
	},
}

// measure loads a file, and returns the bytes that stay, those that were allocated, and Graft's estimate.
func measure(t *testing.T, text string) (live, allocated, estimate int) {
	t.Helper()
	var before, after runtime.MemStats
	runtime.GC()
	runtime.GC() // the second empties the pools
	runtime.ReadMemStats(&before)
	policies, err := engine.Load("p.yaml", []byte(text))
	if err != nil {
		t.Fatal(err)
	}
	runtime.GC()
	runtime.GC()
	runtime.ReadMemStats(&after)
	for _, p := range policies {
		estimate += p.Size
	}
	runtime.KeepAlive(text)
	return int(after.HeapAlloc) - int(before.HeapAlloc), int(after.TotalAlloc - before.TotalAlloc), estimate //nolint:gosec // a heap is far below 2^63
}

func TestAPolicyTakesMemoryInProportionAndNoMoreThanItsEstimate(t *testing.T) {
	for name, policy := range growing {
		measure(t, policy(1)) // what is built on first use is not the policy's
		_, usual, _ := measure(t, policy(1))
		live, large, estimate := measure(t, policy(10))
		t.Logf("%s: ten times the input allocates %.1f times as much, and keeps %d bytes of an estimated %d", name, float64(large)/float64(usual), live, estimate)
		if large > 13*usual || live > estimate {
			t.Errorf("%s: that is too much", name)
		}
	}
	shipped, _ := filepath.Glob("../../config/policies/*/policy.yaml")
	for _, name := range shipped {
		text, err := os.ReadFile(name)
		if err != nil {
			t.Fatal(err)
		}
		measure(t, string(text))
		copies := ""
		for i := range 10 {
			copies += "\n---\n" + strings.ReplaceAll(string(text), "\nname: ", fmt.Sprintf("\nname: p%d", i))
		}
		if live, _, estimate := measure(t, copies); live > estimate {
			t.Errorf("ten of %s keep %d bytes, and the estimate is %d", name, live, estimate)
		}
	}
}

func BenchmarkLoad(b *testing.B) {
	for name, policy := range growing {
		for _, size := range []int{1, 10} {
			b.Run(fmt.Sprintf("%s/%d", name, size), func(b *testing.B) {
				for text := []byte(policy(size)); b.Loop(); {
					if _, err := engine.Load("p.yaml", text); err != nil {
						b.Fatal(err)
					}
				}
			})
		}
	}
}

func TestAPolicyThatIsTooMuchIsRefused(t *testing.T) {
	const memory = "more than 16 MiB of memory"
	for name, c := range map[string]struct{ text, want string }{
		"many rules for many resources": {policyFor(numbered(400, "w%ds.example.com,"), numbered(400, oneLabel)), memory},
		"a type that doubles":           {requiring("size([1]" + strings.Repeat(".map(x, {x: x})", 40) + ") > 0"), memory},
		"a pattern that repeats":        {requiring("object.kind.matches('" + strings.Repeat("a{1000}", 1000) + "')"), memory},
		"many generic literals":         {requiring("size([" + strings.Repeat("[],", 6000) + "]) > 0"), memory},
		"a long path":                   {policyFor("widgets.example.com", "- {name: r, remove: [spec"+strings.Repeat(".a", 400_000)+"]}"), memory},
		"many lookups":                  {"lookups: [" + numbered(1000, "w%ds.example.com,") + "]\n" + requiring("true"), "1000 items, and may have at most 500"},
		"aliases":                       {policyFor("pods", "- {name: r, each: containers, set: {args: [&a "+strings.Repeat("x", 100_000)+strings.Repeat(",*a", 5000)+"]}}"), "aliases expand too far"},
	} {
		if _, err := engine.Load("p.yaml", []byte(c.text)); !strings.Contains(fmt.Sprint(err), c.want) {
			t.Errorf("%s: got %.200v, want %q", name, err, c.want)
		}
	}
}

// A faultyContext is a way to make the compiler panic in the midst of its work.
type faultyContext struct{ context.Context }

func (faultyContext) Err() error { panic("a bug") }

func TestLoadingSurvivesAPanicAndStopsWhenAsked(t *testing.T) {
	lastError := func(ctx context.Context) (last error) {
		for _, last = range engine.LoadEach(ctx, "p.yaml", []byte(requiring("true"))) {
			continue
		}
		return last
	}
	if err := lastError(faultyContext{t.Context()}); !strings.Contains(fmt.Sprint(err), "p.yaml:1: Graft failed on this policy") {
		t.Errorf("a panic gave %v", err)
	}
	ended, end := context.WithCancel(t.Context())
	end()
	if err := lastError(ended); !errors.Is(err, context.Canceled) {
		t.Errorf("an interruption gave %v", err)
	}
}

// countingCluster has the objects whose names start with "large", and no others.
type countingCluster struct {
	engine.Cluster
	reads int
}

func (c *countingCluster) Get(_ context.Context, _ resource.Selection, _, name string) (string, error) {
	c.reads++
	if strings.HasPrefix(name, "large") {
		return `{"a":"` + strings.Repeat("x", 1<<20) + `"}`, nil
	}
	return "", nil
}

// doubling declares variables of which each is eight times as large as the one before.
var doubling = func() string {
	text := "variables:\n- {name: v0, expression: '[1]'}\n"
	for i := range 9 {
		text += fmt.Sprintf("- {name: v%d, expression: '[%s]'}\n", i+1, strings.Repeat(fmt.Sprintf("variables.v%d,", i), 8))
	}
	return text
}()

// annotateEach sets an environment variable in each of some containers.
func annotateEach(t *testing.T, containers int, value string, cluster engine.Cluster) error {
	t.Helper()
	policies, err := engine.Load("p.yaml", []byte(doubling+"lookups: [configmaps]\n"+policyFor("pods", fmt.Sprintf("- {name: r, each: containers, set: {env: [{name: A, value: %q}]}}", value))))
	if err != nil {
		t.Fatal(err)
	}
	request, err := engine.ParseReview(`{"apiVersion":"admission.k8s.io/v1","kind":"AdmissionReview","request":{"uid":"1","operation":"CREATE",` +
		`"resource":{"resource":"pods"},"object":{"spec":{"containers":[` + numbered(containers-1, `{"name":"c%d"},`) + `{"name":"last"}]}}}}`)
	if err != nil {
		t.Fatal(err)
	}
	_, err = mutate(t, policies[0], request, cluster)
	return err
}

func TestARequestReadsEachObjectOnceAndFewInAll(t *testing.T) {
	for name, c := range map[string]struct {
		reads int
		want  string
	}{
		"'absent'":                 {1, "<nil>"},
		"'large'":                  {1, "<nil>"},
		"container.name":           {101, "at most 100 objects that do not exist"},
		"'large' + container.name": {8, "at most 8 MiB of objects"},
	} {
		cluster := &countingCluster{}
		err := annotateEach(t, 150, "${string(lookup('configmaps', 'a', "+name+").hasValue())}", cluster)
		if cluster.reads != c.reads || !strings.Contains(fmt.Sprint(err), c.want) {
			t.Errorf("%s: after %d reads got %v; want %d reads and %q", name, cluster.reads, err, c.reads, c.want)
		}
	}
}

func TestARuleCannotComputeMoreThanAnObjectCouldHold(t *testing.T) {
	thousand := "'" + strings.Repeat("a", 1000) + "'"
	doubled := func(start, step string) string {
		return "[dyn(" + start + ")]" + strings.Repeat(".map(x, dyn("+step+"))", 34) + "[0]"
	}
	for name, value := range map[string]string{
		"replace":      "${size(" + thousand + strings.Repeat(".replace('a', "+thousand+")", 3) + ")}",
		"join":         "${size(lists.range(20000).map(i, '').join(" + thousand + "))}",
		"precision":    "${size('%.999999999f'.format([1.0]))}",
		"format":       "${size('%s'.format([" + doubled("1", "[x, x]") + "]))}",
		"flatten":      "${size(" + doubled("[[1]]", "[x, x]") + ".flatten(40))}",
		"joined lists": "${size(" + doubled("[1]", "x + x") + ".reverse())}",
		"JSON":         "a${" + doubled("1", "[x, x]") + "}",
		"variables":    "${variables.v9}",
		"each":         strings.Repeat("x", 500_000),
	} {
		if err := annotateEach(t, 20, value, nil); !strings.Contains(fmt.Sprint(err), "larger than 8 MiB") {
			t.Errorf("%s: got %.200v", name, err)
		}
	}
	if err := annotateEach(t, 1, "${size(lists.range(2000000000))}", nil); err == nil {
		t.Error("a range of two billion was made")
	}
}

func TestComparingSharedValuesIsBoundedAndCharged(t *testing.T) {
	nest := func(depth int, body string) string {
		return "cel.bind(v, dyn(1), " + strings.Repeat("cel.bind(v, dyn([v, v, v, v, dyn({1: v, 2: v, 3: v, 4: dyn(optional.of(v))})]), ", depth) +
			body + strings.Repeat(")", depth+1)
	}
	for _, comparison := range []string{
		"v == v", "!(v != v)", "v in [v]", "[v].indexOf(v) == 0", "[v].lastIndexOf(v) == 0", "size([v, v].distinct()) == 1",
		"sets.contains([v], [v])", "sets.equivalent([v], [v])", "sets.intersects([v], [v])",
	} {
		for expression, want := range map[string]string{
			nest(2, comparison): "<nil>", nest(12, comparison): "cost limit exceeded",
			nest(5, "lists.range(10000).all(i, "+comparison+")"): "cost limit exceeded",
		} {
			request := review(t, admit.Submission{Resource: resource.Pods, Object: `{"a":1}`})
			policy := load(t, "pods", fmt.Sprintf("- {name: r, require: %q}", "object.a == 1 && "+expression))
			if decision, err := validate(t, policy, request, nil); decision.Denial != "" || !strings.Contains(fmt.Sprint(err), want) {
				t.Errorf("%s: got %q, %v", expression, decision.Denial, err)
			}
		}
	}
}
