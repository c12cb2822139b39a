package registration

import (
	"slices"

	admissionregistrationv1 "k8s.io/api/admissionregistration/v1"
	appsv1 "k8s.io/api/apps/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"graft.sh/graft/internal/control/webhookconfig"
	"graft.sh/graft/internal/engine/policy"
	"graft.sh/graft/internal/kube/apiserver"
	"graft.sh/graft/internal/kube/resource"
)

// Graft's Pods need a network plugin and an API server, so neither may have to wait for Graft.
//
// The plugin's Pods are taken out of each entry that fails closed, and sent to one further entry that fails
// open. There a replica runs the policies for them, and turns a fault into a refusal. So only silence lets
// one through. A second entry for each policy would leave room in etcd for far fewer policies.

// isNodeCritical never gives an error, which would refuse the request. The user comes first, since that
// settles it for nearly all. A controller manager that has no account for each controller also creates the
// Pods of ReplicaSets, so the owner is checked too: a template cannot set that.
const isNodeCritical = "request.userInfo.username in " +
	"['system:serviceaccount:kube-system:daemon-set-controller','system:kube-controller-manager']" +
	" && request.operation == 'CREATE' && request.kind.kind == 'Pod'" +
	" && has(object.spec.hostNetwork) && object.spec.?priorityClassName.orValue('') == 'system-node-critical'" +
	" && object.metadata.?ownerReferences[?0].?kind.orValue('') == 'DaemonSet'" +
	" && object.metadata.?labels[?'" + appsv1.ControllerRevisionHashLabelKey + "'].hasValue()"

// ownedByAPIServer are the resources of which an API server writes some objects as it starts, such as
// the Service default/kubernetes.
var ownedByAPIServer = []string{
	"services", "endpoints", "endpointslices.discovery.k8s.io", "namespaces", "priorityclasses.scheduling.k8s.io",
	"apiservices.apiregistration.k8s.io", "ipaddresses.networking.k8s.io", "servicecidrs.networking.k8s.io",
	"flowschemas.flowcontrol.apiserver.k8s.io", "prioritylevelconfigurations.flowcontrol.apiserver.k8s.io",
}

// recoveryConditions leave out of a match what a cluster needs in order to come back.
func (s Settings) recoveryConditions(match *policy.Match) (conditions []admissionregistrationv1.MatchCondition) {
	if s.AdmitNodeCritical && match.FailsClosed() && match.Covers(resource.Pods, apiserver.Create) {
		conditions = append(conditions, admissionregistrationv1.MatchCondition{
			Name: "not-node-critical", Expression: "!(" + isNodeCritical + ")",
		})
	}
	if slices.ContainsFunc(match.Targets, func(t policy.Target) bool {
		return slices.Contains(ownedByAPIServer, t.Resource.GroupResource().String())
	}) {
		conditions = append(conditions, admissionregistrationv1.MatchCondition{
			Name: "not-the-api-server", Expression: "request.userInfo.username != 'system:apiserver'",
		})
	}
	return conditions
}

const nodeCriticalEntry = "node-critical.graft.sh"

// nodeCriticalEntries returns that one entry, if some policy needs it. It must come last: an earlier
// entry's mutation could make a Pod node-critical, and the entries after that would then pass it over.
func (s Settings) nodeCriticalEntries(kind webhookconfig.Kind, policies []*policy.Spec) []webhookconfig.Entry {
	mutating := kind == webhookconfig.Mutating
	if !s.AdmitNodeCritical || !slices.ContainsFunc(policies, func(p *policy.Spec) bool {
		return policy.GatesPods(p) && ((mutating && p.Mutates) || (!mutating && p.Validates))
	}) {
		return nil
	}
	match := policy.Match{
		Targets: []policy.Target{{Resource: resource.Pods, Operations: []apiserver.Operation{apiserver.Create}}},
		// The label spares most Pods the conditions.
		ObjectSelector: metav1.LabelSelector{MatchExpressions: []metav1.LabelSelectorRequirement{
			{Key: appsv1.ControllerRevisionHashLabelKey, Operator: metav1.LabelSelectorOpExists},
		}},
		FailurePolicy: admissionregistrationv1.Ignore, TimeoutSeconds: 10,
	}
	entry := s.policyEntry(nodeCriticalEntry, policy.NodeCriticalValidatePath, match)
	if mutating {
		entry.ClientConfig = s.address(policy.NodeCriticalMutatePath)
		entry.ReinvocationPolicy = new(admissionregistrationv1.IfNeededReinvocationPolicy)
	}
	entry.MatchConditions = append(entry.MatchConditions, admissionregistrationv1.MatchCondition{
		Name: "node-critical", Expression: isNodeCritical,
	})
	return []webhookconfig.Entry{entry}
}

func hasNodeCriticalEntry(configs []*webhookconfig.Config) bool {
	return slices.ContainsFunc(configs, func(config *webhookconfig.Config) bool {
		return slices.ContainsFunc(config.Entries, func(entry webhookconfig.Entry) bool { return entry.Name == nodeCriticalEntry })
	})
}
