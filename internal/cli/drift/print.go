package drift

import (
	"fmt"
	"strings"
	"text/tabwriter"

	"graft.sh/graft/internal/display"
)

// Text returns the report for people. CanFix is set if it is about the installed policies.
func (r *Report) Text(canFix bool) string {
	var text strings.Builder
	var fixed, fixable int
	table := tabwriter.NewWriter(&text, 0, 0, 2, ' ', 0)
	// Writes to a strings.Builder do not fail.
	if len(r.Findings) > 0 {
		_, _ = fmt.Fprintln(table, "NAMESPACE\tOBJECT\tNEEDS\tDETAIL")
	}
	for _, f := range r.Findings {
		need, detail := string(f.Need), f.Detail
		switch {
		case f.Fixed:
			need = "fixed"
			fixed++
		case f.NotFixed != "":
			detail += "; not fixed: " + f.NotFixed
		case f.Need == Metadata:
			fixable++
		}
		_, _ = fmt.Fprintf(table, "%s\t%s/%s\t%s\t%s\n", f.Namespace, f.Resource, display.Line(f.Name), need, display.Line(detail))
	}
	_ = table.Flush()
	if len(r.Restart) > 0 {
		text.WriteString("\nThese need a restart:\n")
	}
	for _, w := range r.Restart {
		text.WriteString(display.Line(fmt.Sprintf("  %s %s/%s", w.Kind, w.Namespace, w.Name)) + "\n")
	}
	for _, reason := range r.NotChecked {
		fmt.Fprintf(&text, "\nNot checked: %s\n", display.Line(reason))
	}
	if text.Len() > 0 {
		text.WriteString("\n")
	}
	fmt.Fprintf(&text, "%d scanned, %d drifted, %d fixed\n", r.Scanned, len(r.Findings), fixed)
	if fixable > 0 && canFix {
		fmt.Fprintf(&text, "--fix would mend the %d that need only metadata\n", fixable)
	}
	return text.String()
}
