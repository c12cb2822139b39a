package doctor

import (
	"fmt"
	"slices"
	"strings"

	"graft.sh/graft/internal/display"
)

const width, gutter = 80, 9

// Text returns the report for people, wrapped at 80 columns. Commands are not wrapped, so that they
// can be copied. Hidden is how many findings of severity info the caller has left out.
func (r *Report) Text(colour bool, hidden int) string {
	t := &textWriter{colour: colour}
	counts := map[Severity]int{}
	for rest := r.Findings; len(rest) > 0; {
		// The entries of one configuration often have the same fault. Print it once, with all their names.
		f := rest[0]
		same := 1
		for same < len(rest) && sameProblem(f, rest[same]) {
			same++
		}
		t.findings(rest[:same])
		counts[f.Severity] += same
		rest = rest[same:]
	}
	t.gaps(r.NotChecked)
	summary := fmt.Sprintf("Webhooks: %d. Errors: %d. Warnings: %d. Info: %d",
		r.Webhooks, counts[Error], counts[Warning], counts[Info]+hidden)
	if hidden > 0 {
		summary += " (--info shows them)"
	}
	return t.String() + summary + ".\n"
}

// sameProblem reports whether two findings in one configuration can be printed as one.
func sameProblem(a, b Finding) bool {
	return a.ID == b.ID && a.Severity == b.Severity && a.Kind == b.Kind && a.Configuration == b.Configuration &&
		a.Evidence == b.Evidence && a.Fix == b.Fix
}

type textWriter struct {
	strings.Builder
	colour bool
}

func (t *textWriter) findings(same []Finding) {
	f := same[0]
	label := fmt.Sprintf("%-*s%s", gutter, strings.ToUpper(f.Severity.String()), f.ID)
	if f.Cause != "" {
		label += ": " + f.Cause
	}
	if f.Now {
		label += ", happening now"
	}
	if t.colour {
		label = "\x1b[1;" + [...]string{"36", "33", "31"}[f.Severity] + "m" + label + "\x1b[0m"
	}
	t.WriteString(label + "\n")
	var webhooks, objects, commands []string
	for _, each := range same {
		for _, s := range append([]Subject{{each.Kind, each.Configuration, each.Webhook}}, each.Also...) {
			if strings.HasSuffix(s.Kind, "WebhookConfiguration") && s.Webhook != "" && !slices.Contains(webhooks, s.Webhook) {
				webhooks = append(webhooks, s.Webhook)
			}
			if object := s.Kind + " " + s.Configuration; !slices.Contains(objects, object) {
				objects = append(objects, object)
			}
		}
		// A command that several share, such as a restart, goes after all their patches.
		commands = slices.DeleteFunc(commands, func(command string) bool { return slices.Contains(each.Commands, command) })
		commands = append(commands, each.Commands...)
	}
	if webhooks != nil {
		t.row("webhook", strings.Join(webhooks, ", "))
	}
	t.row("in", list(objects))
	t.row("why", f.Evidence)
	t.row("fix", f.Fix)
	for _, command := range commands {
		// A patch is long, so give it a line of its own and keep the start of the command in view.
		fmt.Fprintf(&t.Builder, "%*s%s\n", gutter, "", strings.Replace(display.Line(command), " --type=", " \\\n           --type=", 1))
	}
	t.WriteString("\n")
}

// row writes a label and its text, wrapped.
func (t *textWriter) row(label, text string) {
	line := fmt.Sprintf(" %-*s", gutter-2, label)
	for _, word := range strings.Fields(display.Line(text)) {
		if len(line)+1+len(word) > width && len(line) >= gutter {
			t.WriteString(line + "\n")
			line = strings.Repeat(" ", gutter-1)
		}
		line += " " + word
	}
	t.WriteString(line + "\n")
}

// gaps writes what could not be checked, once for each reason.
func (t *textWriter) gaps(gaps []Gap) {
	var reasons []string
	ids := map[string][]string{}
	for _, gap := range gaps {
		if ids[gap.Reason] == nil {
			reasons = append(reasons, gap.Reason)
		}
		if !slices.Contains(ids[gap.Reason], gap.ID) {
			ids[gap.Reason] = append(ids[gap.Reason], gap.ID)
		}
	}
	if len(reasons) == 0 {
		return
	}
	t.WriteString("NOT CHECKED, for some webhooks\n")
	for _, reason := range reasons {
		t.row("rules", strings.Join(ids[reason], ", "))
		t.row("", "because "+reason)
	}
	t.WriteString("\n")
}
