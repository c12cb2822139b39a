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
	"graft.sh/graft/internal/serve/handover"
	"graft.sh/graft/pkg/mutate"
)

const (
	// minRefreshGap bounds the reads that callers of unknown paths can cause.
	minRefreshGap = 50 * time.Millisecond
	tick          = time.Second
)

// refresh reads afresh and publishes the result. Caches run until lifetime ends.
func (s *Store) refresh(ctx, lifetime context.Context) error {
	if err := s.pace.Wait(ctx); err != nil {
		return err
	}
	number := s.refreshes.Add(1)
	snap, err := readSnapshot(ctx, s.options.ConfigMaps, s.options.State)
	if err != nil {
		return err
	}
	old, saved := s.current.Load(), snap.saved
	if saved == nil || s.unsaved { // what this replica remembers is then newer than what is stored
		saved = merged(saved, old.Saved)
	}
	load := s.compile(slices.Concat(snap.files, slices.Collect(maps.Values(saved))))
	s.options.Caches.Prepare(lifetime, s.specsInPlay(old.roster))
	resolution := s.options.Room.resolve(snap.files, saved, load, s.options.Caches.Check)

	err = s.save(ctx, snap, resolution.Saved)
	if loop.LostRace(err) {
		return err
	}
	// A policy that cannot be saved is still better in force than not.
	s.unsaved = err != nil
	next := &published{
		Resolution: resolution, roster: s.advance(old.roster, &resolution), policies: resolution.Policies(),
		digest: snap.digest(), refresh: number, superseded: make(chan struct{}),
	}
	s.current.Store(next)
	close(old.superseded)
	s.announce(logr.FromContextOrDiscard(ctx), old, next, snap.configMaps)
	return err
}

func (s *Store) save(ctx context.Context, snap snapshot, saved map[string]File) error {
	if maps.EqualFunc(saved, snap.saved, SameFile) {
		return nil
	}
	if err := writeSaved(snap.state, saved); err != nil {
		return err
	}
	return state.Write(ctx, s.options.ConfigMaps, snap.state)
}

func (s *Store) advance(roster *handover.Roster, resolution *Resolution) *handover.Roster {
	view := handover.View{InForce: map[string]*mutate.Policy{}, Loading: resolution.Loading != nil, Entries: *s.entries.Load()}
	for name, version := range resolution.InForce {
		view.InForce[name] = version.Policy
	}
	return s.options.Handover.Advance(roster, view, s.options.Clock.Now())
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
func (s *Store) specsInPlay(roster *handover.Roster) []*policy.Spec {
	specs := Specs(slices.Collect(maps.Values(roster.Answered())))
	for _, c := range s.compiled {
		specs = append(specs, Specs(c.policies)...)
	}
	return specs
}

// announce tells the log, Events and the Store's listeners what has changed.
func (s *Store) announce(log logr.Logger, old, next *published, configMaps []corev1.ConfigMap) {
	for name := range old.InForce {
		if _, stays := next.InForce[name]; !stays {
			log.Info("Policy retired", "policy", name)
		}
	}
	for name, version := range next.InForce {
		if old.InForce[name].Policy != version.Policy {
			log.Info("Policy in force", "policy", name, "file", version.String())
		}
	}
	for _, problem := range next.Problems {
		if !slices.Contains(old.Problems, problem) {
			s.report(log, problem, configMaps)
		}
	}
	answered := next.roster.Answered()
	for name := range old.roster.Answered() {
		if answered[name] == nil {
			s.options.Dropped(name)
			s.loop.Poke() // the next refresh stops its caches
		}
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
