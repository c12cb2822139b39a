package doctor

import (
	"encoding/json"
	"fmt"
	"strings"
)

type rule struct {
	id string
	// check returns nil if the webhook passes.
	check func(*exam, *webhook) *verdict
	// foldable is set if a wildcard in the webhook's rules can be the cause of the finding, which is
	// then reported as part of the catch-all finding. Such rules must come before catch-all in the
	// table.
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

// A verdict is a rule's result for one webhook: a finding, or the reason why it could not be checked.
type verdict struct {
	id             string
	severity       Severity
	evidence, fix  string
	uncertain, now bool
	// commands are each the arguments of kubectl, quoted for a shell.
	commands []string
	// exclude holds the namespaces that the fix leaves out.
	exclude    []string
	notChecked string
}

func found(severity Severity, format string, args ...any) *verdict {
	return &verdict{severity: severity, evidence: fmt.Sprintf(format, args...)}
}

func notChecked(reason string) *verdict { return &verdict{notChecked: reason} }

// finding turns an answer into a verdict. No gives nil, unknown gives "not checked", and maybe gives a
// finding that is one step less severe.
func (a answer) finding(severity Severity, format string, args ...any) *verdict {
	v := found(severity, format, args...)
	switch a.certainty {
	case no:
		return nil
	case unknown:
		return notChecked(a.why)
	case maybe:
		v.severity = max(severity-1, Info)
		v.uncertain = true
		v.evidence += " That is not certain: " + a.why + "."
	case yes:
	}
	return v
}

func toJSON[T any](value T) string {
	text, _ := json.Marshal(value) // API types always marshal
	return string(text)
}

// list joins a few names, and counts the rest.
func list(names []string) string {
	const shown = 5
	if len(names) > shown+1 {
		return fmt.Sprintf("%s and %d more", strings.Join(names[:shown], ", "), len(names)-shown)
	}
	return strings.Join(names, ", ")
}
