package rig

import (
	"context"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

	authenticationv1 "k8s.io/api/authentication/v1"
	authorizationv1 "k8s.io/api/authorization/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/util/rand"
	"sigs.k8s.io/controller-runtime/pkg/client"
)

// The times that replicas run with, unless a test says otherwise.
const (
	Settle     = 3 * time.Second
	Grace      = 4 * time.Second
	drainDelay = 3 * time.Second
)

// An Install is a Site whose replicas are local processes. Each has its own
// names, so many can share an API server.
type Install struct {
	Site
	// Workloads is a namespace for the test's Pods.
	Workloads string
	// Flags are given to every replica.
	Flags    []string
	Balancer *Balancer
	Clock    *Clock
	token    string
}

// Install applies config/default. It starts no replica.
func (c *Cluster) Install(t T, flags ...string) *Install {
	home := "graft-" + rand.String(5)
	in := &Install{Site: Site{Cluster: c, T: t, Home: home, Configurations: home}, Workloads: c.Namespace(t, "work", nil)}
	in.Clock = newClock(t)
	in.Balancer = newBalancer(in)
	in.Flags = append([]string{
		"--namespace", home, "--webhook-config", home, "--service-port", strconv.Itoa(in.Balancer.Port),
		"--ca-settle", Settle.String(), "--ca-grace", Grace.String(),
		"--endpoint-settle", "500ms", "--drain-delay", drainDelay.String(),
	}, flags...)
	Must(t, c.Apply(t.Context(), in.Manifests("config/default")...))
	t.Cleanup(in.DeleteConfigs)

	request := &authenticationv1.TokenRequest{}
	in.token = Try(c.CoreV1().ServiceAccounts(home).CreateToken(t.Context(), "graft", request, metav1.CreateOptions{})).Must(t).Status.Token
	in.AwaitPermission(true, authorizationv1.ResourceAttributes{Verb: "list", Resource: "secrets", Namespace: home})
	return in
}

// Manifests renders a kustomization with this installation's names. It leaves out the guard, so that a test can do what that forbids.
func (in *Install) Manifests(dir string) []*unstructured.Unstructured {
	return slices.DeleteFunc(in.Rename(Kustomize(in.T, dir)), isGuard)
}

// Guard returns the guard of a kustomization.
func (in *Install) Guard(dir string) []*unstructured.Unstructured {
	manifest := strings.NewReplacer("graft-guard", in.Home, "      - graft\n", "      - "+in.Home+"\n").Replace(Kustomize(in.T, dir))
	return slices.DeleteFunc(in.Rename(manifest), func(object *unstructured.Unstructured) bool { return !isGuard(object) })
}

func isGuard(object *unstructured.Unstructured) bool {
	return strings.HasPrefix(object.GetKind(), "ValidatingAdmissionPolicy")
}

// Rename gives the objects of a manifest this installation's names.
func (in *Install) Rename(manifest string) []*unstructured.Unstructured {
	const names = "resourceNames:\n  - "
	manifest = strings.NewReplacer("graft-system", in.Home, names+"graft\n", names+in.Home+"\n").Replace(manifest)
	objects := Parse(in.T, manifest)
	rename := func(object *unstructured.Unstructured, path ...string) {
		name, _, _ := unstructured.NestedString(object.Object, path...)
		Must(in.T, unstructured.SetNestedField(object.Object, strings.Replace(name, "graft", in.Home, 1), path...))
	}
	for _, object := range objects {
		switch kind := object.GetKind(); {
		case kind == "Service":
			object.Object["spec"] = map[string]any{"type": "ExternalName", "externalName": "localhost"}
		case kind == "ClusterRoleBinding":
			rename(object, "roleRef", "name")
			fallthrough
		case kind == "ClusterRole" || kind == "FlowSchema" || strings.HasSuffix(kind, "WebhookConfiguration"):
			rename(object, "metadata", "name")
		}
	}
	return objects
}

