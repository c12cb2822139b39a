package engine

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"graft.sh/graft/internal/engine/expr"
	"graft.sh/graft/internal/kube/resource"
	"graft.sh/graft/internal/kube/shape"
)

// A fit says which of the matched resources a rule is of use for.
type fit struct {
	source  *ruleSource
	fits    []resource.Name
	misfits []misfit
	// deliberate is set if the rule itself looks at the kind.
	deliberate bool
}

type misfit struct {
	resource resource.Name
	cause    error
	// runs is set if the rule does run on the resource, but reads what that does not have.
	runs bool
}

// noteFit keeps a rule's fit for [compiler.warnOfMisfits]. It first moves to the misfits each
// resource that lacks a field that the rule reads, and has none that the others lack.
func (c *compiler) noteFit(f fit) {
	lacks, has := map[resource.Name]error{}, map[resource.Name]bool{}
	for _, key := range slices.Sorted(maps.Keys(c.expressions)) {
		for _, path := range slices.Concat(c.expressions[key].Reads(expr.Object), c.expressions[key].Reads(expr.OldObject)) {
			having := slices.DeleteFunc(slices.Clone(f.fits), func(name resource.Name) bool {
				return shape.Of(name).CheckPath(path) != nil
			})
			if len(having) == 0 || len(having) == len(f.fits) {
				continue // a typo, which has a warning of its own, or a field of them all
			}
			for _, name := range f.fits {
				if err := shape.Of(name).CheckPath(path); err == nil {
					has[name] = true
				} else if lacks[name] == nil {
					lacks[name] = fmt.Errorf("it reads object.%s, but %w", strings.Join(path, "."), err)
				}
			}
		}
	}
	f.fits = slices.DeleteFunc(f.fits, func(name resource.Name) bool {
		if lacks[name] == nil || has[name] {
			return false
		}
		f.misfits = append(f.misfits, misfit{name, lacks[name], true})
		return true
	})
	f.deliberate = c.tellsKindsApart()
	if f.misfits != nil {
		c.fits = append(c.fits, f)
	}
}

// warnOfMisfits warns of each rule that does not fit a resource, unless its author seems to know.
func (c *compiler) warnOfMisfits() {
	for _, f := range c.fits {
		for _, runs := range []bool{false, true} {
			var names []string
			var cause error
			for _, m := range f.misfits {
				if m.runs == runs && !f.deliberate && !c.hasCounterpart(f, m.resource) {
					names = append(names, m.resource.String())
					cause = cmp.Or(cause, m.cause)
				}
			}
			switch list := strings.Join(names, ", "); {
			case names == nil:
			case runs:
				c.warnf(f.source.node, "rule %q does not fit %s: %v", f.source.name, list, cause)
			default:
				c.warnf(f.source.node, "rule %q does not fit %s, and leaves them alone: %v", f.source.name, list, errors.Unwrap(cause))
			}
		}
	}
}

// hasCounterpart reports whether another rule does the same sort of thing for a resource that
// f does not fit, and for none that it does: the policy has one rule for each kind.
func (c *compiler) hasCounterpart(f fit, name resource.Name) bool {
	return slices.ContainsFunc(c.fits, func(other fit) bool {
		return other.source.action == f.source.action && slices.Contains(other.fits, name) &&
			!slices.ContainsFunc(other.fits, func(n resource.Name) bool { return slices.Contains(f.fits, n) })
	})
}

// tellsKindsApart reports whether the rule looks at what kind of object it has. Its
// author then knows that it does not fit them all.
func (c *compiler) tellsKindsApart() bool {
	for _, e := range c.expressions {
		if readsRequest(e, "kind", "resource") {
			return true
		}
	}
	_, readsKind := c.fields[expr.Object+".kind"]
	return readsKind
}
