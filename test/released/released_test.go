// Package released holds lists of what users rely on, and the tests of those that need
// nothing running. The flags are tested in cmd/graft, and the metrics and entries in
// test/integration.
package released

import (
	"slices"
	"testing"

	"sigs.k8s.io/yaml"

	"graft.sh/graft/internal/jsontree"
	"graft.sh/graft/internal/rig"
)

func TestEveryReleasedChartValueIsStillThere(t *testing.T) {
	var paths []string
	var walk func(path string, value *jsontree.Node)
	walk = func(path string, value *jsontree.Node) {
		for _, member := range value.Get("properties").Children() {
			paths = append(paths, path+member.Key())
			walk(path+member.Key()+".", member)
		}
	}
	walk("", rig.Try(jsontree.Parse(rig.Read(t, "config/chart/values.schema.json"))).Must(t))
	rig.ExpectReleased(t, "chart-values", paths)

	defaults := rig.Try(yaml.YAMLToJSON([]byte(rig.Read(t, "config/chart/values.yaml")))).Must(t)
	for _, value := range jsontree.Literal(string(defaults)).Children() {
		if !slices.Contains(paths, value.Key()) {
			t.Errorf("the schema lacks the value %s, so no list guards it", value.Key())
		}
	}
}
