package export

import (
	"regexp"
	"strings"
)

const lineWidth = 110

// layOut breaks an expression into indented lines.
func layOut(c code) string { return layOutAt(c, "") }

func layOutAt(c code, indent string) string {
	if len(indent)+len(c) <= lineWidth {
		return string(c)
	}
	outline := c.outline()
	for _, operators := range [][]string{{", "}, {" ? ", " : "}, {" || "}, {" && "}, {" + "}} {
		if lines := breakAt(c, outline, operators); len(lines) > 1 {
			texts := make([]string, len(lines))
			for i, line := range lines {
				texts[i] = layOutAt(line, indent+continuation(line, operators))
			}
			return strings.Join(texts, "\n"+indent)
		}
	}
	return layOutBrackets(c, outline, indent)
}

// continuation indents the further lines of an operand that has operators of its own.
func continuation(line code, operators []string) string {
	if operators[0] == " ? " && strings.HasPrefix(string(line), ": ") && strings.Contains(line.outline(), " ? ") {
		return "" // one more case
	}
	if operators[0] == ", " || !strings.Contains(line.outline()[min(3, len(line)):], " ") {
		return ""
	}
	return "  "
}

// breakAt breaks after a comma, and before any other operator.
func breakAt(c code, outline string, operators []string) (lines []code) {
	start := 0
	for at := 1; at < len(outline); at++ {
		for _, operator := range operators {
			if strings.HasPrefix(outline[at:], operator) {
				end := at + strings.Index(operator, " ")
				lines, start = append(lines, c[start:end]), end+1
			}
		}
	}
	return append(lines, c[start:])
}

var (
	bracketed     = regexp.MustCompile(`[(\[{]_+[)\]}]`)
	loopVariables = regexp.MustCompile(`^(\w+, )+`)
)

// layOutBrackets opens up each pair of brackets that does not fit in the rest of its line.
func layOutBrackets(c code, outline, indent string) string {
	const short = 24
	var out strings.Builder
	column, done := len(indent), 0
	for _, span := range bracketed.FindAllStringIndex(outline, -1) {
		before, inside := string(c[done:span[0]+1]), c[span[0]+1:span[1]-1]
		done = span[1] - 1
		if column += len(before) + len(inside); column < lineWidth || len(inside) < short {
			out.WriteString(before + string(inside))
			continue
		}
		names := loopVariables.FindString(string(inside))
		if inner := inside[len(names):].outline(); names == "" && bracketed.FindString(inner) == inner {
			out.WriteString(before + layOutBrackets(inside, inner, indent)) // as in dyn({...})
		} else {
			out.WriteString(before + strings.TrimSuffix(names, " ") + "\n" + indent + "  ")
			out.WriteString(layOutAt(inside[len(names):], indent+"  ") + "\n" + indent)
		}
		column = len(indent)
	}
	return out.String() + string(c[done:])
}
