package policystore

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"
	"text/tabwriter"

	corev1 "k8s.io/api/core/v1"

	"graft.sh/graft/internal/control/loop"
	"graft.sh/graft/internal/display"
)

// The state also has a summary, for people who have only kubectl. No replica acts on it.
const (
	summaryKey = "status"
	// maxSummary fits in what the saved policies leave of a ConfigMap.
	maxSummary = 32 << 10
)

// summarise says why some files are not in force, and then which policies are.
func summarise(r *Resolution) string {
	var text strings.Builder
	var problems []string
	for _, problem := range r.Problems {
		problems = append(problems, fmt.Sprintf("%s: %.900s\n", problem.Kind, display.Line(problem.Message)))
	}
	slices.Sort(problems)
	text.WriteString(strings.Join(problems, ""))
	table := tabwriter.NewWriter(&text, 0, 0, 2, ' ', 0) // writes to a strings.Builder do not fail
	_, _ = fmt.Fprintln(table, "POLICY\tMODE\tIN FORCE\tFILE")
	for _, name := range slices.Sorted(maps.Keys(r.InForce)) {
		version, which := r.InForce[name], "yes"
		if version.LastGood {
			which = "its last good version"
		}
		_, _ = fmt.Fprintf(table, "%s\t%s\t%s\t%s\n", name, version.Policy.Mode(), which, version)
	}
	_ = table.Flush()
	if text.Len() > maxSummary {
		return text.String()[:strings.LastIndexByte(text.String()[:maxSummary], '\n')] + "\n... graft status shows the rest\n"
	}
	return text.String()
}

func withSummary(configMap *corev1.ConfigMap, summary string) *corev1.ConfigMap {
	written := *configMap
	written.Data = map[string]string{}
	maps.Copy(written.Data, configMap.Data)
	written.Data[summaryKey] = summary
	return &written
}

// updateSummary writes the summary once for each change that this replica sees. Replicas may differ
// for a long time, as in a rollout that changes their memory, and must not take turns at writing.
func (s *Store) updateSummary(ctx context.Context, stored *corev1.ConfigMap, summary string) error {
	current, present := stored.Data[summaryKey]
	if current != summary && (s.summarised != summary || !present) {
		if err := s.options.WriteState(ctx, withSummary(stored, summary)); loop.LostRace(err) {
			return err
		}
		// Any other failure is reported when there are policies to save.
	}
	s.summarised = summary
	return nil
}
