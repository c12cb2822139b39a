package copies

import (
	"context"
	"errors"
	"slices"
	"sync"
	"time"

	"graft.sh/graft/internal/engine"
	"graft.sh/graft/internal/engine/policy"
	"graft.sh/graft/internal/kube/resource"
	"graft.sh/graft/internal/serve/caches"
)

// Narrow returns a policy without those of its custom resources that no namespace holds. A namespace selector says nothing
// of those, so a match for one must not ask for a copy everywhere.
func Narrow(p *engine.Policy, isNamespaced func(resource.Name) bool) *engine.Policy {
	narrowed := *p
	narrowed.Match = slices.Clone(p.Match)
	for i, m := range p.Match {
		narrowed.Match[i].Targets = slices.DeleteFunc(slices.Clone(m.Targets), func(target policy.Target) bool {
			_, builtin := target.Resource.Builtin()
			return !builtin && !isNamespaced(resource.Parent(target.Resource))
		})
	}
	return &narrowed
}

// scopes remembers what the API server has said of custom resources.
type scopes struct {
	mu    sync.Mutex
	known map[resource.Name]scope
}

// A scope that has an error is asked for again, a while after it was read.
type scope struct {
	namespaced bool
	err        error
	read       time.Time
}

func (c *Copier) scopeOf(ctx context.Context, name resource.Name) scope {
	c.scopes.mu.Lock()
	defer c.scopes.mu.Unlock()
	s, ok := c.scopes.known[name]
	if now := c.Clock.Now(); !ok || (s.err != nil && now.Sub(s.read) >= answerLife) {
		t, err := caches.Discover(ctx, c.Client.RESTClient(), name, "")
		s = scope{err == nil && !t.ClusterScoped, err, now}
		c.scopes.known[name] = s
	}
	return s
}

// narrow is Narrow for the cluster. Unless the result wants a copy, the answer is the one that it returns.
func (c *Copier) narrow(ctx context.Context, p *engine.Policy) (_ *engine.Policy, otherwise answer) {
	p = Narrow(p, func(name resource.Name) bool {
		s := c.scopeOf(ctx, name)
		if errors.Is(s.err, caches.ErrNotInstalled) {
			otherwise.provisional = true
		} else if s.err != nil {
			otherwise.open, otherwise.fault = true, s.err
		}
		return s.namespaced
	})
	return p, otherwise
}
