package engine_test

import (
	"encoding/json"
	"fmt"
	"maps"
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/santhosh-tekuri/jsonschema/v6"

	"graft.sh/graft/internal/engine"
)

const schemaFile = "../../config/policy.schema.json"

func TestTheSchemaHasTheFieldsThatTheLoaderHas(t *testing.T) {
	type object struct{ Properties map[string]json.RawMessage }
	var schema struct {
		object
		Definitions map[string]object
	}
	text, err := os.ReadFile(schemaFile)
	if err != nil || json.Unmarshal(text, &schema) != nil {
		t.Fatalf("reading the schema: %v", err)
	}
	schema.Definitions[""] = schema.object
	var manual []byte
	for _, page := range []string{"reference/policy.md", "reference/lineage.md"} {
		text, err := os.ReadFile("../../docs/" + page)
		if err != nil {
			t.Fatal(err)
		}
		manual = append(manual, text...)
	}
	// The loader lists its fields wherever it meets a strange one.
	const strange, pods = "{zzzzzzzz: 1}", "match: [{resources: [pods]}]\n"
	places := map[string]string{
		"":          "zzzzzzzz: 1",
		"match":     "match: [" + strange + "]",
		"selector":  "match: [{objectSelector: " + strange + "}]",
		"term":      "match: [{objectSelector: {matchExpressions: [" + strange + "]}}]",
		"lookup":    "lookups: [" + strange + "]",
		"exemption": "exempt: [" + strange + "]",
		"variable":  pods + "rules: [{}]\nvariables: [" + strange + "]",
		"call":      "calls: {c: " + strange + "}",
		"rule":      pods + "rules: [" + strange + "]",
		"sidecar":   pods + "rules: [{name: r, sidecar: " + strange + "}]",
		"lineage":   pods + "rules: [{name: r, lineage: " + strange + "}]",
		"hop":       pods + "rules: [{name: r, lineage: {hops: [" + strange + "]}}]",
	}
	for name, definition := range schema.Definitions {
		if definition.Properties == nil {
			continue
		}
		_, err := engine.Load("p.yaml", []byte(header+places[name]))
		fields := slices.Sorted(maps.Keys(definition.Properties))
		if want := "the fields here are " + strings.Join(fields, ", "); !strings.HasSuffix(fmt.Sprint(err), want) {
			t.Errorf("for %q the schema says that %s, but the loader says: %v", name, want, err)
		}
		for _, field := range fields {
			// Selectors and variables are Kubernetes' own, and a hop is one sentence. A short field may have a table's row.
			if !slices.Contains([]string{"selector", "term", "variable", "hop"}, name) && !slices.ContainsFunc(strings.Split(string(manual), "\n"), func(line string) bool {
				return (strings.HasPrefix(line, "#") || strings.HasPrefix(line, "| `")) && strings.Contains(line, "`"+field+"`")
			}) {
				t.Errorf("the docs have no heading for %s", field)
			}
		}
	}
}

func TestTheSchemaTakesGoodPoliciesAndRefusesBadOnes(t *testing.T) {
	schema, err := jsonschema.NewCompiler().Compile(schemaFile)
	if err != nil {
		t.Fatal(err)
	}
	validate := func(document string) error {
		value, err := jsonschema.UnmarshalJSON(strings.NewReader(toJSON(t, document)))
		if err != nil {
			t.Fatal(err)
		}
		return schema.Validate(value)
	}
	for _, text := range readyMade(t) {
		for document := range strings.SplitSeq(string(text), "\n---\n") {
			if err := validate(document); err != nil {
				t.Errorf("%v\n%s", err, document)
			}
		}
	}
	for _, rule := range []string{"{name: r}", "{name: R, set: {}}", "{name: r, set: {}, default: {}}", "{name: r, set: {}, message: m}"} {
		if validate(header+"match: [{resources: [pods]}]\nrules: ["+rule+"]") == nil {
			t.Errorf("the schema takes the rule %s", rule)
		}
	}
}
