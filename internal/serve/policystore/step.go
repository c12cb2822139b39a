package policystore

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/go-logr/logr"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/sets"

	"graft.sh/graft/internal/control/loop"
	"graft.sh/graft/internal/control/webhookconfig"
	"graft.sh/graft/internal/engine/policy"
	"graft.sh/graft/internal/serve/registration"
)

// step reads, decides, saves, puts in force and writes the entries. Caches that it starts run until lifetime ends.
//
// It reads the entries first, then the state, then the files, and each write is conditional on what it read. So whoever
// has written entries has saved the policies for them, and a step that begins later finds those or newer ones.
func (s *Store) step(ctx, lifetime context.Context) error {
	number, registrar := s.steps.Add(1), s.options.Registrar
	var configs []*webhookconfig.Config
	var paths []string
	var unreadable error
	if registrar != nil {
		if configs, unreadable = registrar.Read(ctx); unreadable == nil {
			paths = pathsOf(configs)
		}
	}
	next, err := s.refresh(ctx, lifetime, number, paths)
	s.failure.Store(&err)
	if registrar == nil || next == nil {
		return err
	}
	unregistered := unreadable
	if unreadable == nil && !next.complete {
		unregistered = fmt.Errorf("%w for %w", loop.ErrNotYet, next.Loading)
	} else if unreadable == nil {
		goal := registration.Goal{Layout: next.roster.layout, Files: next.digest, Generation: next.state.generation}
		unregistered = registrar.Sync(ctx, configs, goal)
	}
	s.unregistered.Store(&unregistered)
	return cmp.Or(err, unregistered)
}

func pathsOf(configs []*webhookconfig.Config) []string {
	paths := []string{}
	for _, config := range configs {
		for _, entry := range config.Entries {
			paths = append(paths, webhookconfig.Path(entry))
		}
	}
	return paths
}

// refresh returns what it has put in force, if anything. It may have done so without being able to save it.
func (s *Store) refresh(ctx, lifetime context.Context, number int64, paths []string) (*published, error) {
	snap, err := read(ctx, s.options.Cluster, s.lastRead)
	if err != nil {
		return nil, err
	}
	s.lastRead, snap.paths = snapshot{state: snap.state, saved: snap.saved}, paths
	old, now := s.current.Load(), s.options.Clock.Now()
	decided, err := s.decider.decide(ctx, lifetime, old.decision, old.roster.held(), snap, now)
	if err != nil {
		return nil, err
	}
	saves, summary := !decided.stored, summarise(&decided.Resolution)
	if saves {
		if err = s.options.WriteState(ctx, withSummary(writeSaved(snap.state, decided.state), summary)); loop.LostRace(err) {
			return nil, err
		}
		// A policy that cannot be saved is still better in force than not.
		decided.stored = err == nil
	}
	next := &published{
		decision: decided, roster: old.roster.advance(decided, s.settings, s.options.Clock.Now()), unsaved: err,
		digest: snap.digest(), step: number, superseded: make(chan struct{}),
	}
	s.current.Store(next)
	s.past.Add(old.roster.Version, nil)
	for _, path := range paths {
		if route, ok := policy.ParseRoute(path); ok {
			s.notePast(route.Version)
		}
	}
	close(old.superseded)
	s.announce(logr.FromContextOrDiscard(ctx), old, next, snap.sources)
	if saves || decided.Loading != nil {
		return next, err
	}
	return next, s.updateSummary(ctx, snap.state, summary)
}

// due reports whether time alone calls for a step.
func (s *Store) due() bool {
	current, now := s.current.Load(), s.options.Clock.Now()
	for name, gone := range current.state.deleted {
		if gone.isOver(s.options.Linger, now) || (slices.Contains(current.departing, name) && gone.isOver(s.options.Stay, now)) {
			return true
		}
	}
	if former := current.roster.former; len(former) > 0 && now.After(former[len(former)-1].until) {
		return true
	}
	heldBack := current.Loading != nil && !current.complete // it may be by a replica that has gone
	return heldBack || (current.awaitsRollout && s.options.CheckAlone() == nil) || (s.options.Registrar != nil && s.options.Registrar.Due())
}

// announce tells the log, Events and the Store's listener what has changed.
func (s *Store) announce(log logr.Logger, old, next *published, sources sources) {
	for name := range old.InForce {
		if _, stays := next.InForce[name]; !stays {
			log.Info("Policy retired", "policy", name)
		}
	}
	for name, version := range next.InForce {
		before := old.InForce[name].Policy
		if before == version.Policy {
			continue
		}
		log.Info("Policy in force", "policy", name, "file", version.String())
		if before != nil {
			for rule := range sets.New(before.RuleNames...).Delete(version.Policy.RuleNames...) {
				s.options.RuleDropped(name, rule)
			}
		}
	}
	known := sets.New(old.Problems...)
	for _, problem := range next.Problems {
		if !known.Has(problem) {
			s.report(log, problem, sources)
		}
	}
	held := sets.New(next.roster.held()...)
	for _, p := range old.roster.held() {
		if !held.Has(p) {
			s.options.Steps.Poke() // the next step frees its room, and stops its caches
		}
		if old.roster.answersFor(p.Name) && !next.roster.answersFor(p.Name) {
			s.options.Dropped(p.Name)
		}
	}
	if old.roster.Set != next.roster.Set || old.digest != next.digest {
		s.changed()
	}
}

func (s *Store) report(log logr.Logger, problem Problem, sources sources) {
	reason := cmp.Or(map[ProblemKind]string{Waiting: "PolicyWaiting", ReadsLive: "PolicyReadsLive"}[problem.Kind], "PolicyBroken")
	message := fmt.Sprintf("%.900s", problem.Message)
	log.Info("Policy file has a problem", "reason", reason, "detail", message)
	for _, source := range sources.all {
		if strings.HasPrefix(problem.File, source.object.Name+"/") {
			s.options.Events.Eventf(source.object, nil, corev1.EventTypeWarning, reason, reason, "%s", message)
		}
	}
}
