package policystore

import (
	"context"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/go-logr/logr"
	corev1 "k8s.io/api/core/v1"

	"graft.sh/graft/internal/control/loop"
	"graft.sh/graft/internal/control/state"
	"graft.sh/graft/internal/engine/policy"
	"graft.sh/graft/pkg/mutate"
)

const (
	// minRefreshGap bounds the reads that callers of unknown paths can cause.
	minRefreshGap = 50 * time.Millisecond
	// overlap is how long a request may still have been mutated under a replaced version.
	overlap = 5 * time.Second
)

// refresh reads afresh and publishes the result. Caches run until lifetime ends.
func (s *Store) refresh(ctx, lifetime context.Context) error {
	time.Sleep(time.Until(s.lastBegun.Add(minRefreshGap)))
	s.lastBegun = time.Now()
	number := s.refreshes.Add(1)
	snap, err := readSnapshot(ctx, s.options.ConfigMaps, s.options.State)
	if err != nil {
		return err
	}
	old, saved := s.current.Load(), snap.saved
	if saved == nil || s.unsaved {
		saved = merged(saved, old.Saved)
	}
	load := s.compile(slices.Concat(snap.files, slices.Collect(maps.Values(saved))))
	s.options.Caches.Prepare(lifetime, s.specsInPlay(old))
	next := &published{Resolution: resolve(snap.files, saved, load, s.options.Caches.Check), digest: snap.digest(), refresh: number, next: make(chan struct{})}

	if !maps.EqualFunc(next.Saved, snap.saved, sameFile) {
		if err = writeSaved(snap.state, next.Saved); err == nil {
			err = state.Write(ctx, s.options.ConfigMaps, snap.state)
		}
		if loop.LostRace(err) {
			return err
		}
	}
	// A policy that cannot be saved is still better in force than not.
	s.unsaved = err != nil
	s.publish(ctx, old, next, snap.configMaps)
	close(old.next)
	return err
}

func merged(base, over map[string]File) map[string]File {
	all := map[string]File{}
	maps.Copy(all, base)
	maps.Copy(all, over)
	return all
}

// compile compiles the files that are new, and forgets those that are gone.
func (s *Store) compile(files []File) loader {
	id := func(file File) string { return file.String() + "\n" + string(file.Text) }
	next := map[string]compiled{}
	for _, file := range files {
		c, ok := next[id(file)]
		if !ok {
			c, ok = s.compiled[id(file)]
		}
		if !ok {
			c.policies, c.err = mutate.Load(file.String(), file.Text)
		}
		next[id(file)] = c
	}
	s.compiled = next
	return func(file File) ([]*mutate.Policy, error) { return next[id(file)].policies, next[id(file)].err }
}

// specsInPlay returns every policy that is answered for or may soon be.
func (s *Store) specsInPlay(old *published) []*policy.Spec {
	specs := Specs(old.policies)
	for _, r := range old.retired {
		if !s.mayDrop(r) {
			specs = append(specs, &r.policy.Spec)
		}
	}
	for _, c := range s.compiled {
		specs = append(specs, Specs(c.policies)...)
	}
	return specs
}

func (s *Store) publish(ctx context.Context, old, next *published, configMaps []corev1.ConfigMap) {
	log, now := logr.FromContextOrDiscard(ctx), time.Now()
	next.policies, next.retired, next.replaced = next.Policies(), map[string]retired{}, map[string][]retired{}
	var dropped []string
	for name, r := range old.retired {
		if _, back := next.InForce[name]; !back && !s.mayDrop(r) {
			next.retired[name] = r
		} else if !back {
			dropped = append(dropped, name)
		}
	}
	for name, version := range old.InForce {
		if _, stays := next.InForce[name]; !stays {
			log.Info("Policy retired", "policy", name)
			next.retired[name] = retired{version.Policy, now.Add(s.options.Linger)}
		}
	}
	for name, version := range next.InForce {
		next.replaced[name] = slices.DeleteFunc(slices.Clone(old.replaced[name]), retired.over)
		if before := old.InForce[name].Policy; before != version.Policy {
			log.Info("Policy in force", "policy", name, "file", version.String())
			if old.refresh > 0 {
				next.replaced[name] = append(next.replaced[name], retired{before, now.Add(overlap)})
			}
		}
	}
	for _, problem := range next.Problems {
		if !slices.Contains(old.Problems, problem) {
			s.report(log, problem, configMaps)
		}
	}
	s.current.Store(next)
	for _, name := range dropped {
		s.options.Dropped(name)
	}
	if !slices.Equal(old.policies, next.policies) || old.digest != next.digest {
		s.changed()
	}
}

func (s *Store) report(log logr.Logger, problem Problem, configMaps []corev1.ConfigMap) {
	reason := "PolicyBroken"
	if problem.Kind == Waiting {
		reason = "PolicyWaiting"
	}
	log.Info("Policy file has a problem", "reason", reason, "detail", problem.Message)
	for i := range configMaps {
		if strings.HasPrefix(problem.File, configMaps[i].Name+"/") {
			s.options.Events.Eventf(&configMaps[i], nil, corev1.EventTypeWarning, reason, reason, "%.900s", problem.Message)
		}
	}
}
