package engine

import (
	"iter"
	"reflect"
	"testing"

	"graft.sh/graft/internal/engine/policy"
	"graft.sh/graft/internal/kube/resource"
)

func TestEachRuleKnowsWhatItReads(t *testing.T) {
	next, stop := iter.Pull2(LoadEach(t.Context(), "p.yaml", []byte(`
apiVersion: graft.sh/v1
kind: Policy
name: p
match: [{resources: [pods]}]
rules:
- {name: plain, when: "request.operation == 'CREATE'", remove: [metadata.labels.a]}
- {name: namespace, set: {metadata: {labels: {a: "${namespaceObject.metadata.name}"}}}}
- {name: requester, when: "'sre' in request.userInfo.groups", remove: [metadata.labels.a]}
- {name: hop, lineage: {hops: [{label: app, resource: configmaps}]}}
- {name: owner, require: "owner.metadata.annotations.team != ''"}
- {name: message, require: "true", message: "it was ${oldObject}"}
`)))
	defer stop()
	p, err, _ := next()
	if err != nil {
		t.Fatal(err)
	}
	want := map[string]Reads{
		"plain":     {},
		"namespace": {Namespace: true},
		"requester": {Requester: true},
		"hop":       {Owner: true, OwnerKeys: policy.OwnerKeys{Labels: []string{"app"}}},
		"owner":     {Owner: true, OwnerKeys: policy.OwnerKeys{Annotations: []string{"team"}}},
		"message":   {OldObject: true},
	}
	got := map[string]Reads{}
	for _, rule := range p.Rules[resource.Pods] {
		got[rule.Name] = rule.Reads
		if q, ok := rule.Action.(*Require); ok && q.Verdict.OldObject {
			t.Errorf("the message of rule %s counts toward its verdict", rule.Name)
		}
	}
	if !reflect.DeepEqual(got, want) {
		t.Errorf("the rules read %+v, want %+v", got, want)
	}
	needs := policy.Needs{
		Namespaces: true, Owners: append(resource.Workloads(), resource.ConfigMaps),
		OwnerKeys: policy.OwnerKeys{Labels: []string{"app"}, Annotations: []string{"team"}},
	}
	if !reflect.DeepEqual(p.Needs, needs) {
		t.Errorf("the policy needs %+v, want %+v", p.Needs, needs)
	}
}
