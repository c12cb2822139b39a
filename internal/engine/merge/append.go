package merge

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"graft.sh/graft/internal/jsontree"
	"graft.sh/graft/internal/kube/apiserver"
	"graft.sh/graft/internal/kube/shape"
)

// maxAppended bounds the items or words that one rule looks for in a list.
const maxAppended = 1000

// Phrases divides some items into those that stand or fall together: an option such as --config with the
// values that follow it, or else one item alone. To add only the missing half would change its meaning.
func Phrases[T any](items []T, text func(T) string) (phrases [][]T) {
	for _, item := range items {
		last := len(phrases) - 1
		if last >= 0 && strings.HasPrefix(text(phrases[last][0]), "-") && !strings.HasPrefix(text(item), "-") {
			phrases[last] = append(phrases[last], item)
		} else {
			phrases = append(phrases, []T{item})
		}
	}
	return phrases
}

// missing returns the phrases of wanted that a list lacks, each once, as one run of items.
func missing[T any](list, wanted []T, text func(T) string, same func(stored, wanted T) bool) (added []T, _ error) {
	if len(wanted) > maxAppended {
		return nil, fmt.Errorf("a rule may append at most %d items or words to one list", maxAppended)
	}
	holds := func(items, phrase []T) bool {
		for start := range len(items) - len(phrase) + 1 {
			if slices.EqualFunc(items[start:start+len(phrase)], phrase, same) {
				return true
			}
		}
		return false
	}
	for _, phrase := range Phrases(wanted, text) {
		if !holds(list, phrase) && !holds(added, phrase) {
			added = append(added, phrase...)
		}
	}
	return added, nil
}

// appendItems adds to a list that has no key.
func (m *Merger) appendItems(list, wanted *jsontree.Node, s *shape.Shape) {
	added, err := missing(list.Items(), wanted.Items(), (*jsontree.Node).Str, func(stored, wanted *jsontree.Node) bool {
		// The defaults of a custom resource are not known. An item that has gained some is still the same.
		return apiserver.Stores(s.Item(), stored, wanted) || (s.Item().Kind == shape.Any && jsontree.Includes(stored, wanted))
	})
	m.Err = cmp.Or(m.Err, err)
	for _, item := range added {
		m.noteAdded(m.place(list.Parent(), list.Key(), item), s.Item())
	}
}

// Words divides the text of a variable.
func Words(text, separator string) []string {
	if separator == " " {
		return strings.Fields(text)
	}
	var words []string
	for word := range strings.SplitSeq(text, separator) {
		if word = strings.TrimSpace(word); word != "" {
			words = append(words, word)
		}
	}
	return words
}

// appendToVariable is given the positions of the variables with the wanted name. The last is the one that counts.
func (m *Merger) appendToVariable(l *keyedList, same []int, wanted *jsontree.Node) {
	at := slices.Max(same)
	switch last := l.items()[at]; {
	case last.Kind() != jsontree.Object:
	case m.InPod && last.Get("valueFrom").Exists() && (len(same) > 1 || !isOptional(last)) && wanted.Get("value").Str() != "":
		m.appendAfter(last, wanted)
		l.positions, l.referred = nil, nil
	case m.appendWords(last, wanted) && references(wanted) != nil:
		hoistNeeded(last.Parent(), at)
		l.positions, l.referred = nil, nil
	}
}

// isOptional reports whether a variable may be left unset, so that $(NAME) would stay as it is written.
func isOptional(variable *jsontree.Node) bool {
	return slices.ContainsFunc(variable.Get("valueFrom").Children(), func(from *jsontree.Node) bool { return from.Get("optional").True() })
}

// appendWords adds to the text of a variable, and reports whether that changed.
func (m *Merger) appendWords(variable, wanted *jsontree.Node) bool {
	if variable.Get("valueFrom").Exists() || wanted.Get("valueFrom").Exists() {
		if !jsontree.Includes(variable, wanted) {
			const warning = "left variable %.63q as it is: text cannot be joined with a value that comes from valueFrom"
			m.Warnings = append(m.Warnings, fmt.Sprintf(warning, wanted.Get("name").Str()))
		}
		return false
	}
	text := variable.Get("value").Str()
	added, err := missing(Words(text, m.Separator), Words(wanted.Get("value").Str(), m.Separator),
		func(word string) string { return word }, func(a, b string) bool { return a == b })
	m.Err = cmp.Or(m.Err, err)
	switch more := strings.Join(added, m.Separator); {
	case added == nil:
		return false
	case text == "":
		text = more
	case m.First:
		text = more + m.Separator + strings.TrimPrefix(text, m.Separator)
	default:
		text = strings.TrimSuffix(text, m.Separator) + m.Separator + more
	}
	variable.Set("value", jsontree.Text(text))
	return true
}
