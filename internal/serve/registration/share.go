package registration

import (
	"slices"
	"strings"

	admissionregistrationv1 "k8s.io/api/admissionregistration/v1"

	"graft.sh/graft/internal/control/webhookconfig"
	"graft.sh/graft/internal/engine/policy"
	"graft.sh/graft/internal/kube/resource"
)

// A call costs the API server far more than a policy costs Graft. So policies whose entries would be
// the same, but for their names and paths, share one. Package webhook does the API server's part for them.

// longestTimeout is the API server's limit, in seconds.
const longestTimeout = 30

// A group is an entry, with the policies that have joined it.
type group struct {
	entry webhookconfig.Entry
	call  policy.Shared
	// key is the same for groups that can become one. It is empty if this one must stay alone.
	key string
}

// share joins the entries of some policies. The policies still change an object in the same order.
func (s Settings) share(kind webhookconfig.Kind, entries []webhookconfig.Entry, policies []*policy.Spec) []webhookconfig.Entry {
	var groups []*group
	for _, entry := range entries {
		next := newGroup(kind, entry, policies)
		switch earlier := next.findIn(groups, kind); {
		case earlier == nil:
			groups = append(groups, next)
		case !slices.Contains(earlier.call.Policies, next.call.Policies[0]):
			earlier.call.Policies = append(earlier.call.Policies, next.call.Policies[0])
		}
	}
	shared := make([]webhookconfig.Entry, len(groups))
	for i, g := range groups {
		shared[i] = s.entryOf(g)
	}
	return shared
}

func newGroup(kind webhookconfig.Kind, entry webhookconfig.Entry, policies []*policy.Spec) *group {
	webhook, name := policy.SplitPath(webhookconfig.Path(entry))
	call := policy.Shared{Webhook: webhook, FailsClosed: webhookconfig.FailsClosed(&entry), Policies: []string{name}}
	g := &group{entry: entry, call: call}
	if p := policies[slices.IndexFunc(policies, func(p *policy.Spec) bool { return p.Name == name })]; canShare(kind, p) {
		entry.Name, entry.ClientConfig = "", admissionregistrationv1.WebhookClientConfig{}
		g.key = webhook + entry.String()
	}
	return g
}

func canShare(kind webhookconfig.Kind, p *policy.Spec) bool {
	if len(p.Calls) > 0 {
		return false // a slow service would use up the others' time
	}
	// After each patch the API server fills in a custom resource's defaults, and Graft does not know them.
	return kind == webhookconfig.Validating || !p.ChangesBody || !slices.ContainsFunc(p.Resources(), isCustom)
}

func isCustom(name resource.Name) bool {
	_, builtin := resource.Parent(name).Builtin()
	return !builtin
}

// findIn returns the group that one may join, or nil. A mutation cannot pass another that may see the same request.
func (g *group) findIn(earlier []*group, kind webhookconfig.Kind) *group {
	for _, other := range slices.Backward(earlier) {
		if g.key != "" && g.key == other.key && len(other.call.Policies) < policy.MaxShared {
			return other
		}
		if kind == webhookconfig.Mutating && mayMeet(&g.entry, &other.entry) {
			break
		}
	}
	return nil
}

// mayMeet is false only if no request can match both entries.
func mayMeet(a, b *webhookconfig.Entry) bool {
	for _, one := range a.Rules {
		for _, other := range b.Rules {
			name := one.Resources[0]
			meet := slices.ContainsFunc(one.Operations, func(o admissionregistrationv1.OperationType) bool {
				return slices.Contains(other.Operations, o)
			}) && (name == other.Resources[0] || strings.Contains(name+other.Resources[0], "*"))
			// The selector does not apply to what is in no namespace, and a rule can relabel a Namespace.
			if meet && (*one.Scope != admissionregistrationv1.NamespacedScope || !namespacesDiffer(a, b)) {
				return true
			}
		}
	}
	return false
}

func namespacesDiffer(a, b *webhookconfig.Entry) bool {
	for key, value := range a.NamespaceSelector.MatchLabels {
		if other, ok := b.NamespaceSelector.MatchLabels[key]; ok && other != value {
			return true
		}
	}
	return false
}

func (s Settings) entryOf(g *group) webhookconfig.Entry {
	entry, count := g.entry, len(g.call.Policies)
	if count == 1 {
		return entry
	}
	entry.Name, entry.ClientConfig = "shared."+entry.Name, s.address(g.call.Path())
	// Under Ignore the rest must still run after one has timed out. Under Fail the first timeout ends the request.
	if !g.call.FailsClosed {
		entry.TimeoutSeconds = new(min(*entry.TimeoutSeconds*int32(count), longestTimeout)) //nolint:gosec // it is at most MaxShared
	}
	return entry
}

func isShared(entry webhookconfig.Entry) bool {
	return strings.HasPrefix(webhookconfig.Path(entry), policy.SharedPath)
}

func hasSharedEntry(configs []*webhookconfig.Config) bool {
	return slices.ContainsFunc(configs, func(config *webhookconfig.Config) bool { return slices.ContainsFunc(config.Entries, isShared) })
}
