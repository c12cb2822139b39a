package adopt

import (
	"context"
	"fmt"
	"slices"
	"strconv"
	"strings"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/dynamic"

	"graft.sh/graft/internal/cli/manifest"
	"graft.sh/graft/internal/kube/resource"
	"graft.sh/graft/internal/serve/adopted"
)

// Read returns what bears on the Certificates of a namespace, in a cluster that runs cert-manager.
func Read(ctx context.Context, client dynamic.Interface, namespace string) (objects []manifest.Object, _ error) {
	version := schema.GroupVersion{Group: group, Version: "v1"}
	type source struct {
		schema.GroupVersionResource
		namespace string
	}
	sources := []source{
		{version.WithResource("certificates"), namespace}, {version.WithResource("issuers"), namespace},
		{version.WithResource("clusterissuers"), ""},
	}
	for _, name := range append(resource.Workloads(), resource.Pods, resource.Name{Group: "networking.k8s.io", Resource: "ingresses"}) {
		t, _ := name.Builtin()
		sources = append(sources, source{t.GroupVersionResource(), namespace})
	}
	targetsFrom := len(sources)
	for _, kind := range adopted.Kinds() {
		sources = append(sources, source{kind.Resource(), ""})
	}
	for i, from := range sources {
		list, err := client.Resource(from.GroupVersionResource).Namespace(from.namespace).List(ctx, metav1.ListOptions{})
		switch {
		case i == 0 && (apierrors.IsNotFound(err) || (err == nil && len(list.Items) == 0)):
			return nil, fmt.Errorf("namespace %q has no Certificate of cert-manager's", namespace)
		case err != nil:
			return nil, fmt.Errorf("reading %s: %w", from.GroupResource(), err)
		}
		for _, item := range list.Items {
			annotations := item.GetAnnotations()
			if i >= targetsFrom && !strings.HasPrefix(annotations[injectFromCertificate]+annotations[injectFromSecret], namespace+"/") {
				continue
			}
			text, err := item.MarshalJSON()
			if err != nil {
				return nil, err
			}
			objects = append(objects, manifest.Object{
				Source: "the cluster", Kind: item.GroupVersionKind(), Namespace: item.GetNamespace(), Name: item.GetName(),
				JSON: strings.TrimSpace(string(text)),
			})
		}
	}
	return objects, nil
}

// Farewell returns the commands that end cert-manager's part.
func (p *Plan) Farewell() (commands []string) {
	for _, o := range p.objects {
		for _, key := range []string{injectFromCertificate, injectFromSecret} {
			if o.annotation(key) != "" {
				commands = append(commands, fmt.Sprintf("kubectl annotate %s %s %s-", strings.ToLower(o.Kind.Kind), o.Name, key))
			}
		}
	}
	for _, c := range p.certificates {
		// One that is dropped may have a user that was not read, so it stays, and so do those that sign it.
		isReplaced := func(leaf *certificate) bool { return p.declared[leaf] != nil && leaf.descendsFrom(c) }
		isLeft := func(leaf *certificate) bool { return p.declared[leaf] == nil && !leaf.isRoot && leaf.descendsFrom(c) }
		if !slices.ContainsFunc(p.certificates, isReplaced) || slices.ContainsFunc(p.certificates, isLeft) {
			continue
		}
		// The Certificate may own the Secret, which must stay. A request that stayed would keep cert-manager from ever issuing it again.
		remove := "kubectl -n " + c.Namespace + " delete "
		requests := remove + "certificaterequests." + group + " --ignore-not-found"
		revision, _ := strconv.Atoi(c.tree.At("status", "revision").JSON())
		for i := range max(revision, 1) {
			requests += fmt.Sprintf(" %s-%d", c.Name, i+1)
		}
		commands = append(commands, remove+"certificate."+group+" "+c.Name+" --cascade=orphan", requests)
	}
	return commands
}
