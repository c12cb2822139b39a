package export

import (
	"fmt"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"graft.sh/graft/internal/kube/celtree"
)

// code is the text of a CEL expression.
type code string

const (
	yes  code = "true"
	no   code = "false"
	none code = "optional.none()"
)

// codef fills in a template. Whatever comes from a policy must go through [quote] first.
func codef(template string, parts ...code) code {
	args := make([]any, len(parts))
	for i, part := range parts {
		args[i] = part
	}
	return code(fmt.Sprintf(template, args...))
}

func quote(text string) code { return code(celtree.Quote(text)) }

func quoteAll(texts ...string) code {
	items := make([]code, len(texts))
	for i, text := range texts {
		items[i] = quote(text)
	}
	return listOf(items...)
}

func join(parts []code, separator string) code {
	texts := make([]string, len(parts))
	for i, part := range parts {
		texts[i] = string(part)
	}
	return code(strings.Join(texts, separator))
}

func number(n int) code { return code(strconv.Itoa(n)) }

func listOf(items ...code) code { return "[" + join(items, ", ") + "]" }

// outline returns the code with a _ for each byte that is inside a string or inside brackets.
func (c code) outline() string {
	outline, depth, inString := []byte(c), 0, false
	for i := 0; i < len(c); i++ {
		switch b := c[i]; {
		case inString && b == '\\':
			outline[i], outline[i+1] = '_', '_'
			i++
			continue
		case b == '\'':
			inString = !inString
		case inString:
		case b == '(' || b == '[' || b == '{':
			if depth++; depth == 1 {
				continue
			}
		case b == ')' || b == ']' || b == '}':
			depth--
		}
		if inString || depth > 0 {
			outline[i] = '_'
		}
	}
	return string(outline)
}

// within puts the code in parentheses if it has one of some operators.
func (c code) within(operators ...string) code {
	outline := c.outline()
	if slices.ContainsFunc(operators, func(operator string) bool { return strings.Contains(outline, operator) }) {
		return "(" + c + ")"
	}
	return c
}

// atom returns code that can stand before a dot.
func (c code) atom() code { return c.within(" ", "!", "-") }

// dyn hides a value's type. Kubernetes refuses a literal whose values differ in type.
func dyn(c code) code {
	if outline := c.outline(); strings.TrimRight(outline, "_)") == "dyn(" {
		return c
	}
	return "dyn(" + c + ")"
}

var dottedName = regexp.MustCompile(`^[a-z]\w*(\.\w+)*$`)

func isName(c code) bool { return c != yes && c != no && dottedName.MatchString(string(c)) }

func not(c code) code {
	switch {
	case c == yes:
		return no
	case c == no:
		return yes
	case c[0] == '!' && c[1:].atom() == c[1:]:
		return c[1:]
	default:
		return "!" + c.atom()
	}
}

// and and or leave out what is constant. In CEL they also overlook an error, if another term settles the result.
func and(terms ...code) code { return combine(terms, " && ", yes, no) }
func or(terms ...code) code  { return combine(terms, " || ", no, yes) }

func combine(terms []code, operator string, neutral, decisive code) code {
	var kept []code
	for _, term := range terms {
		if term == decisive {
			return decisive
		}
		if term != neutral && !slices.Contains(kept, term) {
			kept = append(kept, term)
		}
	}
	switch len(kept) {
	case 0:
		return neutral
	case 1:
		return kept[0]
	}
	for i, term := range kept {
		if kept[i] = term.within(" ? "); decisive == no {
			kept[i] = kept[i].within(" || ")
		}
	}
	return join(kept, operator)
}

func choose(condition, then, otherwise code) code {
	switch condition {
	case yes:
		return then
	case no:
		return otherwise
	default:
		if isName(otherwise) && dyn(then) == then { // such a name has no type, so the branches fit
			then = then[len("dyn(") : len(then)-1]
		}
		return codef("%s ? %s : %s", condition.within(" ? "), then.within(" ? "), otherwise)
	}
}

// let names a value within a body. An error in the value is an error of the whole. Kubernetes has no cel.bind.
func let(name, value, body code) code { return pipe(name, value, body) }

// pipe passes a value through some steps, each of which knows the value so far by a name.
func pipe(name, value code, steps ...code) code {
	result := listOf(value)
	for _, step := range steps {
		result += codef(".map(%s, %s)", name, step)
	}
	return result + "[0]"
}
