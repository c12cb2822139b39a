// Package lineage follows owner references up to the application that owns an object.
package lineage

import (
	"cmp"
	"context"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"slices"
	"strings"

	"graft.sh/graft/internal/engine/expr"
	"graft.sh/graft/internal/engine/policy"
	"graft.sh/graft/internal/jsontree"
	"graft.sh/graft/internal/kube/resource"
)

// maxDepth is far above any real chain. A Pod under Flux is four deep.
const maxDepth = 16

// A Reference names an owner. Unless UID is empty, an object with another counts as not found.
type Reference struct {
	Resource             resource.Name
	Namespace, Name, UID string
	// Version is that of the apiVersion, if that is known.
	Version string
	// Kind is set for an owner of a resource that the policy does not name. Resource is then only a guess from it.
	Kind string
}

// ErrClosed is for [Owners] to give for a Reference with a Kind, if such objects cannot be read. The walk ends there.
var ErrClosed = errors.New("this kind cannot be read")

// Owners reads owners, as JSON. It gives "" for one that is not there.
type Owners interface {
	Owner(ctx context.Context, of Reference, keys policy.OwnerKeys) (string, error)
	Kind(of resource.Name) string
}

// A Walker says how far to walk.
type Walker struct {
	// Through are the resources whose own owners are followed.
	Through []resource.Name
	// ThroughAny also follows those of any other kind that can be read.
	ThroughAny bool
	Hops       []Hop
	StopWhen   *expr.Expr
	// Keys are the labels and annotations that the policy reads of owners.
	Keys policy.OwnerKeys
}

// A Hop leads from an object with no owner to the one that its label names.
type Hop struct {
	Label    string
	Resource resource.Name
}

// A Result is where a walk ended.
type Result struct {
	// Owner is nil if there is none, or if a reference leads nowhere.
	Owner    *jsontree.Node
	Warnings []string
}

func (r Result) broken(format string, args ...any) Result {
	return Result{Warnings: append(r.Warnings, "no owner is recorded: "+fmt.Sprintf(format, args...))}
}

// Walk finds the owner of object. An error means that an owner could not be read.
func (w *Walker) Walk(ctx context.Context, owners Owners, namespace string, object *jsontree.Node, vars expr.Vars) (Result, error) {
	var result Result
	seen := append(make([]string, 0, 4), object.At("metadata", "uid").Str())
	for current := object; ; current = result.Owner {
		var next *jsontree.Node
		var err error
		if reference := chooseReference(current, &result); reference == nil {
			next, err = w.hop(ctx, owners, namespace, current, &result)
			if next == nil {
				return result, err
			}
		} else {
			next, err = w.follow(ctx, owners, namespace, reference)
			if errors.Is(err, ErrClosed) {
				result.Owner = fromReference(reference)
				return result, nil
			}
			if err != nil {
				return Result{}, err
			}
			if next == nil {
				return result.broken("%s is gone, or was made anew", describe(reference)), nil
			}
		}

		uid := next.At("metadata", "uid").Str()
		if uid != "" && slices.Contains(seen, uid) {
			return result.broken("the owner references form a cycle"), nil
		}
		seen = append(seen, uid)
		if len(seen) > maxDepth { // the object itself is the first
			return result.broken("the chain of owners is more than %d long", maxDepth-1), nil
		}
		result.Owner = next
		vars.Owner = next
		if w.StopWhen != nil {
			stop, err := w.StopWhen.Holds(&vars)
			if err != nil {
				return Result{}, fmt.Errorf("stopWhen: %w", err)
			}
			if stop {
				return result, nil
			}
		}
	}
}

// chooseReference returns the owner reference to follow: the controller or, if there is none, the
// first by kind, name and uid, so that the choice does not depend on their order.
func chooseReference(object *jsontree.Node, result *Result) *jsontree.Node {
	references := object.At("metadata", "ownerReferences").Items()
	if i := slices.IndexFunc(references, func(r *jsontree.Node) bool { return r.Get("controller").True() }); i >= 0 {
		return references[i]
	}
	if len(references) == 0 {
		return nil
	}
	chosen := slices.MinFunc(references, func(a, b *jsontree.Node) int {
		return cmp.Or(cmp.Compare(describe(a), describe(b)), cmp.Compare(a.Get("uid").Str(), b.Get("uid").Str()))
	})
	if len(references) > 1 {
		result.Warnings = append(result.Warnings,
			fmt.Sprintf("none of %d owners is the controller; following %s", len(references), describe(chosen)))
	}
	return chosen
}

