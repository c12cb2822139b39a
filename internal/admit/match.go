package admit

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"time"

	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apiserver/pkg/authorization/authorizer"

	"graft.sh/graft/internal/engine"
	"graft.sh/graft/internal/engine/policy"
	"graft.sh/graft/internal/jsontree"
	"graft.sh/graft/internal/kube/apiserver"
	"graft.sh/graft/internal/kube/resource"
)

// A Chain is a Set with a cluster to answer its questions.
type Chain struct {
	*Set
	Cluster engine.Cluster
	// Only, if set, is the one policy to run. Its caller has done the matching, and decides what a fault means.
	Only *engine.Policy
	// Records notes in the annotation [ChangedBy] which rules change an object.
	Records bool
	// offline is set where no API server converts the object to the version that a policy names.
	offline bool
}

// A call is a Chain at work on one request.
type call struct {
	Chain
	ctx     context.Context
	request *engine.Request
	// turns has one item for each policy that may match, in order.
	turns  []*turn
	result Result
	// unreadNamespace says why the namespace could not be read, so that the next claim does not wait for it again.
	unreadNamespace error
	// storedAsNew is what the policies would make of the stored object, once that is known.
	storedAsNew *jsontree.Node

	// What follows is read once, for what may be hundreds of claims.
	sentVersion, askedVersion string
	isAboutNamespace          bool
	namespaceName             onlyName
}

// A turn is one policy's part in a call.
type turn struct {
	Report
	// claims are those that take the request, unless the object's labels say otherwise.
	claims []*Claim
	// unread says why it is not known whether the namespace is selected.
	unread error

	// These are about the claims that matched last.
	failsClosed bool
	timeout     time.Duration
	matched     bool

	// sidecars are those that the policy has seen to so far.
	sidecars []engine.Injected
}

// begin finds the policies that a request may match. What can change between policies is left to [call.matches].
func (chain Chain) begin(ctx context.Context, phase Phase, request *engine.Request) *call {
	c := &call{
		Chain: chain, ctx: ctx, request: request,
		sentVersion: request.Fields.At("resource", "version").Str(), askedVersion: request.Fields.At("requestResource", "version").Str(),
		isAboutNamespace: resource.Parent(request.Resource) == resource.Namespaces, namespaceName: onlyName(request.Namespace),
	}
	for _, claim := range chain.index[subject{phase, request.Resource}] {
		takes, err := c.takes(claim)
		if !takes && err == nil {
			continue
		}
		if len(c.turns) == 0 || c.turns[len(c.turns)-1].Policy != claim.Policy {
			c.turns = append(c.turns, &turn{Report: Report{Policy: claim.Policy}})
		}
		t := c.turns[len(c.turns)-1]
		t.claims, t.unread = append(t.claims, claim), cmp.Or(t.unread, err)
	}
	return c
}

func (c *call) takes(claim *Claim) (bool, error) {
	switch {
	case c.Only != nil:
		return claim.Policy == c.Only, nil
	case !slices.Contains(claim.Operations, c.request.Operation), !c.isInVersion(claim):
		return false, nil
	case claim.Condition != "":
		condition, err := claim.condition()
		if err != nil {
			return false, err
		}
		if holds, err := condition.Holds(c.request.Fields, authorizer.DecisionDeny); !holds {
			return false, err
		}
	}
	return c.selectsNamespace(claim)
}

// isInVersion is for a custom resource, which the API server sends once for each version that policies want to see.
func (c *call) isInVersion(claim *Claim) bool {
	sent, asked := c.sentVersion, c.askedVersion
	switch {
	case claim.Version != "" && c.offline && sent != claim.Version:
		c.result.warn(fmt.Sprintf("policy %q is for version %s; a cluster would convert the object to that, and here it is taken as it is",
			claim.Policy.Name, claim.Version))
		return true
	case claim.Version != "":
		return sent == claim.Version
	case asked == "" || sent == asked:
		return true
	default:
		_, builtin := claim.Resource.Builtin()
		return builtin
	}
}

// selectsNamespace is true for a request about a Namespace, whose labels rules can change.
func (c *call) selectsNamespace(claim *Claim) (bool, error) {
	name := c.request.Namespace
	if claim.Namespaces == nil || name == "" || c.isAboutNamespace {
		return true, nil
	}
	if !apiserver.NeedsLabels(claim.Namespaces) {
		return claim.namespaces.Matches(&c.namespaceName), nil
	}
	if c.unreadNamespace != nil {
		return false, c.unreadNamespace
	}
	namespace, err := c.request.NamespaceObject(c.ctx, c.Cluster)
	c.unreadNamespace = err
	return err == nil && claim.namespaces.Matches(labelsOf(namespace)), err
}

