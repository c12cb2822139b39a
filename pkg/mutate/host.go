package mutate

import (
	"fmt"

	"graft.sh/graft/internal/engine/lineage"
	"graft.sh/graft/internal/engine/policy"
	"graft.sh/graft/internal/jsontree"
	"graft.sh/graft/internal/kube/resource"
)

// A run is the expr.Host of its expressions.

func (r *run) Namespace() (*jsontree.Node, error) {
	if r.request.Resource.GroupResource() == resource.Namespaces.GroupResource() {
		return r.subject(), nil
	}
	if r.namespace != nil || r.request.Namespace == "" {
		return r.namespace, nil
	}
	var err error
	if r.namespace, err = parseAnswer(r.cluster.Get(r.ctx, resource.Namespaces, "", r.request.Namespace)); err != nil {
		return nil, fmt.Errorf("reading namespace %q: %w", r.request.Namespace, err)
	}
	if r.namespace == nil {
		return nil, fmt.Errorf("namespace %q does not exist", r.request.Namespace)
	}
	return r.namespace, nil
}

func (r *run) Call(name string, body []byte) (*jsontree.Node, error) {
	q := policy.Question{Body: body, DryRun: r.request.DryRun(), ReviewSize: r.request.size}
	return parseAnswer(r.cluster.Call(r.ctx, r.policy.Calls[name], q))
}

func (r *run) Owner() (*jsontree.Node, error) {
	result, err := r.walk(r.rule.Owners)
	return result.Owner, err
}

// walk finds the object's owner, once for each lineage rule.
func (r *run) walk(walker *lineage.Walker) (lineage.Result, error) {
	if result, ok := r.owners[walker]; ok {
		return result, nil
	}
	result, err := walker.Walk(r.ctx, r.cluster, r.request.Namespace, r.subject(), r.vars)
	if err != nil {
		return result, hostError{err}
	}
	if r.owners == nil {
		r.owners = map[*lineage.Walker]lineage.Result{}
	}
	r.owners[walker] = result
	return result, nil
}

// before returns the run as it would be for the stored object, whose owner may be another. Fields is its
// variable request.
func (r *run) before(fields *jsontree.Node) *run {
	request := *r.request
	request.Object = request.OldObject
	earlier := *r
	earlier.request, earlier.owners, earlier.lookups = &request, nil, r.lookupsSoFar()
	earlier.vars.Object, earlier.vars.Request, earlier.vars.Host = request.OldObject, fields, &earlier
	earlier.declare()
	return &earlier
}

// subject is the object that the request is about: on DELETE, the old one.
func (r *run) subject() *jsontree.Node {
	if r.request.Object == nil {
		return r.request.OldObject
	}
	return r.request.Object
}

// A hostError is a failure of the Cluster, as opposed to a mistake in an expression.
type hostError struct{ error }

func (e hostError) Unwrap() error { return e.error }

func parseAnswer(text string, err error) (*jsontree.Node, error) {
	switch {
	case err != nil:
		return nil, hostError{err}
	case text == "":
		return nil, nil
	default:
		return jsontree.Parse(text)
	}
}
