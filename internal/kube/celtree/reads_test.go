package celtree_test

import (
	"slices"
	"strings"
	"testing"

	"github.com/google/cel-go/cel"

	"graft.sh/graft/internal/kube/celtree"
)

func TestAnExpressionReadsThePathsThatItSpellsOut(t *testing.T) {
	env, err := celtree.NewEnvironment(cel.Variable("object", cel.DynType))
	if err != nil {
		t.Fatal(err)
	}
	for source, want := range map[string]string{
		`object.spec.replicas < 3`:                             "spec.replicas",
		`object.metadata.?labels.orValue({})[?'a'].hasValue()`: "metadata.labels.a",
		`['a', 'b'].all(key, key in object.metadata.labels)`:   "metadata.labels.a metadata.labels.b",
		`object.metadata.labels[object.kind] == ''`:            "kind metadata.labels",
		`object.items.all(object, object.shadowed)`:            "items",
	} {
		checked, issues := env.Compile(source)
		if issues.Err() != nil {
			t.Fatal(issues.Err())
		}
		var paths []string
		for _, read := range celtree.ReadsOf(checked)["object"] {
			paths = append(paths, strings.Join(read.Path, "."))
		}
		if slices.Sort(paths); strings.Join(paths, " ") != want {
			t.Errorf("%s reads %q, want %s", source, paths, want)
		}
	}
}
