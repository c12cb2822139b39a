package integration

import (
	"fmt"
	"testing"

	authorizationv1 "k8s.io/api/authorization/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"graft.sh/graft/internal/rig"
)

func TestStatusAndAMetricNameAPermissionThatIsLost(t *testing.T) {
	in := install(t)
	replica := in.UpLabelling(1)[0]
	in.AwaitStatus()
	rig.Must(t, in.Objects.Delete(t.Context(), &rbacv1.ClusterRoleBinding{ObjectMeta: metav1.ObjectMeta{Name: in.Configurations}}))
	in.AwaitPermission(false, authorizationv1.ResourceAttributes{Verb: "get", Resource: "namespaces"})
	out, err := in.CLI("status")
	expectError(t, err, "exit status 1")
	rig.Must(t, rig.ExpectText(out, "FAIL  replicas", "it may not get, list, watch namespaces"))
	rig.Must(t, rig.ExpectText(replica.Metrics(), `graft_permissions_missing{resource="namespaces"} 3`, `graft_permissions_missing{resource="secrets"} 0`))
}

func TestTheShippedRoleIsEnoughForStatusAndGivesNoKeyOrPolicy(t *testing.T) {
	in := install(t)
	in.UpLabelling(1)
	user := in.Home + "-pipeline"
	in.MustApply(t, fmt.Sprintf(`{apiVersion: rbac.authorization.k8s.io/v1, kind: ClusterRoleBinding, metadata: {name: %s},
		roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: %s-status}, subjects: [{kind: User, name: %[1]s}]}`, user, in.Configurations))
	rig.Must(t, rig.ExpectText(rig.Try(in.CLI("status", "--wait", "--as", user)).Must(t), "leaf ", "the API server reached", "label: in force"))
	for _, right := range []authorizationv1.ResourceAttributes{{Verb: "get", Resource: "secrets"}, {Verb: "create", Resource: "configmaps"}} {
		right.Namespace = in.Home
		review := &authorizationv1.SubjectAccessReview{Spec: authorizationv1.SubjectAccessReviewSpec{User: user, ResourceAttributes: &right}}
		if rig.Must(t, in.Objects.Create(t.Context(), review)); review.Status.Allowed {
			t.Errorf("the role may %s %s", right.Verb, right.Resource)
		}
	}
}

func TestChangesAreRecordedOnlyOnRequestAndOnlyByRules(t *testing.T) {
	b := newBench(t, install(t))
	replicas := b.Up(1)
	b.enforce("pods", `rules:
- {name: late, each: containers, when: "container.name == 'agent' && has(container.volumeMounts)", set: {workingDir: /}}
- {name: idle, when: "false", set: {metadata: {labels: {a: b}}}}
- {name: early, sidecar: {container: {name: agent, image: i}}}`)
	b.expect(b.create(""), "metadata: {annotations: null}")
	b.Roll(replicas, "--record-changes")
	b.expect(b.create("metadata: {annotations: {graft.sh/changed-by: forged/rule}}"),
		fmt.Sprintf(`metadata: {annotations: {graft.sh/changed-by: "%s/early,%[1]s/late"}}`, b.name))
}

func TestAPolicyInTheWrongNamespaceGetsAWarning(t *testing.T) {
	b := newBench(t, install(t))
	b.UpLabelling(1)
	b.awaitConfigurationsSeen()
	b.create(`apiVersion: v1, kind: ConfigMap, metadata: {labels: {graft.sh/policy: "true"}}, data: {policy.yaml: broken}`)
	b.expectWarning("does nothing", b.Home)
}

func TestAnExemptionFollowsTheLabelsOfItsNamespace(t *testing.T) {
	b := newBench(t, install(t))
	b.Up(1)
	b.enforce("pods", "exempt: [{namespaceSelector: {matchLabels: {legacy: old}}}]\nrules: [{name: r, require: 'false'}]")
	_, err := b.try("metadata: {labels: {legacy: old}}")
	expectError(t, err, "denied")
	b.labelNamespace("legacy: old")
	rig.Await(t, "the exemption", func() error {
		_, err := b.try("")
		return err
	})
}
