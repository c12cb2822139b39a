package engine

import (
	"errors"
	"fmt"

	"graft.sh/graft/internal/engine/lineage"
	"graft.sh/graft/internal/engine/policy"
	"graft.sh/graft/internal/jsontree"
)

// A run is the expr.Host of its expressions.

func (r *run) TimeUp() error {
	if err := r.ctx.Err(); err != nil {
		return hostError{fmt.Errorf("the request's time is up: %w", err)}
	}
	return nil
}

// builtFreely is what an everyday policy stays below. Most of it is garbage at once.
const builtFreely = 128 << 10

func (r *run) Built(bytes int) bool {
	r.built += bytes
	return r.built <= max(r.room, builtFreely) || r.request.Charge == nil
}

func (r *run) MakeRoom() error {
	r.built, r.room = 0, 2*r.built
	if err := r.request.Charge(r.ctx, r.room/jsontree.NodeSize); err != nil {
		return hostError{err}
	}
	return r.TimeUp()
}

func (r *run) Namespace() (*jsontree.Node, error) { return r.request.NamespaceObject(r.ctx, r.cluster) }

// Call asks each question once for a request, so that a policy which runs again costs no second call.
func (r *run) Call(name string, body []byte) (*jsontree.Node, error) {
	return r.remember(question{call: name, name: string(body)}, func() (*jsontree.Node, error) {
		q := policy.Question{Body: body, DryRun: r.request.DryRun(), ReviewSize: r.request.size}
		return r.keepAnswer(r.cluster.Call(r.ctx, r.policy.Calls[name], q))
	})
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
	result, err := walker.Walk(r.ctx, r.cluster, r.request.Namespace, r.request.Subject(), r.vars)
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
	earlier := *r
	earlier.request, earlier.owners = r.request.With(r.request.OldObject), nil
	earlier.vars.Object, earlier.vars.Request, earlier.vars.Host = r.request.OldObject, fields, &earlier
	earlier.declare()
	return &earlier
}

// A hostError is a failure of the Cluster, as opposed to a mistake in an expression.
type hostError struct{ error }

func (e hostError) Unwrap() error { return e.error }

// IsUnreadable reports whether a fault is a failure of the Cluster, which no change of the object would mend.
func IsUnreadable(fault error) bool {
	_, is := errors.AsType[hostError](fault)
	return is
}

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
