package yamldoc

import (
	"fmt"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"testing"

	"go.yaml.in/yaml/v3"
)

var limits = Limits{Bytes: 4 << 20, Values: 100_000}

func numbered(count int, format string) string {
	var text strings.Builder
	for i := range count {
		fmt.Fprintf(&text, format, i)
	}
	return text.String()
}

func TestAFileThatIsTooMuchIsRefused(t *testing.T) {
	long := strings.Repeat("x", 100_000)
	for name, c := range map[string]struct{ text, want string }{
		"aliases of a long string": {"a: &a " + long + "\nb: [" + strings.Repeat("*a,", 5000) + "]", "aliases expand too far"},
		"aliases of a long key":    {"a: &a {? " + long + ": 1}\nb: [" + strings.Repeat("*a,", 5000) + "]", "aliases expand too far"},
		"aliases across documents": {"a: &a " + long + strings.Repeat("\n---\nb: *a", 5000), "aliases expand too far"},
		"aliases of a long list":   {"a: &a [" + strings.Repeat("1,", 5000) + "]\nb: [" + strings.Repeat("*a,", 5000) + "]", "aliases expand too far"},
		"an alias within itself":   {"a: &a [*a]", "aliases expand too far"},
		"merges within merges":     {strings.Repeat("{<<: ", 150) + "{" + numbered(9000, "k%d: 1,") + strings.Repeat("}", 151), "merge keys (<<) expand too far"},
		"many items":               {"[" + strings.Repeat("1,", 100_001) + "]", "more than 100000 fields and list items"},
		"many documents":           {strings.Repeat("---\n", 100_001), "more than 100000 fields and list items"},
		"many bytes":               {strings.Repeat("#", 4<<20+1), "more than 4 MiB"},
	} {
		if _, err := Parse([]byte(c.text), limits); !strings.Contains(fmt.Sprint(err), c.want) {
			t.Errorf("%s: got %v, want %q", name, err, c.want)
		}
	}
}

func TestMergingTakesWorkInProportionToTheKeys(t *testing.T) {
	allocated := func(keys int) uint64 {
		text := []byte("k0: own\n<<:\n" + numbered(keys, "  k%d: merged\n"))
		var before, after runtime.MemStats
		runtime.ReadMemStats(&before)
		documents, err := Parse(text, limits)
		runtime.ReadMemStats(&after)
		if err != nil || len(documents[0].Content) != 2*keys || Get(documents[0], "k0").Value != "own" {
			t.Fatalf("%d keys were not merged: %v", keys, err)
		}
		return after.TotalAlloc - before.TotalAlloc
	}
	if few, many := allocated(4000), allocated(40_000); many > 15*few {
		t.Errorf("4,000 keys take %d bytes, and 40,000 take %d", few, many)
	}
}

// meaning spells out all that a reader can tell of a node.
func meaning(node *yaml.Node) string {
	if node.Kind == yaml.ScalarNode {
		kind, text := ScalarJSON(node, false)
		kindIfBool, _ := ScalarJSON(node, true)
		var flag bool
		isBool := Bool(&flag)(node) == nil
		if IsNull(node) {
			return "null"
		}
		return fmt.Sprintf("%q %s %q %s %t %t", node.Value, kind, text, kindIfBool, isBool, flag)
	}
	var parts []string
	for _, child := range node.Content {
		parts = append(parts, meaning(child))
	}
	return fmt.Sprint(node.Kind, parts)
}

// loadable reports whether a policy could hold a node: its keys are text, and it has only YAML's own tags.
func loadable(node *yaml.Node) bool {
	for key := range Pairs(node) {
		if key.Kind != yaml.ScalarNode {
			return false
		}
	}
	isOwn := node.Style&yaml.TaggedStyle == 0 || slices.Contains([]string{"!!str", "!!int", "!!float", "!!bool", "!!binary"}, node.Tag)
	return isOwn && !slices.ContainsFunc(node.Content, func(child *yaml.Node) bool { return !loadable(child) })
}

func FuzzAFormattedDocumentMeansTheSame(f *testing.F) {
	shipped, _ := filepath.Glob("../../config/policies/*/policy.yaml")
	for _, name := range shipped {
		text, err := os.ReadFile(name)
		if err != nil {
			f.Fatal(err)
		}
		f.Add(text)
	}
	f.Add([]byte("a: >\n  one\n    two\n\n  three\nb: |+\n\n  x\n\nc: one\n\n  two\nd: [yes, 'yes', 1, '1', 0x1F, 1_000, -.5, 1., .inf, !!str 1, !!int '2', ~, 2027-03-31]"))
	f.Add([]byte("a: &a {x: 'é\u2028', \"\\0\\x7f\\U0001F600\": a:b}\n---\n{<<: *a, '<<': 1, ? " + strings.Repeat("k", 2000) + ": -, e: }"))
	f.Fuzz(func(t *testing.T, text []byte) {
		documents, _ := Parse(text, limits)
		for _, document := range documents {
			if document.Kind != yaml.MappingNode || !loadable(document) {
				continue
			}
			again, err := Parse(Format(document), limits)
			if err != nil || len(again) != 1 || meaning(again[0]) != meaning(document) {
				t.Fatalf("%s came back as another: %v", Format(document), err)
			}
		}
	})
}
