package admit

import (
	"slices"
	"strings"

	apivalidation "k8s.io/apimachinery/pkg/api/validation"

	"graft.sh/graft/internal/jsontree"
)

// ChangedBy is the annotation that names the rules which have changed an object, as POLICY/RULE with commas between.
// Anyone can write it, so no decision may depend on it.
const ChangedBy = "graft.sh/changed-by"

// record adds to that annotation. Nothing tells a second call or a later update from a first, so the names that are
// there stay, if they are those of rules.
func (m *mutation) record(rules []string) {
	annotations := m.request.Object.At("metadata", "annotations")
	var names []string
	for _, name := range append(strings.Split(annotations.Get(ChangedBy).Str(), ","), rules...) {
		policy, rule, _ := strings.Cut(name, "/")
		if p := m.Find(policy); p != nil && slices.Contains(p.RuleNames, rule) && !slices.Contains(names, name) {
			names = append(names, name)
		}
	}
	text := strings.Join(names, ",")
	size := len(ChangedBy) + len(text)
	for _, annotation := range annotations.Children() {
		size += len(annotation.Key()) + len(annotation.Str())
	}
	if size <= apivalidation.TotalAnnotationSizeLimitB { // a note must not get the object refused
		m.request.Object.Ensure("metadata", "annotations").Set(ChangedBy, jsontree.Text(text))
	}
}
