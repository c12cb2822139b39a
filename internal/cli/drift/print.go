package drift

import (
	"fmt"
	"slices"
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
	if remarks := r.Remarks(); remarks != "" {
		text.WriteString("\n" + remarks)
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

// Remarks returns a line for each thing that was not examined.
func (r *Report) Remarks() string {
	var text strings.Builder
	for _, reason := range r.NotChecked {
		fmt.Fprintf(&text, "Not checked: %s\n", display.Line(reason))
	}
	for _, note := range r.Notes {
		fmt.Fprintf(&text, "Note: %s\n", note)
	}
	return text.String()
}

// canRestart reports whether kubectl rollout restart takes the kind.
func (w Workload) canRestart() bool {
	return slices.Contains([]string{"DaemonSet", "Deployment", "StatefulSet"}, w.Kind)
}

// Names returns the workloads to restart, as kubectl spells them, and remarks on the rest. A name does not say its
// namespace, so several namespaces are an error: kubectl would restart others of the same names.
func (r *Report) Names() (names, remarks string, _ error) {
	var lines, others strings.Builder
	var namespaces []string
	for _, w := range r.Restart {
		if w.canRestart() {
			fmt.Fprintf(&lines, "%s.apps/%s\n", strings.ToLower(w.Kind), w.Name)
			namespaces = append(namespaces, w.Namespace)
		} else {
			others.WriteString(display.Line(fmt.Sprintf("Not listed, since kubectl cannot restart it: %s %s/%s",
				w.Kind, w.Namespace, w.Name)) + "\n")
		}
	}
	if namespaces = slices.Compact(namespaces); len(namespaces) > 1 {
		return "", "", fmt.Errorf("the workloads are in several namespaces, so give --in with each of: %s", strings.Join(namespaces, " "))
	}
	for _, namespace := range namespaces {
		fmt.Fprintf(&others, "These are in namespace %s.\n", namespace)
	}
	return lines.String(), others.String() + r.Remarks(), nil
}
