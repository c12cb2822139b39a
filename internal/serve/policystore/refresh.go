package policystore

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/go-logr/logr"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/sets"

	"graft.sh/graft/internal/control/loop"
	"graft.sh/graft/internal/control/state"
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
	snap, err := s.options.read(ctx, s.lastRead)
	if err != nil {
		return err
	}
	s.lastRead = snapshot{state: snap.state, saved: snap.saved}
	old := s.current.Load()
	decided, err := s.decider.decide(ctx, lifetime, old.decision, snap, *s.entries.Load(), s.options.Clock.Now())
	if err != nil {
		return err
	}
	saves := !decided.stored
	if saves {
		err = state.Write(ctx, s.options.configMaps(), withSummary(writeSaved(snap.state, decided.state), summarise(&decided.Resolution)))
		if loop.LostRace(err) {
			return err
		}
		// A policy that cannot be saved is still better in force than not.
		decided.stored = err == nil
	}
	next := &published{
		decision: decided, policies: decided.Policies(), unsaved: err,
		digest: snap.digest(), refresh: number, superseded: make(chan struct{}),
	}
	s.current.Store(next)
	close(old.superseded)
	s.announce(logr.FromContextOrDiscard(ctx), old, next, snap.sources)
	if saves || decided.Loading != nil {
		return err
	}
	return s.updateSummary(ctx, snap.state, summarise(&decided.Resolution))
}

// announce tells the log, Events and the Store's listeners what has changed.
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
