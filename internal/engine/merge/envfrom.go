package merge

import (
	"fmt"
	"regexp"
	"slices"
	"strings"
	"sync"

	"graft.sh/graft/internal/jsontree"
)

// A variable in env hides one of that name from envFrom, whose keys Graft does not know. But of two with one
// name the later wins, and an optional key that is missing changes nothing. So in a Pod, a default is followed by
// a reference to each source that may have it. A workload cannot take that, since kubectl apply merges env by name.

// KeyPattern is what the key of a ConfigMap or a Secret can be.
const KeyPattern = `^[-._a-zA-Z0-9]{1,253}$`

var isKey = sync.OnceValue(func() *regexp.Regexp { return regexp.MustCompile(KeyPattern) })

// overridesOf returns a variable for each source that may supply a name.
func (m *Merger) overridesOf(name string) (overrides []*jsontree.Node) {
	for _, source := range m.sources {
		key, mayHave := strings.CutPrefix(name, source.Get("prefix").Str())
		if !mayHave || !isKey().MatchString(key) || key == "." || strings.HasPrefix(key, "..") {
			continue
		}
		field, from := "configMapKeyRef", source.Get("configMapRef")
		if !from.Exists() {
			field, from = "secretKeyRef", source.Get("secretRef")
		}
		overrides = append(overrides, jsontree.Literal(fmt.Sprintf(`{"name":%s,"valueFrom":{%q:{"name":%s,"key":%q,"optional":true}}}`,
			jsontree.Text(name).JSON(), field, from.Get("name").JSON(), key)))
	}
	return overrides
}

// fitVariables gives way to envFrom, where there is no other way to let that win.
func (d *draft) fitVariables() {
	if d.InPod || d.sources == nil {
		return
	}
	for i, variable := range slices.Backward(slices.Clone(d.fragment.Get("env").Items())) {
		if name := variable.Get("name").Str(); d.target.Get("env").Find("name", name) == nil && d.overridesOf(name) != nil {
			d.because("it would hide one from envFrom; a rule for Pods can let that win").report(fmt.Sprintf("variable %.63q", name))
			d.prune(d.edit("env").Items()[i])
		}
	}
}

// yieldToSources is for a variable that has just been added to a Pod.
func (m *Merger) yieldToSources(l *keyedList, wanted *jsontree.Node) {
	overrides := m.overridesOf(wanted.Get("name").Str())
	if m.Overwrite || overrides == nil {
		return
	}
	last := l.parent.Get(l.field).Find("name", wanted.Get("name").Str())
	isAppended := m.Append && wanted.Get("value").Str() != ""
	if isAppended {
		last.Get("value").Remove()
	}
	for _, override := range overrides {
		last = m.insertAfter(last, override)
	}
	if isAppended {
		m.appendAfter(last, wanted)
	}
	l.positions, l.referred = nil, nil
}

func (m *Merger) insertAfter(earlier, variable *jsontree.Node) *jsontree.Node {
	env := earlier.Parent()
	added := env.Insert(slices.Index(env.Items(), earlier)+1, variable)
	if m.Front[earlier] {
		m.Front[added] = true
	}
	return added
}

// appendAfter adds words to a variable whose value only the kubelet knows, by a repeat that refers to it.
func (m *Merger) appendAfter(earlier, wanted *jsontree.Node) {
	repeat := jsontree.Literal("{}")
	repeat.Set("name", wanted.Get("name"))
	repeat.Set("value", jsontree.Text("$("+wanted.Get("name").Str()+")"))
	m.appendWords(m.insertAfter(earlier, repeat), wanted)
}
