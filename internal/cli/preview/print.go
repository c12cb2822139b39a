package preview

import (
	"bytes"
	"cmp"
	"encoding/json"
	"fmt"
	"strings"

	"github.com/aymanbagabas/go-udiff"
	"sigs.k8s.io/yaml"

	"graft.sh/graft/internal/display"
)

// Notes returns an item's warnings and refusals and, if asked, its explanations.
func (i *Item) Notes(explain bool) string {
	var text strings.Builder
	for _, part := range []struct {
		prefix string
		lines  []string
		shown  bool
	}{{"", i.Explanations, explain}, {"warning: ", i.Warnings, true}, {"REFUSED: ", i.Refusals, true}} {
		for n := 0; part.shown && n < len(part.lines); n++ {
			fmt.Fprintf(&text, "  %s%s\n", part.prefix, display.Line(part.lines[n]))
		}
	}
	return text.String()
}

// Heading returns the line that names an item.
func (i *Item) Heading() string { return "# " + display.Line(i.Title) + "\n" }

// Diff describes the items that admission does something to, and sums them up.
func Diff(items []Item, explain bool) (string, error) {
	var text strings.Builder
	var changed, refused int
	for _, item := range items {
		body := item.Notes(explain)
		if item.Refusals != nil {
			refused++
		} else if item.ChangedBy != nil {
			changed++
			before, err := yaml.JSONToYAML([]byte(item.Before))
			if err != nil {
				return "", err
			}
			after, err := yaml.JSONToYAML([]byte(item.After))
			if err != nil {
				return "", err
			}
			rules := strings.Join(item.ChangedBy, ", ")
			diff := udiff.Unified("as written", "as changed by "+rules, string(before), string(after))
			body += cmp.Or(diff, "  only the API server's defaults are changed, by "+rules+"\n")
		}
		if body != "" {
			text.WriteString(item.Heading() + body + "\n")
		}
	}
	fmt.Fprintf(&text, "%d changed, %d refused, %d left as they are\n", changed, refused, len(items)-changed-refused)
	return text.String(), nil
}

// admitted returns the objects that would be stored.
func admitted(items []Item) (objects []string) {
	for _, item := range items {
		if item.Refusals == nil {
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
