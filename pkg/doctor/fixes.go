package doctor

import (
	"fmt"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// fixed adds the fix to a verdict, which may be nil.
func (v *verdict) fixed(fix string, commands ...string) *verdict {
	if v != nil {
		v.fix, v.commands = fix, commands
	}
	return v
}

// fixedByExcluding notes that the fix is to leave some namespaces out. [excludeTogether] writes its
// text and command later.
func (v *verdict) fixedByExcluding(namespaces ...string) *verdict {
	if v != nil && v.notChecked == "" {
		v.exclude = namespaces
	}
	return v
}

// excludeTogether gives every verdict that excludes namespaces the same fix, with all of those
// namespaces in one selector term. Where the selector has no matchExpressions yet, the patch must set
// the whole list, so separate patches would overwrite each other.
func excludeTogether(w *webhook, verdicts []*verdict) {
	term := metav1.LabelSelectorRequirement{Key: corev1.LabelMetadataName, Operator: metav1.LabelSelectorOpNotIn}
	for _, v := range verdicts {
		term.Values = append(term.Values, v.exclude...)
	}
	slices.Sort(term.Values)
	term.Values = slices.Compact(term.Values)
	command := w.patchCommand("namespaceSelector/matchExpressions/-", toJSON(term))
	if len(w.NamespaceSelector.MatchExpressions) == 0 {
		command = w.patchCommand("namespaceSelector/matchExpressions", "["+toJSON(term)+"]")
	}
	for _, v := range verdicts {
		if v.exclude != nil {
			fix := fmt.Sprintf("Add {key: %s, operator: NotIn, values: [%s]} to its namespaceSelector.matchExpressions.",
				term.Key, strings.Join(term.Values, ", "))
			v.fixed(fix, append([]string{command}, v.commands...)...)
		}
	}
}

// fixedBySetting adds the fix of giving one of the webhook's fields a value, in JSON.
func (v *verdict) fixedBySetting(w *webhook, field, value, more string) *verdict {
	return v.fixed(fmt.Sprintf("Set %s: %s%s.", field, strings.Trim(value, `"`), more), w.patchCommand(field, value))
}

// fixedByDropping adds the fix of no longer matching what some samples are about.
func (v *verdict) fixedByDropping(a answer, more string) *verdict {
	return v.fixed(fmt.Sprintf("Change its rules so that they do not take in %s%s.", a.resources(), more))
}

// command returns kubectl's arguments for applying a verb to the webhook's configuration.
func (w *webhook) command(verb string) string {
	return fmt.Sprintf("%s %s %s", verb, strings.ToLower(string(w.config.Kind)), shellQuote(w.config.Name))
}

// patchCommand returns a command that sets one field of the entry. It addresses the entry by index, so
// it first tests the name, and fails if the entries have been reordered.
func (w *webhook) patchCommand(path, value string) string {
	patch := fmt.Sprintf(`[{"op":"test","path":"/webhooks/%d/name","value":%s},{"op":"add","path":"/webhooks/%[1]d/%[3]s","value":%[4]s}]`,
		w.index, toJSON(w.Name), path, value)
	return w.command("patch") + " --type=json -p " + shellQuote(patch)
}

// removeCommand returns a command that removes the entry. It goes by name and not by index, since each
// removal moves the entries that follow.
func (w *webhook) removeCommand() string {
	patch := fmt.Sprintf(`{"webhooks":[{"name":%s,"$patch":"delete"}]}`, toJSON(w.Name))
	return w.command("patch") + " --type=strategic -p " + shellQuote(patch)
}

func (w workload) command(verb string) string {
	return fmt.Sprintf("-n %s %s %s", shellQuote(w.Namespace), verb, shellQuote(strings.ToLower(w.Kind)+"/"+w.Name))
}

// commandLines returns a verdict's complete kubectl commands. For manifests it returns none, since the
// fix belongs in the file.
func (e *exam) commandLines(v *verdict) (lines []string) {
	if !e.live {
		return nil
	}
	program := "kubectl "
	for _, flag := range e.KubectlFlags {
		program += shellQuote(flag) + " "
	}
	for _, arguments := range v.commands {
		lines = append(lines, program+arguments)
	}
	return lines
}

func shellQuote(word string) string {
	if word != "" && strings.Trim(word, "abcdefghijklmnopqrstuvwxyz0123456789-./") == "" {
		return word
	}
	return "'" + strings.ReplaceAll(word, "'", `'\''`) + "'"
}
