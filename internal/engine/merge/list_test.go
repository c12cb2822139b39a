package merge_test

import (
	"fmt"
	"math/rand/v2"
	"strings"
	"testing"

	"graft.sh/graft/internal/engine/merge"
	"graft.sh/graft/internal/jsontree"
	"graft.sh/graft/internal/kube/shape"
)

// A fragment of one item is merged by a plain search, and one of many through an index.
func TestManyItemsMergeAsTheyWouldOneByOne(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	pick := func(choices ...string) string { return choices[random.IntN(len(choices))] }
	name := func() string { return pick("A", `\u0041`, "B", "C", "D", "é", `\u00e9`, "") }
	lists := []struct {
		shape *shape.Shape
		field string
		item  func() string
	}{
		{shape.Container(), "env", func() string {
			return fmt.Sprintf(`{ "name" : "%s", "value":"%s"}`, name(), pick("1", "2", "$("+name()+")", "$($("+name()+")$("+name()+")"))
		}},
		{shape.Container(), "ports", func() string {
			return `{"containerPort":` + pick("1", "2") + pick("", `,"protocol":"TCP"`, `,"protocol":"UDP"`) + "}"
		}},
		{shape.Container(), "envFrom", func() string { return `{"secretRef":{"name":"` + name() + `"}}` }},
		{shape.PodSpec(), "tolerations", func() string { return `{` + pick("", `"k\u0065y":"`+name()+`",`) + `"value":"` + name() + `"}` }},
		{shape.Unknown, "containers", func() string { return `{"name":"` + name() + `","image":"` + name() + `"}` }},
	}
	for range 5000 {
		list, merger := lists[random.IntN(len(lists))], merge.Merger{Mode: merge.Mode{Overwrite: random.IntN(2) == 0}}
		some := func() (items []string) {
			for range random.IntN(7) {
				items = append(items, list.item())
			}
			return items
		}
		holding := func(items ...string) *jsontree.Node {
			spec := jsontree.Literal(fmt.Sprintf(`{"containers":[{%q:[%s]}]}`, list.field, strings.Join(items, ",")))
			return spec.Get("containers").Items()[0]
		}
		stored, wanted := some(), some()
		together, singly := holding(stored...), holding(stored...)
		merger.Merge(together, holding(wanted...), list.shape)
		for _, item := range wanted {
			merger.Merge(singly, holding(item), list.shape)
		}
		if !jsontree.Equal(together, singly) {
			t.Fatalf("%s into %s gives\n%s\nand one by one\n%s", wanted, stored, together.JSON(), singly.JSON())
		}
	}
}