// DeleteConfigs takes the emergency exit.
func (in *Install) DeleteConfigs() {
	ctx, api := context.WithoutCancel(in.T.Context()), in.AdmissionregistrationV1()
	Must(in.T, client.IgnoreNotFound(api.ValidatingWebhookConfigurations().Delete(ctx, in.Configurations, metav1.DeleteOptions{})))
	Must(in.T, client.IgnoreNotFound(api.MutatingWebhookConfigurations().Delete(ctx, in.Configurations, metav1.DeleteOptions{})))
}

// AwaitPermission waits until the replicas have a permission, or have lost it.
func (in *Install) AwaitPermission(allowed bool, attributes authorizationv1.ResourceAttributes) {
	review := &authorizationv1.SubjectAccessReview{Spec: authorizationv1.SubjectAccessReviewSpec{
		User: fmt.Sprintf("system:serviceaccount:%s:graft", in.Home), ResourceAttributes: &attributes,
	}}
	Await(in.T, "a permission", func() error {
		answer := Try(in.AuthorizationV1().SubjectAccessReviews().Create(in.T.Context(), review, metav1.CreateOptions{})).Must(in.T)
		return Expect(answer.Status.Allowed == allowed, "%+v: allowed is %t", attributes, !allowed)
	})
}

// Up starts replicas and waits until they are ready.
func (in *Install) Up(count int, flags ...string) []*Replica {
	in.T.Helper()
	replicas := make([]*Replica, count)
	for i := range replicas {
		replicas[i] = in.Start(flags...)
	}
	for _, replica := range replicas {
		replica.AwaitReady()
	}
	return replicas
}

// UpLabelling starts replicas with the policy "label", and waits until that
// fails closed and has effect.
func (in *Install) UpLabelling(count int) []*Replica {
	in.T.Helper()
	Must(in.T, in.PutPolicy(in.T.Context(), "label", LabelPolicy("label", in.Workloads, "yes")))
	replicas := in.Up(count)
	in.AwaitClosed("label")
	in.AwaitLabel()
	return replicas
}

// AwaitLabel waits until Pods get the label of [LabelPolicy].
func (in *Install) AwaitLabel() {
	in.T.Helper()
	Await(in.T, "Pods to be labelled", func() error { return in.Admit(in.T.Context(), in.Workloads, "grafted") })
}

// Roll replaces replicas one at a time, as a Deployment does.
func (in *Install) Roll(old []*Replica, flags ...string) (replicas []*Replica) {
	in.T.Helper()
	for _, replica := range old {
		replicas = append(replicas, in.Up(1, flags...)...)
		replica.Stop()
	}
	return replicas
}

// AwaitConverged waits until there is one CA, every replica serves the Secret's
// leaf, and nobody has written for a while.
func (in *Install) AwaitConverged() {
	in.T.Helper()
	writes, since := int64(-1), in.Clock.Now()
	Await(in.T, "the replicas to converge", func() error {
		if now := in.Writes(); now != writes {
			writes, since = now, in.Clock.Now()
		}
		if err := in.OneCA(); err != nil {
			return err
		}
		if err := in.AllServeTheSecret(); err != nil {
			return err
		}
		return Expect(in.Clock.Since(since) > 2*time.Second, "they are still writing")
	})
}

// AllServeTheSecret returns an error unless every replica serves the Secret's leaf.
func (in *Install) AllServeTheSecret() error {
	pair, err := in.Pair()
	if err != nil {
		return err
	}
	for _, replica := range in.Balancer.Running() {
		if leaf := replica.Leaf(); leaf != pair.Fingerprint {
			return fmt.Errorf("%s serves %.12q, and the Secret has %.12q", replica.Name, leaf, pair.Fingerprint)
		}
	}
	return nil
}

// Writes counts the running replicas' writes, Events aside.
func (in *Install) Writes() (writes int64) {
	for _, replica := range in.Balancer.Running() {
		writes += replica.API.Writes.Load()
	}
	return writes
}
