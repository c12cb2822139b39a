package registration

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/go-logr/logr"
	corev1 "k8s.io/api/core/v1"

	"graft.sh/graft/internal/control/loop"
	"graft.sh/graft/internal/control/webhookconfig"
	"graft.sh/graft/internal/engine/policy"
	"graft.sh/graft/internal/serve/handover"
)

func (r *Registrar) sync(ctx context.Context) error {
	// The configurations are read first. If another replica then writes from
	// newer policies or a newer bundle, this one's write fails.
	readAt := r.options.Clock.Now()
	configs, err := webhookconfig.Read(ctx, r.options.Client, webhookconfig.Pair(r.options.Name))
	r.options.Policies.NoteEntries(handover.Entries{Policies: calledBy(configs), Unreadable: err != nil, ReadAt: readAt})
	if err != nil {
		return err
	}
	if r.options.Misdirected != nil {
		if err := r.options.Misdirected(); err != nil {
			return err
		}
	}
	policies, policiesDigest, err := r.options.Policies.Fresh(ctx)
	if err != nil {
		return err
	}
	r.last = outcome{moving: r.options.moves(configs)}
	reachable := r.reach.Load().suffices(r.last.moving)
	// Replicas of the first release would answer the entries for node-critical Pods with an error,
	// which lets such a Pod past every policy. So those entries wait until none can be left.
	settings := r.options.Settings
	if settings.AdmitNodeCritical && !hasNodeCriticalEntry(configs) && r.options.OtherRollout != nil && r.options.OtherRollout() {
		settings.AdmitNodeCritical, r.last.awaitsRollout = false, true
	}
	// Nor can they answer a shared entry. That may fail closed, so it also waits for the Service proxies.
	if settings.Share && !hasSharedEntry(configs) && !r.reach.Load().Alone {
		settings.Share, r.last.awaitsSharing = false, true
	}
	var plans []plan
	for _, config := range configs {
		plans = append(plans, newPlan(config, Entries(settings, config.Kind, policies), reachable))
	}
	if len(configs) == 2 && handover.ValidatingFirst(len(callsOf(configs[0].Entries)), len(callsOf(plans[0].entries))) {
		slices.Reverse(configs)
		slices.Reverse(plans)
	}
	for i, config := range configs {
		if err := r.apply(ctx, config, plans[i], policiesDigest); err != nil {
			return err
		}
	}
	if r.last.yieldedAt.IsZero() {
		r.neglectedAt = time.Time{}
	}
	return nil
}

// calledBy returns the policies that some entry calls.
func calledBy(configs []*webhookconfig.Config) (policies []string) {
	for _, config := range configs {
		policies = append(policies, callsOf(config.Entries)...)
	}
	return policies
}

// callsOf names a policy once for each entry that calls it.
func callsOf(entries []webhookconfig.Entry) (policies []string) {
	for _, entry := range entries {
		policies = append(policies, policy.CalledAt(webhookconfig.Path(entry))...)
	}
	return policies
}

// apply brings one configuration in line with its plan. Policies is their digest.
func (r *Registrar) apply(ctx context.Context, config *webhookconfig.Config, p plan, policies string) error {
	now, stamp := r.options.Clock.Now(), webhookconfig.ReadStamp(config.Annotations)
	same := sameEntries(config.Entries, p.entries)
	if !same && len(config.Entries) > 0 && r.yieldsTo(ctx, stamp, policies) {
		r.last.yieldedAt = now
		return nil
	}
	r.last.provisional = r.last.provisional || p.provisional
	goal := digest("", p.entries)
	stamped := stamp != nil && stamp.Policies == policies && slices.Equal(stamp.Terms, p.terms)
	if same && (stamped || len(p.entries) == 0) {
		r.inPlace[config.Kind] = goal
		return nil
	}
	// If this very plan was met before, someone else has undone it.
	isRepair := r.inPlace[config.Kind] == goal && (stamp == nil || stamp.Policies == policies)
	if isRepair && r.repairs.TokensAt(now) < 1 {
		return fmt.Errorf("another writer keeps changing %s; find it in managedFields, and stop it", config.Ref())
	}
	if err := r.write(ctx, config, p, same, policies); err != nil {
		return err
	}
	r.inPlace[config.Kind] = goal
	if isRepair {
		r.repairs.AllowN(now, 1)
	}
	if !same {
		r.report(logr.FromContextOrDiscard(ctx), config, p, isRepair)
	}
	return nil
}

func (r *Registrar) report(log logr.Logger, config *webhookconfig.Config, p plan, isRepair bool) {
	if !isRepair {
		log.Info("Wrote the entries", "configuration", config.Ref().String(), "entries", len(p.entries), "provisional", p.provisional)
		return
	}
	log.Info("Restored the entries", "configuration", config.Ref().String())
	// The Event is about the Service, since Graft may write Events only in its own namespace.
	service := &corev1.ObjectReference{APIVersion: "v1", Kind: "Service", Namespace: r.options.Namespace, Name: r.options.Service}
	const reason = "EntriesRepaired"
	r.options.Events.Eventf(service, config.Reference(), corev1.EventTypeWarning, reason, reason,
		"Restored the entries of %s", config.Ref())
}

// yieldsTo reports whether a stamp is that of a newer rollout, which is still at work.
func (r *Registrar) yieldsTo(ctx context.Context, stamp *webhookconfig.Stamp, policies string) bool {
	if stamp == nil || stamp.Settings == r.settings || !r.options.Rollout.IsOutrankedBy(ctx, stamp.Identity) {
		return false
	}
	if stamp.Policies == policies {
		r.neglectedAt = time.Time{}
		return true
	}
	r.neglectedAt = cmp.Or(r.neglectedAt, r.options.Clock.Now())
	return r.options.Clock.Since(r.neglectedAt) < patience
}

// write stamps a configuration and, unless they are the same, replaces its entries.
func (r *Registrar) write(ctx context.Context, config *webhookconfig.Config, p plan, same bool, policies string) error {
	text, err := json.Marshal(webhookconfig.Stamp{
		Identity: r.options.Rollout.Identity, Settings: r.settings, Policies: policies, Terms: p.terms, Exclude: r.options.Exclude,
	})
	if err != nil {
		return err
	}
	annotations := map[string]string{}
	maps.Copy(annotations, config.Annotations)
	annotations[webhookconfig.StampKey] = string(text)
	changes := []webhookconfig.Change{{Path: "/metadata/annotations", Value: annotations}}
	if !same {
		bundle, err := r.options.Bundle(ctx)
		if err != nil || len(bundle) == 0 {
			return cmp.Or(err, fmt.Errorf("%w for a CA", loop.ErrNotYet))
		}
		for i := range p.entries {
			p.entries[i].ClientConfig.CABundle = bundle
		}
		changes = append(changes, webhookconfig.Change{Path: "/webhooks", Value: p.entries})
	}
	return webhookconfig.Patch(ctx, r.options.Client, config, changes...)
}
