package copies

import (
	"context"
	"encoding/json"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"graft.sh/graft/internal/engine"
	"graft.sh/graft/internal/engine/expr"
	"graft.sh/graft/internal/engine/policy"
	"graft.sh/graft/internal/jsontree"
	"graft.sh/graft/internal/kube/resource"
	"graft.sh/graft/internal/serve/caches"
)

const (
	// answerLife is how long an answer stands that rests on the time, a lookup or a call.
	answerLife = 10 * time.Second
	// askTime is how long one survey goes on asking for such answers, and askTimeout ends one question.
	askTime, askTimeout = 250 * time.Millisecond, 2 * time.Second
)

// readNamespace asks the API server, and leaves out what the caches do.
func (c *Copier) readNamespace(ctx context.Context, name string) (caches.Namespace, error) {
	stored, err := c.Client.Namespaces().Get(ctx, name, metav1.GetOptions{})
	if err != nil {
		return caches.Namespace{}, err
	}
	stored.TypeMeta, stored.ManagedFields = metav1.TypeMeta{APIVersion: "v1", Kind: "Namespace"}, nil
	delete(stored.Annotations, corev1.LastAppliedConfigAnnotation)
	text, err := json.Marshal(stored)
	n := caches.NamespaceOf(stored)
	n.JSON = string(text)
	return n, err
}

// A demand holds the policies that list one source, sorted by name.
type demand []*engine.Policy

// demandsOf returns the demand for each source. A policy under mode: Warn has none.
func demandsOf(policies []*engine.Policy) map[resource.Selection]demand {
	demands := map[resource.Selection]demand{}
	for _, p := range slices.SortedFunc(slices.Values(policies), func(a, b *engine.Policy) int { return strings.Compare(a.Name, b.Name) }) {
		for _, source := range p.Copies {
			if !p.Warn {
				demands[source] = append(demands[source], p)
			}
		}
	}
	return demands
}

func (d demand) has(name string) bool {
	return slices.ContainsFunc(d, func(p *engine.Policy) bool { return p.Name == name })
}

// An answer says whether a policy wants its copies in a namespace.
type answer struct {
	wanted bool
	// open is set if that cannot be told. Without a fault, the policy has yet to be asked.
	open  bool
	fault error
	// provisional is set if it rests on a resource that is not installed.
	provisional bool
}

// A wish is what all the policies of a demand say of one namespace.
type wish struct {
	// wanting names those that want a copy there. The answer is that of the others.
	wanting []string
	answer
}

func (d demand) wish(ask func(*engine.Policy) answer) (w wish) {
	for _, p := range d {
		switch a := ask(p); {
		case a.wanted:
			w.wanting = append(w.wanting, p.Name)
		case !w.open && (a.open || w.fault == nil):
			w.answer = a
		}
	}
	return w
}

// ask puts the question to a policy. A mistake in its when counts as no, since its rules do not run there either.
func (c *Copier) ask(ctx context.Context, p *engine.Policy, n caches.Namespace) answer {
	if c.Exclude.Has(n.Name) {
		return answer{}
	}
	ctx, cancel := context.WithTimeout(ctx, askTimeout)
	defer cancel()
	if n.JSON == "" {
		var err error
		if n, err = c.readNamespace(ctx, n.Name); err != nil {
			return answer{open: true, fault: err}
		}
	}
	p, otherwise := c.narrow(ctx, p)
	wanted, err := p.Concerns(ctx, jsontree.Literal(n.JSON), c.Cluster, c.Clock.Now())
	if !wanted && err == nil {
		return otherwise
	}
	return answer{wanted: wanted && err == nil, open: err != nil && (engine.IsUnreadable(err) || ctx.Err() != nil), fault: err}
}

// isFickle reports whether a policy's answer can change while the namespace does not.
func isFickle(p *engine.Policy) bool {
	return (p.When != nil && (p.When.AsksHost() || p.When.Uses(expr.Now))) ||
		slices.ContainsFunc(p.Exempt, func(e policy.Exemption) bool { return !e.Until.IsZero() })
}

type question struct {
	policy             *engine.Policy
	namespace, version string
}

type remembered struct {
	answer
	// until is zero if the answer stands for as long as the question does.
	until time.Time
}

// A poll has the answers of one survey. It takes over those of the survey before that still stand.
type poll struct {
	earlier, answers map[question]remembered
	ask              func(*engine.Policy, caches.Namespace) answer
	now              time.Time
	// spent is the time that went on questions which may wait for the network.
	spent time.Duration
	// due is when the first answer runs out, or zero if none does.
	due time.Time
}

func (p *poll) answer(of *engine.Policy, n caches.Namespace) answer {
	q := question{of, n.Name, n.Version}
	if known, ok := p.answers[q]; ok {
		return known.answer
	}
	r, ok := p.earlier[q]
	if !ok {
		r = remembered{answer{open: true}, p.now}
	}
	if mayWait := n.JSON == "" || isFickle(of); !r.until.IsZero() && !p.now.Before(r.until) && (!mayWait || p.spent < askTime) {
		start := time.Now()
		r = remembered{answer: p.ask(of, n)}
		if isFickle(of) || r.open || r.provisional {
			r.until = p.now.Add(answerLife)
		}
		if mayWait {
			p.spent += time.Since(start)
		}
	}
	if !r.until.IsZero() && (p.due.IsZero() || r.until.Before(p.due)) {
		p.due = r.until
	}
	p.answers[q] = r
	return r.answer
}