// follow reads the owner that a reference names.
func (w *Walker) follow(ctx context.Context, owners Owners, namespace string, reference *jsontree.Node) (*jsontree.Node, error) {
	kind := resource.KindOf(reference)
	of := Reference{Namespace: namespace, Name: reference.Get("name").Str(), UID: reference.Get("uid").Str()}
	for _, of.Resource = range w.Through {
		if of.Resource.Group != kind.Group {
			continue
		}
		// Just after a CRD is installed its kind is not known yet, so fall back on guessing the plural.
		if known := owners.Kind(of.Resource); known == kind.Kind || (known == "" && resource.ForKind(kind.GroupKind()) == of.Resource) {
			return w.read(ctx, owners, of)
		}
	}
	if !w.ThroughAny {
		return nil, ErrClosed
	}
	of.Resource, of.Version, of.Kind = resource.ForKind(kind.GroupKind()), kind.Version, kind.Kind
	return w.read(ctx, owners, of)
}

// hop returns the object that one of current's labels names, or nil.
func (w *Walker) hop(ctx context.Context, owners Owners, namespace string, current *jsontree.Node, result *Result) (*jsontree.Node, error) {
	for _, hop := range w.Hops {
		name := current.At("metadata", "labels", hop.Label).Str()
		itself := name == current.At("metadata", "name").Str() && current.Get("kind").Str() == owners.Kind(hop.Resource)
		if name == "" || itself {
			continue
		}
		next, err := w.read(ctx, owners, Reference{Resource: hop.Resource, Namespace: namespace, Name: name})
		if next != nil || err != nil {
			return next, err
		}
		result.Warnings = append(result.Warnings,
			fmt.Sprintf("label %s names %s %q, which does not exist", hop.Label, hop.Resource.Resource, name))
	}
	return nil, nil
}

func (w *Walker) read(ctx context.Context, owners Owners, of Reference) (*jsontree.Node, error) {
	text, err := owners.Owner(ctx, of, w.Keys)
	if err != nil {
		return nil, fmt.Errorf("reading owner %s %.80q: %w", of.Resource, of.Name, err)
	}
	if text == "" {
		return nil, nil
	}
	return jsontree.Literal(text), nil
}

// fromReference builds an owner from its reference alone. It is for a kind that is not read.
func fromReference(reference *jsontree.Node) *jsontree.Node {
	return jsontree.Literal(fmt.Sprintf(`{"apiVersion":%s,"kind":%s,"metadata":{"name":%s,"uid":%s,"labels":{},"annotations":{}}}`,
		reference.Get("apiVersion").JSON(), reference.Get("kind").JSON(), reference.Get("name").JSON(), reference.Get("uid").JSON()))
}

func describe(reference *jsontree.Node) string {
	return fmt.Sprintf("%.63s %.80q", reference.Get("kind").Str(), reference.Get("name").Str())
}

// Group returns the API group of an object or a reference.
func Group(object *jsontree.Node) string {
	if group, _, ok := strings.Cut(object.Get("apiVersion").Str(), "/"); ok {
		return group
	}
	return ""
}

// LabelValue returns value if a label can hold it, and otherwise a legal prefix
// of it and a hash of the whole.
func LabelValue(value string) string {
	const maxLength, hashLength, inner = 63, 10, "-_."
	legal := strings.Map(func(r rune) rune {
		if ('a' <= r && r <= 'z') || ('A' <= r && r <= 'Z') || ('0' <= r && r <= '9') || strings.ContainsRune(inner, r) {
			return r
		}
		return '-'
	}, value)
	if len(value) <= maxLength && strings.Trim(legal, inner) == value {
		return value
	}
	sum := sha256.Sum256([]byte(value))
	prefix := strings.TrimRight(legal[:min(len(legal), maxLength-hashLength-1)], inner)
	return strings.TrimLeft(prefix+"-"+hex.EncodeToString(sum[:])[:hashLength], inner)
}
