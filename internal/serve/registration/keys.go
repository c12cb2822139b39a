package registration

import (
	"cmp"
	"context"
	"crypto/rand"
	"fmt"
	"maps"
	"slices"
	"time"

	"graft.sh/graft/internal/control/loop"
	"graft.sh/graft/internal/control/webhookconfig"
)

// KeyTimes say how long keys last.
type KeyTimes struct {
	// Lag is how far an API server may be behind. A key that may have shown lasts that long after it is replaced.
	Lag time.Duration
	// In health a key is replaced after Interval, and lasts for Grace more.
	Interval, Grace time.Duration
}

// A keyring is what a replica remembers of one configuration's keys. A key dies only after this replica
// has itself seen its successor for long enough, so clocks that differ cannot cut that short.
type keyring struct {
	webhookconfig.Keys
	// isStored is unset for keys that are yet to be written. Since is when the present epoch was first seen.
	isStored bool
	since    time.Time
	// dying holds the values of Shown that Oldest has yet to reach, and when each was first seen.
	dying map[int64]time.Time
	// latest is the highest epoch seen. After a restore, the clocks alone may not lead past it.
	latest int64
	// exposedAt is when the present keys may last have shown, or zero.
	exposedAt time.Time
}

// see takes in a configuration as it was read.
func (k *keyring) see(config *webhookconfig.Config, now time.Time) {
	var stored webhookconfig.Keys
	if stamp := webhookconfig.ReadStamp(config.Annotations); stamp != nil {
		stored = stamp.Keys
	}
	isStored := stored.Secret != ""
	if !isStored {
		stored = k.anew(config, now)
	}
	isRestored := stored.Secret != k.Secret || stored.Epoch < k.Epoch
	if isRestored && k.isStored { // that revives old keys
		k.exposedAt = now
	}
	if isRestored || !k.isStored || stored.Epoch != k.Epoch {
		k.since = now
	}
	if isRestored || !k.isStored || !isStored || stored.Oldest < k.Oldest { // the last shows a restore that this replica missed
		k.dying = map[int64]time.Time{}
	}
	k.dying[stored.Shown] = cmp.Or(k.dying[stored.Shown], now)
	maps.DeleteFunc(k.dying, func(shown int64, _ time.Time) bool {
		// Paths without a key die first, and may be newer than an earlier epoch.
		return shown <= stored.Oldest || (stored.Oldest == 0 && shown != stored.Shown)
	})
	k.Keys, k.isStored, k.latest = stored, isStored, max(k.latest, stored.Epoch)
	// Every replica notices the same trouble, and one new key will do.
	if moment := k.exposedAt.Add(-time.Second); k.Shown == k.latest && k.since.After(moment) && k.Epoch >= moment.Unix() {
		k.exposedAt = time.Time{}
	}
}

// anew returns keys for a configuration that has none. The secret stays, so that a replica which lags can check them.
func (k *keyring) anew(config *webhookconfig.Config, now time.Time) webhookconfig.Keys {
	keys := k.Keys
	if keys.Secret == "" {
		keys = webhookconfig.Keys{Secret: rand.Text(), Epoch: now.Unix(), Shown: now.Unix(), Oldest: now.Unix()}
	}
	hasNoKey := func(entry webhookconfig.Entry) bool {
		return webhookconfig.Path(entry) == webhookconfig.Address(entry).Path
	}
	if slices.ContainsFunc(config.Entries, hasNoKey) {
		// Those paths last until the new ones have been stored for the lag. A new epoch tells that to a replica which never saw them.
		epoch := max(now.Unix(), k.latest+1)
		keys.Epoch, keys.Shown, keys.Oldest = epoch, epoch, 0
	}
	return keys
}

// next returns the keys that should be stored now.
func (k *keyring) next(times KeyTimes, now time.Time) webhookconfig.Keys {
	next, age := k.Keys, now.Sub(k.since)
	for shown, since := range k.dying {
		if now.Sub(since) >= times.Lag {
			next.Oldest = max(next.Oldest, shown)
		}
	}
	successor := max(now.Unix(), k.Epoch+int64(age.Seconds()), k.latest+1)
	switch {
	// A tenant can bring about a late answer, and must not set the pace of writes.
	case !k.exposedAt.IsZero() && next.Oldest > 0 && (k.Shown <= k.Oldest || age >= times.Lag/3):
		next.Epoch, next.Shown = successor, successor
	case age >= times.Lag && successor-k.Epoch >= int64(times.Interval.Seconds()):
		next.Epoch = successor
		next.Oldest = max(next.Oldest, min(k.Epoch, successor-int64((times.Interval+times.Grace).Seconds())+1))
	}
	return next
}

// withKeys returns a copy of some entries, with the present keys.
func withKeys(entries []webhookconfig.Entry, keys webhookconfig.Keys) []webhookconfig.Entry {
	keyed := slices.Clone(entries)
	for i, entry := range entries {
		keyed[i].ClientConfig = withPath(&entry, keys.Sign(webhookconfig.Path(entry)))
		keyed[i].ClientConfig.CABundle = entry.ClientConfig.CABundle
	}
	return keyed
}

// seeKeys brings the keyrings up to date.
func (r *Registrar) seeKeys(configs []*webhookconfig.Config) error {
	failsClosed := func(config *webhookconfig.Config) bool {
		return slices.ContainsFunc(config.Entries, func(entry webhookconfig.Entry) bool { return webhookconfig.FailsClosed(&entry) })
	}
	r.failsClosed.Store(slices.ContainsFunc(configs, failsClosed))
	if r.keyrings == nil && r.failsClosed.Load() {
		if outage, err := r.Outage(); err != nil {
			return fmt.Errorf("%w: %w", loop.ErrNotYet, err)
		} else if outage {
			r.Expose()
		}
	}
	known, exposedAt := r.keyrings, r.exposedAt.Swap(nil)
	r.keyrings = map[webhookconfig.Kind]*keyring{}
	for _, config := range configs {
		k := cmp.Or(known[config.Kind], &keyring{})
		if exposedAt != nil {
			k.exposedAt = *exposedAt
		}
		k.see(config, r.Clock.Now())
		r.keyrings[config.Kind] = k
	}
	return nil
}

// renewKeys gives the stored entries new keys, if it is time to. It may be left undone, so it holds no replica back.
func (r *Registrar) renewKeys(ctx context.Context, config *webhookconfig.Config, stamp *webhookconfig.Stamp) error {
	k := r.keyrings[config.Kind]
	if stamp == nil || stamp.Keys.Secret == "" {
		delete(r.keyrings, config.Kind)
		return nil
	}
	if stamp.Keys = k.next(r.Keys, r.Clock.Now()); stamp.Keys == k.Keys {
		return nil
	}
	err := r.Write(ctx, config, stamp, withKeys(config.Entries, stamp.Keys))
	if loop.LostRace(err) {
		return err
	}
	if r.keyFailures.Report(ctx, err); err != nil {
		r.last.keysFailedAt = r.Clock.Now()
	}
	return nil
}
