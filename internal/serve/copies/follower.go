package copies

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/util/sets"

	"graft.sh/graft/internal/control/loop"
	"graft.sh/graft/internal/control/watch"
	"graft.sh/graft/internal/engine/policy"
)

// A follower keeps the copies of one source.
type follower struct {
	client
	mirror *watch.Mirror[sighting]
	stop   context.CancelFunc
	// attempts holds the latest write to each namespace, while that matters.
	attempts map[string]attempt
	// busy names the namespaces in which a task is under way.
	busy sets.Set[string]
	// forbiddenAt is when RBAC refused the last write, if it did. It would refuse those to other namespaces too.
	forbiddenAt time.Time
}

// An attempt is a write or a removal.
type attempt struct {
	// before is the version that it was conditional on, and source the digest that it wrote.
	before string
	source [sha256.Size]byte
	// result is the digest of what was stored.
	result  [sha256.Size]byte
	altered bool
	err     error
	// timeouts counts the tries that ran out of time in the quick lane.
	timeouts int
	// Until retry, nothing is sent again for the same version and source.
	retry time.Time
	delay time.Duration
	// writes counts those of this source that succeeded in a row, each soon after the one before.
	writes int
	at     time.Time
}

const (
	// watchLag is how long a write may take to show in the watch, before it is sent again.
	watchLag = 5 * time.Second
	// A write that fails is tried again after a delay that doubles.
	firstDelay, lastDelay = 500 * time.Millisecond, time.Minute
	forbiddenPause        = 2 * time.Second
	// After maxRewrites of one source to one namespace, something is undoing them.
	maxRewrites = 5
	// patience is how long a task that has left the quick lane counts as pending, before it counts as failed.
	patience = 10 * time.Second

	permissionMissing = "a permission is missing; `graft rbac` prints what to grant"
)

var errUndone = errors.New("something keeps changing the copy, such as a webhook or a controller")

// situationOf returns what all namespaces have in common, and why the source must not be copied.
func (f *follower) situationOf(d demand, source sighting, ownSecret string) (situation, *Problem) {
	if problem := f.checkSource(source, ownSecret); problem != nil {
		return situation{demand: d, withdrawn: source.exists() && !source.copyable}, problem
	}
	return situation{demand: d, source: source}, nil
}

// checkSource says why an object must not be copied.
func (f *follower) checkSource(source sighting, ownSecret string) *Problem {
	switch {
	case !source.exists():
		const missing = `there is no such object in namespace %s; create it, with the label %s: "true"`
		return f.problem(NoSource, missing, f.home, policy.CopyLabel)
	case source.secretType != "" && f.of.Name == ownSecret:
		return f.problem(NoSource, "it is Graft's own Secret, which is never copied")
	case source.secretType == corev1.SecretTypeServiceAccountToken:
		return f.problem(NoSource, "it is a service account's token, which is never copied")
	case !source.copyable:
		return f.problem(NoSource, "it lacks the label %s: \"true\", so any copies are withdrawn", policy.CopyLabel)
	default:
		return nil
	}
}

// checkAccess says why the copies cannot be seen or written. It gives nil while they are only loading.
func (f *follower) checkAccess(now time.Time) *Problem {
	switch err := f.mirror.Err(); {
	case apierrors.IsForbidden(err), now.Before(f.forbiddenAt.Add(forbiddenPause)):
		return f.noPermission()
	case err != nil && !errors.Is(err, watch.ErrSyncing):
		return f.problem(Failed, "%v", err)
	default:
		return nil
	}
}

func (f *follower) noPermission() *Problem {
	return f.problem(NoPermission, permissionMissing)
}

func (f *follower) problem(reason Reason, format string, args ...any) *Problem {
	return &Problem{Reason: reason, Message: fmt.Sprintf("cannot copy %s: %s", f, fmt.Sprintf(format, args...))}
}

// latest returns the attempt that is still about a situation, if there is one.
func (f *follower) latest(s situation) (attempt, bool) {
	a, tried := f.attempts[s.namespace.Name]
	return a, tried && a.source == s.source.digest && (a.before == s.found.version || errors.Is(a.err, errUndone))
}

func (f *follower) isSettled(s situation) bool {
	a := f.attempts[s.namespace.Name]
	return s.found.exists() && a.source == s.source.digest && a.result == s.found.digest
}

// note records how a task ended.
func (f *follower) note(o outcome, now time.Time) {
	s, err := o.situation, o.err
	a := attempt{
		before: s.found.version, source: s.source.digest, result: o.result.digest, altered: o.result.altered,
		retry: now.Add(watchLag), at: now,
	}
	if earlier := f.attempts[s.namespace.Name]; earlier.isRecent(s, now) {
		a.writes = earlier.writes
	}
	f.forbiddenAt = time.Time{}
	switch {
	case isUnauthorized(err):
		f.forbiddenAt = now
		return
	case loop.LostRace(err), apierrors.IsNotFound(err): // the watch will show who won
		a.retry = now.Add(firstDelay)
	case errors.Is(err, errSlow) && !o.isSlow():
		a.err, a.timeouts, a.retry = err, o.timeouts+1, now
	case err != nil:
		earlier, _ := f.latest(s)
		a.err, a.timeouts, a.delay = err, o.timeouts, min(max(2*earlier.delay, firstDelay), lastDelay)
		a.retry = now.Add(a.delay)
	case o.result.exists():
		if a.writes++; a.writes >= maxRewrites {
			a.err, a.retry = errUndone, now.Add(lastDelay)
		}
	}
	f.attempts[s.namespace.Name] = a
}

// hasFailed reports whether there is an error that is worth telling of.
func (a attempt) hasFailed(now time.Time) bool {
	isOnlyLate := a.timeouts > 0 && a.delay == 0 && now.Before(a.at.Add(patience))
	return a.err != nil && !isOnlyLate
}

// isRecent reports whether another write would repeat this one.
func (a attempt) isRecent(s situation, now time.Time) bool {
	return a.source == s.source.digest && now.Before(a.at.Add(2*lastDelay))
}
