package engine

import (
	"cmp"
	"fmt"

	"graft.sh/graft/internal/jsontree"
	"graft.sh/graft/internal/kube/apiserver"
	"graft.sh/graft/internal/kube/resource"
)

// Before any webhook, the API server gives a new Pod what its service account and its runtime class call for.
// When a rule names another, the Pod should be as if its user had.

// podNames are the service account and the runtime class of a new Pod.
type podNames struct{ account, class string }

func (r *run) namesToFollow() podNames {
	if r.request.Resource != resource.Pods || r.request.Operation != apiserver.Create {
		return podNames{}
	}
	spec := r.request.Object.Get("spec")
	return podNames{spec.Get("serviceAccountName").Str(), spec.Get("runtimeClassName").Str()}
}

// follow is given the names as they were before the present rule.
func (r *run) follow(before podNames) error {
	after := r.namesToFollow()
	if before.account != after.account && before.account != "" {
		former, errFormer := r.read(resource.ServiceAccounts, r.request.Namespace, before.account)
		next, errNext := r.read(resource.ServiceAccounts, r.request.Namespace, after.account)
		if err := cmp.Or(errFormer, errNext); err != nil {
			return err
		}
		apiserver.ChangeAccount(r.request.Object, former, next)
	}
	if before.class != after.class && before.class != "" {
		former, err := r.read(resource.RuntimeClasses, "", before.class)
		if err != nil {
			return err
		}
		for _, warning := range apiserver.LeaveRuntimeClass(r.request.Object, former) {
			r.warnf("%s", warning)
		}
	}
	return nil
}

func (r *run) read(of resource.Name, namespace, name string) (*jsontree.Node, error) {
	object, err := parseAnswer(r.cluster.Get(r.ctx, resource.Selection{Resource: of}, namespace, name))
	if err != nil {
		return nil, fmt.Errorf("reading %s %q: %w", of, name, err)
	}
	return object, nil
}

// noteFollowed has the objects cached that a rule will need, if it replaces a field of a Pod's spec.
func (c *compiler) noteFollowed(field string) {
	of := map[string]resource.Name{
		"serviceAccountName": resource.ServiceAccounts, "serviceAccount": resource.ServiceAccounts,
		"runtimeClassName": resource.RuntimeClasses,
	}[field]
	if c.resource == resource.Pods && !c.rule.HasEach() && of != (resource.Name{}) {
		c.policy.Needs.Lookups = appendNew(c.policy.Needs.Lookups, resource.Selection{Resource: of})
		delete(c.policy.Needs.Fields, of)
	}
}
