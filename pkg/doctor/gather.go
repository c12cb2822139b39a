package doctor

import (
	"context"
	"encoding/json"
	"fmt"
	"net"
	"slices"
	"strings"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/version"
	apiversion "k8s.io/apimachinery/pkg/version"
	"k8s.io/client-go/rest"

	"graft.sh/graft/internal/control/webhookconfig"
	"graft.sh/graft/internal/kube/resource"
)

// maxNamespaces is how many namespaces are read one by one. With webhooks in
// more, each kind is listed once for the whole cluster. That bounds the requests
// at 5 + 7*maxNamespaces + 1, and spares most clusters a list of all their Pods.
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
	for _, kind := range []string{mutatingConfigurations, validatingConfigurations, namespaces, nodes} {
		s.list(ctx, client, listing{kind: kind})
	}
	if reason := s.whyUnread(mutatingConfigurations, ""); reason != "" && s.whyUnread(validatingConfigurations, "") != "" {
		return nil, fmt.Errorf("no webhook can be examined: %s", reason)
	}

	var homes []string
	for _, w := range s.webhooks {
		if service := w.ClientConfig.Service; service != nil && !slices.Contains(homes, service.Namespace) {
			homes = append(homes, service.Namespace)
		}
	}
	if len(homes) > maxNamespaces {
		homes = []string{""}
	}
	// A webhook's URL may hold the IP or DNS name of a Service in any namespace, so then list them
	// all.
	allServices := slices.ContainsFunc(s.webhooks, func(w *webhook) bool {
		host := webhookconfig.Host(w.Entry)
		return net.ParseIP(host) != nil || strings.Contains(host, ".svc.")
	})
	if allServices {
		s.list(ctx, client, listing{kind: services})
	}
	for _, namespace := range homes {
		for _, kind := range []string{services, endpointSlices, pods, budgets, deployments, statefulSets, daemonSets} {
			if kind != services || !allServices {
				s.list(ctx, client, listing{kind, namespace})
			}
		}
	}
	return s, ctx.Err()
}

func (s *Snapshot) list(ctx context.Context, client rest.Interface, what listing) {
	all := resource.Builtins()
	t := all[slices.IndexFunc(all, func(t resource.Type) bool { return t.Kind == what.kind })]
	request := client.Get().AbsPath("/apis", t.Group, t.Version)
	if t.Group == "" {
		request = client.Get().AbsPath("/api", t.Version)
	}
	request = request.NamespaceIfScoped(what.namespace, what.namespace != "").Resource(t.Resource).SetHeader("Accept", "application/json")
	if what.kind == nodes {
		request = request.Param("limit", "2") // the rules need to know only whether there is more than one
	}
	var list struct{ Items []json.RawMessage }
	text, err := request.DoRaw(ctx)
	if err == nil {
		err = json.Unmarshal(text, &list)
	}
	for i := 0; err == nil && i < len(list.Items); i++ {
		err = s.Add(schema.GroupVersionKind{Group: t.Group, Version: t.Version, Kind: t.Kind}, list.Items[i], "")
	}
	where := strings.TrimSuffix(t.Resource+" in "+what.namespace, " in ")
	if apierrors.IsForbidden(err) {
		s.unread[what] = "you may not list " + where
	} else if err != nil {
		s.unread[what] = fmt.Sprintf("listing %s failed: %v", where, err)
	}
}
