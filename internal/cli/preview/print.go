package preview

import (
	"bytes"
	"cmp"
	"encoding/json"
	"fmt"
	"slices"
	"strings"

	"github.com/aymanbagabas/go-udiff"
	"sigs.k8s.io/yaml"

	"graft.sh/graft/internal/display"
)

// Notes returns an item's warnings and refusals and, if asked, its explanations.
func (i *Item) Notes(explain bool) string {
	var text strings.Builder
	note := func(prefix, line string) { fmt.Fprintf(&text, "  %s%s\n", prefix, display.Line(line)) }
	if explain {
		for _, explanation := range i.Explanations {
			note("", explanation)
		}
	}
	for _, warning := range i.Warnings {
		note("warning: ", warning)
	}
	for _, refusal := range i.Refusals {
		if slices.Contains(i.Faults, refusal) {
			note("FAULT: ", refusal)
		} else {
			note("REFUSED: ", refusal)
		}
	}
	return text.String()
}

// Heading returns the line that names an item.
func (i *Item) Heading() string { return "# " + display.Line(i.Title) + "\n" }

// Diff describes the items that admission does something to, and sums them up.
func Diff(items []Item, explain bool) string {
	var text strings.Builder
	var changed, refused int
	for _, item := range items {
		body := item.Notes(explain)
		if item.Refusals != nil {
			refused++
		} else if item.ChangedBy != nil {
			changed++
		}
		shown, label := &item, "as changed by "
		if item.Trial != nil {
			shown, label = item.Trial, "as it would be changed, but for mode: Warn, by "
		}
		if item.Refusals == nil && shown.ChangedBy != nil {
			body += shown.Diff(label)
		}
		if body != "" {
			text.WriteString(item.Heading() + body + "\n")
		}
	}
	fmt.Fprintf(&text, "%d changed, %d refused, %d left as they are\n", changed, refused, len(items)-changed-refused)
	return text.String()
}

// Diff shows how the rules changed the object. Label comes before their names.
func (i *Item) Diff(label string) string {
	rules := strings.Join(i.ChangedBy, ", ")
	return cmp.Or(Unified("as written", label+rules, i.Before, i.After), "  only the API server's defaults are changed, by "+rules+"\n")
}

// Unified returns the difference between two JSON values, as YAML.
func Unified(fromLabel, toLabel, from, to string) string {
	asYAML := func(text string) string {
		converted, err := yaml.JSONToYAML([]byte(text))
		if err != nil { // such as a key that is too long for YAML
			return text + "\n"
		}
		return string(converted)
	}
	return udiff.Unified(fromLabel, toLabel, asYAML(from), asYAML(to))
}

// admitted returns the objects that would be stored.
func admitted(items []Item) (objects []string) {
	for _, item := range items {
		if item.Refusals == nil && item.After != "" {
			objects = append(objects, item.After)
		}
	}
	return objects
}

// YAML returns the admitted objects as one document each.
func YAML(items []Item) (string, error) {
	var documents []string
	for _, object := range admitted(items) {
		document, err := yaml.JSONToYAML([]byte(object))
		if err != nil {
			return "", err
		}
		documents = append(documents, string(document))
	}
	return strings.Join(documents, "---\n"), nil
}

// JSON returns the admitted objects as one List.
func JSON(items []Item) (string, error) {
	var list bytes.Buffer
	err := json.Indent(&list, []byte(`{"apiVersion":"v1","kind":"List","items":[`+strings.Join(admitted(items), ",")+"]}\n"), "", "  ")
	return list.String(), err
}
