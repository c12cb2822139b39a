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
	about subject
}

// A subject says what a rule's findings are about, and so which of them can be folded into one.
type subject int

const (
	aboutEntry subject = iota
	// aboutBackend is for the address, the CA and the Pods. Webhooks that share those share the finding.
	aboutBackend
	// aboutMatch is for what a wildcard in the webhook's rules can cause, which is then reported as part
	// of the catch-all finding. Such rules must come before catch-all in the table.
	aboutMatch
)

const (
	catchAllID = "catch-all"
	runTimeID  = "registered-at-run-time"
)

var rules = []rule{
	{"service-missing", serviceMissing, aboutBackend},
	{"no-endpoints", noEndpoints, aboutBackend},
	{"url-in-cluster", urlInCluster, aboutBackend},
	{"firewall-port", firewallPort, aboutBackend},
	{"ca-invalid", caInvalid, aboutBackend},
	{"ca-expiring", caExpiring, aboutBackend},
	{"self-deadlock", selfDeadlock, aboutMatch},
	{"mutual-deadlock", mutualDeadlock, aboutMatch},
	{"network-plugin", networkPlugin, aboutMatch},
	{"system-namespace", systemNamespace, aboutMatch},
	{"platform-namespace", platformNamespace, aboutMatch},
	{"leases", leases, aboutMatch},
	{"critical-resource", criticalResource, aboutMatch},
	{"system-rbac", systemRBAC, aboutMatch},
	{"recovery-path", recoveryPath, aboutMatch},
	{catchAllID, catchAll, aboutEntry},
	{"secrets-exposed", secretsExposed, aboutEntry},
	{"owned-objects", ownedObjects, aboutEntry},
	{"side-effects", sideEffects, aboutEntry},
	{"long-timeout", longTimeout, aboutEntry},
	{"chain-budget", chainBudget, aboutEntry},
	{"single-replica", onBackend(singleReplica), aboutBackend},
	{"one-node", onBackend(oneNode), aboutBackend},
	{"no-disruption-budget", onBackend(noDisruptionBudget), aboutBackend},
	{"budget-blocks-drain", onBackend(budgetBlocksDrain), aboutBackend},
	{"rollout-outage", onBackend(rolloutOutage), aboutBackend},
	{"no-readiness-probe", onBackend(noReadinessProbe), aboutBackend},
	{"no-requests", onBackend(noRequests), aboutBackend},
	{"no-priority", onBackend(noPriority), aboutBackend},
	{runTimeID, registeredAtRunTime, aboutEntry},
}

// A verdict is a rule's result for one webhook: a finding, or the reason why it could not be checked.
type verdict struct {
	// cause is the rule that was applied, if the finding goes by another id.
	id, cause      string
	shared         bool // by all that have the same backend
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
