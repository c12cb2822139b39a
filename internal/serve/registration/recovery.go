package registration

import (
	"slices"
	"strings"

	admissionregistrationv1 "k8s.io/api/admissionregistration/v1"

	"graft.sh/graft/internal/control/webhookconfig"
	"graft.sh/graft/internal/engine/policy"
	"graft.sh/graft/internal/kube/apiserver"
	"graft.sh/graft/internal/kube/celtree"
	"graft.sh/graft/internal/kube/pod"
	"graft.sh/graft/internal/kube/resource"
)

// Graft's Pods need a network plugin and an API server, so neither may have to wait for Graft. Nor may the Pods of
// another installation, which this one's might be waiting for.
//
// The plugin's Pods are taken out of each entry that fails closed, and sent to one further entry that fails
// open. There a replica turns every fault into a refusal, so only silence lets one through. A twin for each
// entry would leave room in etcd for only half as many.

// isNodeCritical returns CEL that gives no error for a valid Pod, since that would refuse the request. What settles it for
// nearly all comes first. A controller manager may have one account for all its controllers, so the owner is
// checked too: a template cannot set that. A tenant can write all the rest, but for the account's rights in the
// whole cluster. Most plugins may list nodes. Multus and Graft may get any Pod.
func isNodeCritical() string {
	const account = "authorizer.serviceAccount(request.namespace, object.spec.?serviceAccountName.orValue('default')).group('')"
	list := func(items ...string) string { return "['" + strings.Join(items, "','") + "']" }
	return strings.Join([]string{
		"request.operation == 'CREATE' && request.kind.kind == 'Pod'",
		"(has(object.spec.hostNetwork) || object.metadata.?labels[?'app.kubernetes.io/name'].orValue('') == 'graft')",
		"object.spec.?priorityClassName.orValue('') in " + list(pod.SystemPriorities()...),
		"request.userInfo.username in " + list(pod.Creator("DaemonSet"), pod.Creator("ReplicaSet"), "system:kube-controller-manager"),
		"object.metadata.?ownerReferences[?0].?kind.orValue('') in " + list("DaemonSet", "ReplicaSet"),
		"[" + account + "].exists(a, a.resource('nodes').check('list').allowed() || a.resource('pods').check('get').allowed())",
	}, " && ")
}

func podCreation() kind {
	return kind{resource: resource.Pods, operation: apiserver.Create, scope: admissionregistrationv1.NamespacedScope}
}

// leaveOutRecovery takes out of an entry what a cluster needs in order to come back.
func (s Settings) leaveOutRecovery(entry *webhookconfig.Entry, kinds []kind) {
	if s.AdmitNodeCritical && webhookconfig.FailsClosed(entry) && slices.Contains(kinds, podCreation()) {
		addCondition(entry, "not-node-critical", "!("+isNodeCritical()+")")
	}
	var owned []string
	for _, k := range kinds {
		if apiserver.WritesAtStart(k.resource) {
			owned = append(owned, celtree.Quote(k.resource.Resource))
		}
	}
	if owned != nil {
		addCondition(entry, "not-the-api-server",
			apiserver.IsAnothersRequest+" || !(request.resource.resource in ["+strings.Join(union(owned, nil), ", ")+"])")
	}
}

// nodeCriticalEntries returns that one entry, if some part needs it. It must come last: an earlier
// entry's mutation could make a Pod node-critical, and the entries after that would then pass it over.
func (s Settings) nodeCriticalEntries(route policy.Route, parts []part) []webhookconfig.Entry {
	var r region
	var gated []selector
	for _, p := range parts {
		if slices.Contains(p.kinds, podCreation()) && p.failsClosed {
			r.timeout, gated = max(r.timeout, p.timeout), append(gated, p.namespaces)
		}
	}
	if !s.AdmitNodeCritical || gated == nil {
		return nil
	}
	// The selector spares other namespaces the condition, for which the API server must convert each Pod.
	r.namespaces, r.tests = hull(gated), []test{{condition: isNodeCritical()}}
	// An answer that comes too late lets the Pod through.
	r.timeout, route.Silence = max(r.timeout, 10), policy.Critical
	return []webhookconfig.Entry{s.policyEntry(route, []kind{podCreation()}, r)}
}
