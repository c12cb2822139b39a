package registration

import (
	"testing"
	"time"

	"graft.sh/graft/internal/control/webhookconfig"
)

var keyTimes = KeyTimes{Lag: 15 * time.Second, Interval: time.Hour, Grace: time.Hour}

// A keyedConfig is a configuration of one entry, and the one replica that keeps its keys.
type keyedConfig struct {
	config webhookconfig.Config
	ring   keyring
	now    time.Time
}

// withoutKeys returns a configuration as a release before 0.3.0 leaves it.
func withoutKeys() webhookconfig.Config {
	return webhookconfig.Config{Entries: []webhookconfig.Entry{{ClientConfig: Settings{URL: "https://graft.example"}.address("/mutate")}}}
}

func (c *keyedConfig) path() string { return webhookconfig.Address(c.config.Entries[0]).Path }

// run steps the replica each second, and returns how often it wrote.
func (c *keyedConfig) run(length time.Duration) (writes int) {
	for end := c.now.Add(length); c.now.Before(end); c.now = c.now.Add(time.Second) {
		c.ring.see(&c.config, c.now)
		if next := c.ring.next(keyTimes, c.now); next != c.ring.Keys || !c.ring.isStored {
			c.config.Annotations = (&webhookconfig.Stamp{Keys: next}).Onto(nil)
			c.config.Entries = withKeys(c.config.Entries, next)
			c.ring.see(&c.config, c.now)
			writes++
		}
	}
	return writes
}

func settledKeys() *keyedConfig {
	c := &keyedConfig{config: withoutKeys(), now: time.Unix(1_800_000_000, 0)}
	c.run(time.Minute)
	return c
}

func TestAKeyOutlivesItsSuccessorByTheLagAndNoLonger(t *testing.T) {
	for name, replace := range map[string]func(*keyedConfig) (old string){
		"it may have shown": func(c *keyedConfig) string {
			c.ring.exposedAt = c.now
			return c.path()
		},
		"it may have shown, as the one before is dying": func(c *keyedConfig) string {
			c.ring.exposedAt = c.now
			c.run(keyTimes.Lag / 2)
			c.ring.exposedAt = c.now
			return c.path()
		},
		"a rollback left none": func(c *keyedConfig) string {
			c.config = withoutKeys()
			return c.path()
		},
		"a restore revived it": func(c *keyedConfig) string {
			backup := c.config
			c.ring.exposedAt = c.now
			c.run(time.Minute)
			c.config = backup
			return c.path()
		},
	} {
		t.Run(name, func(t *testing.T) {
			c := settledKeys()
			old := replace(c)
			if c.run(keyTimes.Lag); c.path() == old || !c.ring.Opens(old) {
				t.Errorf("within the lag: replaced %t, answered %t; want both", c.path() != old, c.ring.Opens(old))
			}
			if c.run(time.Second); c.ring.Opens(old) || !c.ring.Opens(c.path()) {
				t.Errorf("after the lag: old path answered %t, new one %t; want only the new", c.ring.Opens(old), c.ring.Opens(c.path()))
			}
		})
	}
}

func TestInHealthAKeyIsReplacedOnceInEachInterval(t *testing.T) {
	c := settledKeys()
	first := c.path()
	if writes := c.run(keyTimes.Interval); writes != 1 || c.path() == first || !c.ring.Opens(first) {
		t.Errorf("%d writes, replaced %t, still answered %t; want 1 and both", writes, c.path() != first, c.ring.Opens(first))
	}
	if c.run(keyTimes.Interval); c.ring.Opens(first) {
		t.Error("the first key is answered after its grace period")
	}
}

func TestLateAnswersDoNotSetThePaceOfWrites(t *testing.T) {
	c, writes := settledKeys(), 0
	for range 60 {
		c.ring.exposedAt = c.now
		writes += c.run(time.Second)
	}
	if writes > 20 {
		t.Errorf("%d writes in a minute", writes)
	}
}

func TestAReplicaThatMissedARollbackLetsItsPathsLast(t *testing.T) {
	c := settledKeys()
	c.ring.exposedAt = c.now
	c.run(keyTimes.Lag - 2*time.Second)
	other := &keyedConfig{config: c.config, now: c.now}
	other.run(time.Second)
	other.config = withoutKeys()
	old := other.path()
	other.run(time.Second)
	c.config, c.now = other.config, other.now
	if c.run(keyTimes.Lag - time.Second); !c.ring.Opens(old) {
		t.Error("the path without a key died within the lag")
	}
}
