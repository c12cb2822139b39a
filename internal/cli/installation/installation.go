// Package installation finds the objects of one installation, for graft status and graft rotate.
// That is Graft itself, or an operator that uses package certs.
package installation

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"

	"graft.sh/graft/internal/display"
	"graft.sh/graft/internal/serve/adopted"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes"

	"graft.sh/graft/internal/control/state"
	"graft.sh/graft/internal/control/target"
)

// The state ConfigMaps are named after the installation.
const (
	CAStateSuffix     = "-state-ca"
	PolicyStateSuffix = "-state-policies"
)

// An Installation is the names of its objects.
type Installation struct {
	Client                     kubernetes.Interface
	Namespace, Service, Secret string
	CAState, PolicyState       string
	Targets                    []target.Ref
	// Operator is set if the replicas are another program than Graft. They then have no policies.
	Operator bool
	// Mints is set if the replicas are known to write the Secret, whoever made what is in it now.
	// Follows is set if they are known to serve it, and to leave it to its issuer.
	Mints, Follows bool

	// adoptee is set for an adopted Service, which may share its targets with others.
	adoptee *adopted.Declaration
}

// Given says which names the user gave. Find leaves those alone.
type Given struct{ Name, Service, Secret, Targets bool }

// Find completes an Installation from the description that its replicas keep with the ledger. If
// the assumed ledger does not exist, it takes the only one in the namespace, or the one for the given Service.
//
// With no description to be read, the assumed names stand. Whatever uses them then says what is wrong.
func (in Installation) Find(ctx context.Context, given Given) (Installation, error) {
	configMaps := in.Client.CoreV1().ConfigMaps(in.Namespace)
	stored, err := state.Read(ctx, configMaps, in.CAState)
	if err != nil {
		return in, nil //nolint:nilerr // see above
	}
	if stored.ResourceVersion == "" {
		list, err := configMaps.List(ctx, metav1.ListOptions{LabelSelector: state.Selector})
		if err != nil {
			return in, nil //nolint:nilerr // see above
		}
		described := slices.DeleteFunc(list.Items, func(configMap corev1.ConfigMap) bool {
			keeper := state.ReadKeeper(&configMap)
			return keeper == nil || ((given.Name || given.Service) && keeper.Service != in.Service)
		})
		if len(described) > 1 {
			return in, fmt.Errorf("namespace %s has several installations; choose one of %s with --name", in.Namespace, namesOf(described))
		}
		if len(described) == 1 {
			stored = &described[0]
		}
	}
	if keeper := state.ReadKeeper(stored); keeper != nil {
		in.adopt(stored.Name, keeper, given)
	}
	return in, nil
}

func (in *Installation) adopt(caState string, keeper *state.Keeper, given Given) {
	in.CAState, in.PolicyState = caState, strings.TrimSuffix(caState, CAStateSuffix)+PolicyStateSuffix
	if !given.Service {
		in.Service = keeper.Service
	}
	if !given.Secret {
		in.Secret = keeper.Secret
	}
	if !given.Targets {
		in.Targets = keeper.Targets
	}
	in.Operator = keeper.Program != "graft"
	if in.Secret == keeper.Secret {
		in.Mints, in.Follows = !keeper.External, keeper.External
	}
}

func namesOf(caStates []corev1.ConfigMap) string {
	var names []string
	for _, configMap := range caStates {
		names = append(names, state.ReadKeeper(&configMap).Service)
	}
	return strings.Join(names, ", ")
}

// ReadTargets returns those of the targets that exist.
func (in *Installation) ReadTargets(ctx context.Context) (targets []*target.Target, _ error) {
	for _, ref := range in.Targets {
		t, err := target.Read(ctx, in.Client, ref)
		if err != nil {
			return nil, err
		}
		if t != nil && in.adoptee != nil {
			t = t.For(in.adoptee.Namespace, in.adoptee.Service)
		}
		if t != nil {
			targets = append(targets, t)
		}
	}
	return targets, nil
}

// Declarations returns those of the Services that Graft has adopted.
func (in *Installation) Declarations(ctx context.Context) ([]adopted.Item, error) {
	list, err := in.Client.CoreV1().ConfigMaps(in.Namespace).List(ctx, metav1.ListOptions{LabelSelector: adopted.Selector})
	if err != nil {
		return nil, fmt.Errorf("reading the declarations of certificates: %w", err)
	}
	var configMaps []*corev1.ConfigMap
	for i := range list.Items {
		configMaps = append(configMaps, &list.Items[i])
	}
	return adopted.Resolve(configMaps, adopted.Declaration{Namespace: in.Namespace, Service: in.Service, Secret: in.Secret}), nil
}

// Adopted returns the Keeper of an adopted Service, given as NAMESPACE/SERVICE.
func (in *Installation) Adopted(ctx context.Context, service string) (Installation, error) {
	declared, err := in.Declarations(ctx)
	var known []string
	for _, item := range declared {
		if item.Err != nil {
			continue
		}
		if known = append(known, item.String()); item.String() == service {
			return Installation{
				Client: in.Client, Namespace: in.Namespace, Secret: item.State(), CAState: item.State(),
				Targets: item.Targets.Refs(), Mints: true, adoptee: item.Declaration,
			}, nil
		}
	}
	return Installation{}, cmp.Or(err,
		fmt.Errorf("no Service %q is adopted; give NAMESPACE/SERVICE%s", service, display.Hint(service, known)))
}
