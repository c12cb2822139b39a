package doctor

import (
	"context"
	"encoding/json"
	"fmt"
	"net"
	"slices"
	"strings"

	admissionregistrationv1 "k8s.io/api/admissionregistration/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/version"
	apiversion "k8s.io/apimachinery/pkg/version"
	"k8s.io/client-go/rest"

	lists "graft.sh/graft/internal/control/list"
	"graft.sh/graft/internal/control/webhookconfig"
	"graft.sh/graft/internal/kube/resource"
)

// maxNamespaces is how many namespaces are read one by one. With webhooks in
// more, each kind is listed once for the whole cluster. That bounds the number
// of lists, and spares most clusters a list of all their Pods.
const maxNamespaces = 8

// Gather takes a snapshot of a cluster. It only lists objects. A list that fails leaves a gap in the
// report; an error means that no webhook could be read at all.
func Gather(ctx context.Context, client rest.Interface) (*Snapshot, error) {
	s := NewSnapshot()
	s.live = true
	text, err := client.Get().AbsPath("/version").DoRaw(ctx)
	if err != nil && !apierrors.IsForbidden(err) {
		return nil, fmt.Errorf("reaching the cluster: %w", err)
	}
	var info apiversion.Info
	if json.Unmarshal(text, &info) == nil {
		s.version, _ = version.ParseGeneric(info.GitVersion) // nil stands for unknown
		s.gke = strings.Contains(info.GitVersion, "-gke.")
	}
	for _, kind := range []string{
		mutatingConfigurations, validatingConfigurations, crds, apiServices, admissionPolicies, policyBindings, namespaces, nodes,
	} {
		s.list(ctx, client, listing{kind: kind})
	}
	if reason := s.whyUnread(mutatingConfigurations, ""); reason != "" && s.whyUnread(validatingConfigurations, "") != "" {
		return nil, fmt.Errorf("no webhook can be examined: %s", reason)
	}

	var homes []string
	dialled := slices.Concat(s.webhooks, s.servers)
	for _, w := range dialled {
		if service := w.ClientConfig.Service; service != nil && !slices.Contains(homes, service.Namespace) {
			homes = append(homes, service.Namespace)
		}
	}
	if len(homes) > maxNamespaces {
		homes = []string{""}
	}
	// A webhook's URL may hold the IP or DNS name of a Service in any namespace, so then list them
	// all.
	allServices := slices.ContainsFunc(dialled, func(w *webhook) bool {
		host := webhookconfig.Host(w.Entry)
		return net.ParseIP(host) != nil || strings.Contains(host, ".svc.")
	})
	if allServices {
		s.list(ctx, client, listing{kind: services})
	}
	listed := map[string]bool{services: allServices}
	for _, kind := range []string{daemonSets, deployments} { // a network plugin can be anywhere
		s.list(ctx, client, listing{kind: kind})
		listed[kind] = s.whyUnread(kind, "") == ""
	}
	for _, namespace := range homes {
		// Pods come last, since the others say which of them to keep.
		for _, kind := range []string{services, endpointSlices, budgets, deployments, statefulSets, daemonSets, pods} {
			if !listed[kind] {
				s.list(ctx, client, listing{kind, namespace})
			}
		}
	}
	return s, ctx.Err()
}

const pageSize = 500

func (s *Snapshot) list(ctx context.Context, client rest.Interface, what listing) {
	t := typeOf(what.kind)
	options := metav1.ListOptions{Limit: pageSize}
	if what.kind == nodes {
		options.Limit = 2 // the rules need to know only whether there is more than one
	}
	matters := func(json.RawMessage) bool { return true }
	if what.kind == pods {
		matters = s.podFilter()
	}
	var err error
	for more := true; more && err == nil; {
		request := client.Get().AbsPath(resource.APIPath(t)).NamespaceIfScoped(what.namespace, what.namespace != "").
			Resource(t.Resource)
		var page metav1.ListMeta
		page, err = lists.Each(ctx, request, lists.Whole, options, func(object *json.RawMessage) error {
			if !matters(*object) {
				return nil
			}
			return s.Add(schema.GroupVersionKind{Group: t.Group, Version: t.Version, Kind: t.Kind}, *object, "")
		})
		options.Continue = page.Continue
		more = page.Continue != "" && what.kind != nodes
	}
	where := strings.TrimSuffix(t.Resource+" in "+what.namespace, " in ")
	switch {
	case apierrors.IsNotFound(err): // admission policies came with 1.30
	case apierrors.IsForbidden(err):
		s.unread[what] = "you may not list " + where
	case err != nil:
		s.unread[what] = fmt.Sprintf("listing %s failed: %v", where, err)
	}
}

func typeOf(kind string) resource.Type {
	// No webhook sees admission policies, so they are not among the built-in resources.
	all := slices.Concat(resource.Builtins(), []resource.Type{
		{Group: admissionregistrationv1.GroupName, Version: "v1", Resource: "validatingadmissionpolicies", Kind: admissionPolicies},
		{Group: admissionregistrationv1.GroupName, Version: "v1", Resource: "validatingadmissionpolicybindings", Kind: policyBindings},
	})
	return all[slices.IndexFunc(all, func(t resource.Type) bool { return t.Kind == kind })]
}

// podFilter keeps the Pods that are behind a Service which the API server dials.
func (s *Snapshot) podFilter() func(json.RawMessage) bool {
	e := &exam{Snapshot: s, backends: map[string]*backend{}}
	for _, w := range slices.Concat(s.webhooks, s.servers) {
		e.backendOf(w)
	}
	return func(text json.RawMessage) bool {
		var pod metav1.PartialObjectMetadata
		_ = json.Unmarshal(text, &pod) // what is no Pod is behind no Service
		for _, b := range e.backends {
			if b.has(&pod.ObjectMeta) {
				return true
			}
		}
		return false
	}
}
