// Package released holds lists of what users rely on, and the tests of those that need
// nothing running. The flags are tested in cmd/graft, and the metrics and entries in
// test/integration. The folder api is for hack/apidiff.sh.
package released

import (
	"reflect"
	"regexp"
	"slices"
	"strings"
	"testing"

	"sigs.k8s.io/yaml"

	"graft.sh/graft/internal/jsontree"
	"graft.sh/graft/internal/rig"
	"graft.sh/graft/pkg/mutate"
	"graft.sh/graft/pkg/register" //nolint:staticcheck // deprecated, and still promised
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

// Exported names expose some types of internal packages. Those may move, but other
// programs use their members, and apidiff does not look inside them.
func TestEveryReleasedMemberOfAnInternalTypeIsStillThere(t *testing.T) {
	m := members{seen: map[reflect.Type]bool{}}
	for _, root := range []reflect.Type{
		reflect.TypeFor[mutate.Policy](), reflect.TypeFor[mutate.Request](), reflect.TypeFor[mutate.Cluster](),
		reflect.TypeFor[register.Options](),
	} {
		m.visit(root)
	}
	rig.ExpectReleased(t, "members", m.lines)
}

// members lists the fields and methods of each internal type that can be reached.
type members struct {
	seen  map[reflect.Type]bool
	lines []string
}

var packageName = regexp.MustCompile(`\w+\.`)

func (m *members) visit(t reflect.Type) {
	if m.seen[t] || (t.PkgPath() != "" && !strings.HasPrefix(t.PkgPath(), "graft.sh/graft/")) {
		return
	}
	m.seen[t] = true
	note := func(name string, of reflect.Type) {
		if strings.Contains(t.PkgPath(), "/internal/") {
			m.lines = append(m.lines, t.Name()+"."+name+" "+packageName.ReplaceAllString(of.String(), ""))
		}
		m.visit(of)
	}
	for method := range reflect.PointerTo(t).Methods() {
		note(method.Name, method.Type)
	}
	switch t.Kind() {
	case reflect.Struct:
		for field := range t.Fields() {
			if field.IsExported() {
				note(field.Name, field.Type)
			}
		}
	case reflect.Interface:
		for method := range t.Methods() {
			note(method.Name, method.Type)
		}
	case reflect.Func:
		for _, part := range slices.Concat(slices.Collect(t.Ins()), slices.Collect(t.Outs())) {
			m.visit(part)
		}
	case reflect.Pointer, reflect.Slice, reflect.Map:
		m.visit(t.Elem())
	}
}
