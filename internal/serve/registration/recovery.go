package registration

import (
	"slices"
	"strings"

	admissionregistrationv1 "k8s.io/api/admissionregistration/v1"
	appsv1 "k8s.io/api/apps/v1"

	"graft.sh/graft/internal/control/webhookconfig"
	"graft.sh/graft/internal/engine/policy"
	"graft.sh/graft/internal/kube/apiserver"
	"graft.sh/graft/internal/kube/celtree"
	"graft.sh/graft/internal/kube/resource"
)

// Graft's Pods need a network plugin and an API server, so neither may have to wait for Graft.
//
// The plugin's Pods are taken out of each entry that fails closed, and sent to one further entry that fails
// open. There a replica turns every fault into a refusal, so only silence lets one through. A twin for each
// entry would leave room in etcd for only half as many.

// isNodeCritical never gives an error, which would refuse the request. The user comes first, since that
// settles it for nearly all. A controller manager that has no account for each controller also creates the
// Pods of ReplicaSets, so the owner is checked too: a template cannot set that.
const isNodeCritical = "request.userInfo.username in " +
	"['system:serviceaccount:kube-system:daemon-set-controller','system:kube-controller-manager']" +
	" && request.operation == 'CREATE' && request.kind.kind == 'Pod'" +
	" && has(object.spec.hostNetwork) && object.spec.?priorityClassName.orValue('') == 'system-node-critical'" +
	" && object.metadata.?ownerReferences[?0].?kind.orValue('') == 'DaemonSet'" +
	" && object.metadata.?labels[?'" + appsv1.ControllerRevisionHashLabelKey + "'].hasValue()"

func podCreation() kind {
	return kind{resource: resource.Pods, operation: apiserver.Create, scope: admissionregistrationv1.NamespacedScope}
}

// leaveOutRecovery takes out of an entry what a cluster needs in order to come back.
func (s Settings) leaveOutRecovery(entry *webhookconfig.Entry, kinds []kind) {
	if s.AdmitNodeCritical && webhookconfig.FailsClosed(entry) && slices.Contains(kinds, podCreation()) {
		addCondition(entry, "not-node-critical", "!("+isNodeCritical+")")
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
	for _, p := range parts {
		if slices.Contains(p.kinds, podCreation()) && p.failsClosed {
			r.timeout = max(r.timeout, p.timeout)
		}
	}
	if !s.AdmitNodeCritical || r.timeout == 0 {
		return nil
	}
	// The label spares most Pods the conditions.
	r.tests = []test{{selector{appsv1.ControllerRevisionHashLabelKey: {allBut: true}}, isNodeCritical}}
	// An answer that comes too late lets the Pod through.
	r.timeout, route.Silence = max(r.timeout, 10), policy.Critical
	return []webhookconfig.Entry{s.policyEntry(route, []kind{podCreation()}, r)}
}
