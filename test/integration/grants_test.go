package integration

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	authorizationv1 "k8s.io/api/authorization/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"graft.sh/graft/internal/rig"
	"graft.sh/graft/internal/serve/copies"
)

// These are about what graft rbac did not always print.

func TestCopiesFollowWithoutTheRightToTryOne(t *testing.T) {
	c := startCopying(t)
	namespace, policy := c.newNamespace(), c.policy("secrets/"+c.name)
	role := rig.Try(c.RbacV1().ClusterRoles().Get(t.Context(), c.grant(policy)[0].GetName(), metav1.GetOptions{})).Must(t)
	whole := slices.Clone(role.Rules)
	role.Rules = slices.DeleteFunc(role.Rules, func(r rbacv1.PolicyRule) bool { return slices.Contains(r.ResourceNames, copies.TrialName) })
	rig.Must(t, c.Objects.Update(t.Context(), role))
	c.AwaitPermission(false, authorizationv1.ResourceAttributes{Verb: "patch", Resource: "secrets", Name: copies.TrialName})
	rig.Must(t, c.PutPolicy(t.Context(), "c", policy))
	c.awaitCopy(namespace, "a:one")
	c.AwaitStatus()

	rig.Must(t, c.CoreV1().Secrets(c.Home).Delete(t.Context(), c.name, metav1.DeleteOptions{}))
	c.putSource("true", "type: corp.example/other, stringData: {b: two}")
	c.awaitReport("the copy stays as it is", "`graft rbac` prints what to grant")
	c.awaitCopy(c.newNamespace(), "b:two")
	c.awaitCopy(namespace, "a:one")
	role.Rules = whole
	rig.Must(t, c.Objects.Update(t.Context(), role))
	c.awaitCopy(namespace, "b:two")
}

func TestAScalingThatGraftMayNotReadIsNotRefusedForThat(t *testing.T) {
	b := newBench(t, install(t))
	b.Up(1)
	b.AwaitStatus()
	group := b.name + ".example.com"
	const scalable = "storage: true, subresources: {scale: {specReplicasPath: .spec.size, statusReplicasPath: .status.size}},"
	pool := b.MustApply(t, strings.Replace(crd("pools", "Pool", group, "Namespaced"), "storage: true,", scalable, 1)+
		"\n---\n{apiVersion: "+group+"/v1, kind: Pool, metadata: {name: p, namespace: "+b.name+"}, spec: {size: 1, most: 3}}")[1]
	const rules = `rules: [{name: small, require: "object.spec.size <= object.spec.most"}]`
	rig.Must(t, b.PutPolicy(rig.CollectWarnings(t.Context(), &b.warnings), b.name, b.policy("pools."+group, rules)))
	b.expectWarning("cannot judge a scaling yet", "`graft rbac` prints what to grant")
	rig.Await(t, "status to say so", func() error {
		out, _ := b.CLI("status")
		return rig.ExpectText(out, "FAIL  policies", "cannot judge a scaling yet", b.name+": in force")
	})
	scale := func(size int) error {
		b.warnings = nil
		patch := client.RawPatch(types.MergePatchType, fmt.Appendf(nil, `{"spec":{"replicas":%d}}`, size))
		return b.Objects.SubResource("scale").Patch(rig.CollectWarnings(t.Context(), &b.warnings), pool.DeepCopy(), patch)
	}
	rig.Await(t, "a warning", func() error {
		rig.Must(t, scale(2))
		return rig.ExpectText(strings.Join(b.warnings, "\n"), "`graft rbac` prints what to grant")
	})

	b.grant(b.policy("pools."+group, rules))
	b.AwaitPermission(true, authorizationv1.ResourceAttributes{Verb: "get", Group: group, Resource: "pools"})
	expectError(t, scale(4), `rule "small"`)
	rig.Must(t, scale(3))
}
