package copies

import (
	"context"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// work does those of some tasks that fresh reads show to be needed.
func (c *Copier) work(ctx context.Context, tasks []task) error {
	if len(tasks) == 0 {
		return nil
	}
	if err := c.Policies.Refresh(ctx); err != nil {
		return err
	}
	demands, sources := demandsOf(c.copying()), map[*follower]*object{}
	for _, t := range tasks {
		if found, _ := t.mirror.Get(t.namespace.name, t.of.Name); found != t.found || t.checkAccess(time.Now()) != nil {
			continue // another replica has done it, or it is of no use to try
		}
		if err := c.pace.Wait(ctx); err != nil {
			return err
		}
		var result sighting
		var err error
		if sources[t.follower] == nil {
			sources[t.follower], err = t.readSource(ctx)
		}
		if err == nil {
			result, err = c.do(ctx, t, demands[t.of], sources[t.follower])
			if sources[t.follower].sighting(c.Namespace).digest != t.source.digest {
				result = sighting{} // it says nothing of the source that the watch shows
			}
		}
		t.note(t.situation, result, err, time.Now())
	}
	c.loop.Poke()
	return nil
}

func (c *Copier) do(ctx context.Context, t task, d demand, source *object) (sighting, error) {
	stored, err := c.Client.Namespaces().Get(ctx, t.namespace.name, metav1.GetOptions{})
	if err != nil {
		return sighting{}, err
	}
	fresh := situation{
		demand: d, namespace: namespaceOf(stored), excluded: t.excluded, source: source.sighting(c.Namespace), found: t.found,
	}
	if t.checkSource(fresh.source, c.Secret) != nil {
		fresh.source = sighting{}
	}
	switch todo, madeFor := fresh.decide(); todo {
	case write:
		return t.apply(ctx, source, stored.Name, madeFor, t.found)
	case replace, remove:
		return sighting{}, t.remove(ctx, t.found)
	default:
		return sighting{}, nil
	}
}
