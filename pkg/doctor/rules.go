package doctor

import (
	"encoding/json"
	"fmt"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

type rule struct {
	id string
	// check returns nil if the webhook passes.
	check func(*exam, *webhook) *verdict
	// foldable is set if a catch-all can be its cause. Such rules come before it.
	foldable bool
}

const catchAllID = "catch-all"

var rules = []rule{
	{"service-missing", serviceMissing, false},
	{"no-endpoints", noEndpoints, false},
	{"url-in-cluster", urlInCluster, false},
	{"firewall-port", firewallPort, false},
	{"ca-invalid", caInvalid, false},
	{"ca-expiring", caExpiring, false},
	{"self-deadlock", selfDeadlock, true},
	{"mutual-deadlock", mutualDeadlock, true},
	{"system-namespace", systemNamespace, true},
	{"platform-namespace", platformNamespace, true},
	{"leases", leases, true},
	{"critical-resource", criticalResource, true},
	{"system-rbac", systemRBAC, true},
	{"recovery-path", recoveryPath, true},
	{catchAllID, catchAll, false},
	{"secrets-exposed", secretsExposed, false},
	{"owned-objects", ownedObjects, false},
	{"side-effects", sideEffects, false},
	{"long-timeout", longTimeout, false},
	{"chain-budget", chainBudget, false},
	{"single-replica", onBackend(singleReplica), false},
	{"one-node", onBackend(oneNode), false},
	{"no-disruption-budget", onBackend(noDisruptionBudget), false},
	{"no-readiness-probe", onBackend(noReadinessProbe), false},
	{"no-requests", onBackend(noRequests), false},
	{"no-priority", onBackend(noPriority), false},
}

// A verdict is a finding, or the reason why there can be none.
type verdict struct {
	severity      Severity
	evidence, fix string
	commands      []string
	now           bool
	notChecked    string
}

func found(severity Severity, format string, args ...any) *verdict {
	return &verdict{severity: severity, evidence: fmt.Sprintf(format, args...)}
}

func notChecked(reason string) *verdict { return &verdict{notChecked: reason} }

// finding turns an answer into a verdict. A maybe lowers the severity one step.
func (a answer) finding(severity Severity, format string, args ...any) *verdict {
	v := found(severity, format, args...)
	switch a.certainty {
	case no:
		return nil
	case unknown:
		return notChecked(a.why)
	case maybe:
		v.severity, v.evidence = max(severity-1, Info), v.evidence+" That is not certain: "+a.why+"."
	case yes:
	}
	return v
}

// fixed adds the fix to a verdict, which may be nil.
func (v *verdict) fixed(fix string, commands ...string) *verdict {
	if v != nil {
		v.fix, v.commands = fix, commands
	}
	return v
}

// fixedByExcluding adds the fix of leaving namespaces out.
func (v *verdict) fixedByExcluding(w *webhook, namespaces ...string) *verdict {
	term := metav1.LabelSelectorRequirement{Key: corev1.LabelMetadataName, Operator: metav1.LabelSelectorOpNotIn, Values: namespaces}
	path, value := "namespaceSelector/matchExpressions/-", toJSON(term)
	// Appending keeps what the commands of other findings add.
	if len(w.NamespaceSelector.MatchExpressions) == 0 {
		path, value = "namespaceSelector/matchExpressions", "["+value+"]"
	}
	return v.fixed(fmt.Sprintf("Add {key: %s, operator: NotIn, values: [%s]} to its namespaceSelector.matchExpressions.", term.Key, strings.Join(namespaces, ", ")),
		w.patchCommand("add", path, value))
}

// fixedBySetting adds the fix of giving one of the webhook's fields a value, in JSON.
func (v *verdict) fixedBySetting(w *webhook, field, value, more string) *verdict {
	return v.fixed(fmt.Sprintf("Set %s: %s%s.", field, strings.Trim(value, `"`), more), w.patchCommand("add", field, value))
}

// fixedByDropping adds the fix of no longer matching what some probes are about.
func (v *verdict) fixedByDropping(a answer, more string) *verdict {
	var names []string
	for _, p := range a.probes {
		if name := p.resource.Path(); !slices.Contains(names, name) {
			names = append(names, name)
		}
	}
	return v.fixed(fmt.Sprintf("Change its rules so that they do not take in %s%s.", list(names), more))
}

// patchCommand changes one field, and fails if the entry has moved since.
func (w *webhook) patchCommand(op, path, value string) string {
	patch := fmt.Sprintf(`[{"op":"test","path":"/webhooks/%d/name","value":%s},{"op":%q,"path":"/webhooks/%[1]d/%[4]s","value":%[5]s}]`,
		w.index, toJSON(w.Name), op, path, value)
	return fmt.Sprintf("kubectl patch %s %s --type=json -p %s", strings.ToLower(string(w.config.Kind)), shellQuote(w.config.Name), shellQuote(patch))
}

func toJSON[T any](value T) string {
	text, _ := json.Marshal(value) // API types always marshal
	return string(text)
}

func shellQuote(word string) string {
	if word != "" && strings.Trim(word, "abcdefghijklmnopqrstuvwxyz0123456789-./") == "" {
		return word
	}
	return "'" + strings.ReplaceAll(word, "'", `'\''`) + "'"
}

// list joins a few names, and counts the rest.
func list(names []string) string {
	const shown = 5
	if len(names) > shown+1 {
		return fmt.Sprintf("%s and %d more", strings.Join(names[:shown], ", "), len(names)-shown)
	}
	return strings.Join(names, ", ")
}
