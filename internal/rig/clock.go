package rig

import (
	"context"
	"errors"
	"path/filepath"
	"sync"
	"time"

	"graft.sh/graft/internal/rig/testclock"
)

// maxStep is the most that the clock moves for one round of probes, or during one admission.
const maxStep = 250 * time.Millisecond

// A Clock is the time of one installation's replicas, if they are built with the tag
// testclock. It keeps the results of tests from depending on the speed of the machine.
//
// A settle time of three seconds is a promise that the API server lags less than that,
// which a busy machine can break. So the clock follows real time only while work gets
// done: it moves when every replica has answered a probe, and it waits for each admission
// of a load. On a slow machine a test takes longer, and sees the same order of events.
type Clock struct {
	*testclock.Clock
	t    T
	file string

	mu sync.Mutex
	// speed is 1, unless a test has stopped or hurried the clock.
	speed     time.Duration
	steppedAt time.Time // in real time
	// admissions holds when each one in progress began.
	admissions map[*time.Time]bool
	isReal     bool
}

func newClock(t T) *Clock {
	c := &Clock{t: t, file: filepath.Join(TempDir(t), "clock"), speed: 1, steppedAt: time.Now(), admissions: map[*time.Time]bool{}}
	c.Clock = Try(testclock.Open(c.file)).Must(t)
	c.Set(time.Now())
	return c
}

// UseRealTime gives the replicas that start from now on the real clock.
func (c *Clock) UseRealTime() {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.isReal = true
}

func (c *Clock) environment() string {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.isReal {
		return testclock.Variable + "="
	}
	return testclock.Variable + "=" + c.file
}

// step is called after each round of probes.
func (c *Clock) step() {
	c.mu.Lock()
	defer c.mu.Unlock()
	elapsed := time.Since(c.steppedAt)
	c.steppedAt = time.Now()
	switch {
	case c.isReal:
		c.Set(time.Now())
	case !c.isWaiting():
		c.Set(c.Now().Add(min(elapsed, maxStep) * c.speed))
	}
}

// isWaiting reports whether an admission has used up its share of the clock.
func (c *Clock) isWaiting() bool {
	for began := range c.admissions {
		if c.Since(*began) >= maxStep {
			return true
		}
	}
	return false
}

// Pace returns a sender that the clock waits for.
func (c *Clock) Pace(send func(context.Context) error) func(context.Context) error {
	return func(ctx context.Context) error {
		c.mu.Lock()
		began := new(c.Now())
		c.admissions[began] = true
		c.mu.Unlock()
		defer func() {
			c.mu.Lock()
			defer c.mu.Unlock()
			delete(c.admissions, began)
		}()
		return send(ctx)
	}
}

// Stop stops the clock.
func (c *Clock) Stop() { c.setSpeed(0) }

// Resume undoes Stop or Hurry.
func (c *Clock) Resume() { c.setSpeed(1) }

// Hurry makes the clock run twenty times as fast.
func (c *Clock) Hurry() { c.setSpeed(20) }

func (c *Clock) setSpeed(speed time.Duration) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.speed = speed
}

// Skip moves the clock on at once. No admission spans two skips.
//
// The API server keeps real time, and certificates are backdated by an hour. So the
// clock must stay less than an hour ahead.
func (c *Clock) Skip(by time.Duration) {
	c.t.Helper()
	Await(c.t, "the admissions in progress", func() error {
		c.mu.Lock()
		defer c.mu.Unlock()
		if c.isWaiting() {
			return errors.New("one is not answered")
		}
		c.Set(c.Now().Add(by))
		return nil
	})
}
