package expr

import (
	"errors"
	"fmt"
	"regexp"
	"strings"

	"graft.sh/graft/internal/jsontree"
	"graft.sh/graft/internal/kube/celtree"
)

// A Text is a string that may hold ${...}.
type Text struct {
	// literals has one more element than exprs, and the two alternate.
	literals []string
	exprs    []*Expr
}

var shellVariable = regexp.MustCompile(`^[A-Z_][A-Z0-9_]*(:|$)`)

// ParseText splits source, and hands each expression in it to compile.
func ParseText(source string, compile func(string) (*Expr, error)) (*Text, error) {
	text := &Text{}
	var literal strings.Builder
	for {
		before, after, found := strings.Cut(source, "${")
		switch {
		case !found:
			text.literals = append(text.literals, literal.String()+source)
			return text, nil
		case strings.HasSuffix(before, "$"):
			literal.WriteString(before + "{")
			source = after
			continue
		}
		end := closingBrace(after)
		if end < 0 {
			return nil, errors.New("${ is never closed; write $${ for a literal ${")
		}
		e, err := compile(after[:end])
		if err != nil && shellVariable.MatchString(after[:end]) {
			err = fmt.Errorf("%w; write $${ for a literal ${", err)
		}
		if err != nil {
			return nil, fmt.Errorf("${%.60s}: %w", after[:end], err)
		}
		text.literals = append(text.literals, literal.String()+before)
		text.exprs = append(text.exprs, e)
		literal.Reset()
		source = after[end+1:]
	}
}

// Mask returns source with each ${...} overwritten by as many letters, so that the syntax around
// the expressions can be read.
func Mask(source string) string {
	masked := []byte(source)
	for at := 0; ; at++ {
		next := strings.Index(source[at:], "${")
		if next < 0 {
			return string(masked)
		}
		at += next
		if end := closingBrace(source[at+2:]); end >= 0 && (at == 0 || source[at-1] != '$') {
			at += copy(masked[at:], strings.Repeat("x", end+3)) - 1
		}
	}
}

// closingBrace finds the brace that ends an expression, past those in its maps
// and strings. It returns -1 if there is none.
func closingBrace(source string) int {
	depth, quote, raw := 0, "", false
	for i := 0; i < len(source); i++ {
		switch c := source[i]; {
		case quote != "" && c == '\\' && !raw:
			i++
		case quote != "":
			if strings.HasPrefix(source[i:], quote) {
				i += len(quote) - 1
				quote = ""
			}
		case c == '"' || c == '\'':
			raw = i > 0 && (source[i-1] == 'r' || source[i-1] == 'R')
			quote = strings.Repeat(string(c), 3)
			if !strings.HasPrefix(source[i:], quote) {
				quote = string(c)
			}
			i += len(quote) - 1
		case c == '{':
			depth++
		case c == '}':
			depth--
			if depth < 0 {
				return i
			}
		}
	}
	return -1
}

// Constant returns the text, if it has no expression.
func (t *Text) Constant() (string, bool) { return t.literals[0], len(t.exprs) == 0 }

// Parts returns the literal texts, and the expressions between them.
func (t *Text) Parts() (literals []string, exprs []*Expr) { return t.literals, t.exprs }

// Value gives the text with its expressions filled in. One ${...} alone keeps
// its type, and gives nil for null or an empty optional.
func (t *Text) Value(vars *Vars) (*jsontree.Node, error) {
	if len(t.exprs) == 1 && t.literals[0] == "" && t.literals[1] == "" {
		return t.exprs[0].Value(vars)
	}
	s, err := t.Render(vars)
	return jsontree.Text(s), err
}

// Render gives the text with its expressions filled in, lists and maps as JSON.
func (t *Text) Render(vars *Vars) (string, error) {
	var out strings.Builder
	out.WriteString(t.literals[0])
	for i, e := range t.exprs {
		value, err := e.Value(vars)
		switch {
		case err != nil:
			return "", err
		case value == nil:
			return "", e.failure(errors.New("there is no value to put in the text"))
		case value.Kind() == jsontree.String:
			out.WriteString(value.Str())
		default:
			out.WriteString(value.JSON())
		}
		out.WriteString(t.literals[i+1])
		if out.Len() > celtree.MaxValue {
			return "", e.failure(celtree.ErrTooLarge)
		}
	}
	return out.String(), nil
}