// matches reports whether it is a policy's turn, with the object as it is by now.
func (c *call) matches(t *turn, request *engine.Request) bool {
	t.failsClosed, t.timeout = c.Only != nil, 0
	for _, claim := range t.claims {
		if claim.purpose != forewarning && c.selectsObject(claim, request) {
			t.failsClosed, t.timeout = t.failsClosed || claim.FailsClosed, max(t.timeout, time.Duration(claim.TimeoutSeconds)*time.Second)
		}
	}
	t.failsClosed = t.failsClosed && !slices.Contains(c.departing, t.Policy.Name)
	t.matched = t.matched || t.timeout > 0
	return t.timeout > 0
}

// selectsObject takes the old object or the new, as the API server does.
func (c *call) selectsObject(claim *Claim, request *engine.Request) bool {
	switch {
	case c.Only != nil && claim.purpose != indirect:
		return true
	case claim.purpose == indirect && request == c.request:
		return true // the request does not hold the object
	case c.isAboutNamespace && !claim.namespaces.Matches(labelsOf(request.Subject())):
		return false
	case claim.objects.Empty():
		return true
	default:
		// The options of an exec have no metadata, and so meet no selector, not even a negative one.
		return request.Operation != apiserver.Connect &&
			(selects(claim.objects, request.Object) || selects(claim.objects, request.OldObject))
	}
}

// hasEntered reports whether an update brings its object into a policy's match.
func (c *call) hasEntered(t *turn, request *engine.Request) bool {
	if request.Operation != apiserver.Update || !apiserver.CarriesParent(request.Resource) || c.wouldSelect(t, request.OldObject) {
		return false
	}
	if request != c.request {
		return true
	}
	// A label that the stored object lacks only for being older than a policy is not this update's doing.
	if c.storedAsNew == nil {
		c.storedAsNew = c.mutateAsNew(request.OldObject)
	}
	return !c.wouldSelect(t, c.storedAsNew)
}

// mutateAsNew returns what the policies would make of an object if anyone created it.
func (c *call) mutateAsNew(object *jsontree.Node) *jsontree.Node {
	s := Submission{Resource: resource.Parent(c.request.Resource), Namespace: c.request.Namespace, Object: object.JSON()}
	s.Options = engine.Options{Now: c.request.Now, Charge: c.request.Charge, UserUnknown: true}
	creation, err := s.Request()
	if err != nil || c.Mutate(c.ctx, creation).Patch == nil {
		return object
	}
	return creation.Object
}

func (c *call) wouldSelect(t *turn, object *jsontree.Node) bool {
	return slices.ContainsFunc(t.claims, func(claim *Claim) bool {
		if claim.purpose == forewarning || !claim.objects.Matches(labelsOf(object)) {
			return false
		}
		if c.Only != nil && len(t.claims) > 1 { // nothing has looked at its claims' namespaces yet
			if selected, _ := c.selectsNamespace(claim); !selected {
				return false
			}
		}
		return !c.isAboutNamespace || selects(claim.namespaces, object)
	})
}

// explainMisses says why each policy that had no turn had none.
func (c *call) explainMisses(isDue func(*engine.Policy) bool) {
	if c.request.Explain == nil {
		return
	}
	for _, p := range c.policies {
		if !isDue(p) || slices.ContainsFunc(c.turns, func(t *turn) bool { return t.Policy == p && t.matched }) {
			continue
		}
		why := fmt.Sprintf("it does not cover a %s of %s", c.request.Operation, c.request.Resource)
		if slices.ContainsFunc(p.Match, func(m policy.Match) bool { return m.Covers(c.request.Resource, c.request.Operation) }) {
			why = "its selectors leave this object out"
		}
		c.request.Explain(p.Name, "", "no match: "+why)
	}
}

func selects(selector labels.Selector, object *jsontree.Node) bool {
	return object.Exists() && selector.Matches(labelsOf(object))
}

// treeLabels are labels as they stand in a tree.
type treeLabels struct{ *jsontree.Node }

func labelsOf(object *jsontree.Node) treeLabels { return treeLabels{object.At("metadata", "labels")} }

func (l treeLabels) Has(key string) bool              { return l.Node.Get(key) != nil }
func (l treeLabels) Get(key string) string            { return l.Node.Get(key).Str() }
func (l treeLabels) Lookup(key string) (string, bool) { return l.Get(key), l.Has(key) }

// onlyName is the one label that every namespace has.
type onlyName string

func (onlyName) Has(string) bool                { return true }
func (n onlyName) Get(string) string            { return string(n) }
func (n onlyName) Lookup(string) (string, bool) { return string(n), true }
