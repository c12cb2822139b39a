package status

import (
	"cmp"
	"context"
	"maps"
	"slices"
	"strings"
	"time"

	"k8s.io/apimachinery/pkg/util/sets"

	"graft.sh/graft/internal/admit"
	"graft.sh/graft/internal/control/target"
	"graft.sh/graft/internal/control/webhookconfig"
	"graft.sh/graft/internal/display"
	"graft.sh/graft/internal/engine/policy"
	"graft.sh/graft/internal/serve/deadlock"
	"graft.sh/graft/internal/serve/policystore"
	"graft.sh/graft/internal/serve/registration"
)

func (in *inspection) checkPolicies(ctx context.Context, c *Check, observed *policystore.Observation) {
	for _, problem := range observed.Problems {
		if problem.Kind == policystore.Waiting {
			c.notef("%s", problem.Message)
		} else {
			c.failf("PolicyBroken", "%s", problem.Message)
		}
	}
	in.addReplicasProblems(c, observed)
	pending := sets.New(observed.Pending...).Delete(observed.Departing...).UnsortedList()
	if in.dryRun.unsaved != "" {
		c.failf("Unsaved", "the policies are in force, but a restart may lose their last good versions: %s", in.dryRun.unsaved)
	} else if len(pending) > 0 {
		c.failf("Pending", "%s: no replica has put the latest change in force", display.Some(pending, maxListed))
	}
	if observed.Departing != nil {
		c.failf("Pending", "%s: deleted, and in force for some seconds more", display.Some(observed.Departing, maxListed))
	}
	isRegistered := in.isRegistered(observed)
	if !isRegistered {
		c.failf("Pending", "the entries are not in place yet")
	}
	for _, name := range slices.Sorted(maps.Keys(observed.InForce)) {
		version := observed.InForce[name]
		found := Policy{Name: name, File: version.String(), LastGood: version.LastGood, Mode: version.Policy.Mode()}
		switch {
		case !isRegistered:
			c.notef("%s: waits for the entries", name)
		case version.LastGood:
			c.notef("%s: its last good version is in force, in mode %s", name, found.Mode)
		default:
			c.notef("%s: in force, from %s, in mode %s", name, version, found.Mode)
		}
		for i, exemption := range version.Policy.Exempt {
			if exemption.HasEnded(time.Now()) {
				found.EndedExemptions = append(found.EndedExemptions, Exemption{exemption.Until, exemption.Reason})
				c.notef("%s: exemption %d ended on %s, and can be deleted: %s",
					name, i+1, exemption.Until.UTC().Format(time.DateOnly), display.Line(cmp.Or(exemption.Reason, "it gives no reason")))
			}
		}
		in.Policies = append(in.Policies, found)
	}
	in.checkPaths(c, observed)
	in.noteDeadlocks(ctx, c, observed)
	if len(c.Details) == 0 {
		c.notef("none")
	}
	in.noteExports(ctx, c, observed)
	in.noteLeftCopies(ctx, c, observed.Policies())
}

const maxListed = 10

// addReplicasProblems adds what a replica said in the dry run, unless that was observed too.
func (in *inspection) addReplicasProblems(c *Check, observed *policystore.Observation) {
	for _, problem := range in.dryRun.problems {
		start := strings.TrimSuffix(problem, "...") // a long warning is cut short
		if !slices.ContainsFunc(observed.Problems, func(p policystore.Problem) bool { return strings.HasPrefix(p.Message, start) }) {
			c.failf("PolicyBroken", "%s", problem)
		}
	}
	if in.dryRun.pending != "" {
		c.failf("Pending", "%s", in.dryRun.pending)
	}
	for _, note := range in.dryRun.notes {
		c.notef("%s", note)
	}
}

// noteDeadlocks does not fail the check, since everything works for as long as either webhook is up.
func (in *inspection) noteDeadlocks(ctx context.Context, c *Check, observed *policystore.Observation) {
	entries := in.entries()
	if len(entries) == 0 {
		return
	}
	if stamp := in.stamp(); stamp != nil {
		service := entries[0].ClientConfig.Service
		if service == nil {
			return // Graft runs outside the cluster, where no webhook can gate it
		}
		settings := registration.Settings{Namespace: service.Namespace, Service: service.Name, Exclude: stamp.Exclude}
		entries = registration.Gates(settings, policystore.Specs(observed.Policies()))
	}
	warnings, err := deadlock.Find(ctx, in.Client, in.targets[0].Name, entries)
	if err != nil {
		c.notef("not checked for deadlocks with other webhooks: %v", err)
	}
	for _, warning := range warnings {
		c.notef("warning: %s", warning)
	}
}

// checkPaths reports the user's own entries whose path names a policy that is not in force.
func (in *inspection) checkPaths(c *Check, observed *policystore.Observation) {
	for _, entry := range in.entries() {
		name := policy.NamedBy(webhookconfig.Path(entry))
		if _, inForce := observed.InForce[name]; name != "" && !inForce && !slices.Contains(observed.Pending, name) && in.stamp() == nil {
			c.failf("UnknownPolicy", "entry %s calls policy %q, which is not in force", entry.Name, name)
		}
	}
}

// stamp returns the one that marks the entries as Graft's. With --inject-only the user writes them, and there is none.
func (in *inspection) stamp() (stamp *webhookconfig.Stamp) {
	for _, t := range in.targets {
		stamp = cmp.Or(webhookconfig.ReadStamp(t.Annotations), stamp)
	}
	return stamp
}

// isRegistered reports whether the entries are complete: they were made from the present policies, are in each
// configuration that those need, and fail closed where they should. A new entry does not until the Service is ready.
func (in *inspection) isRegistered(observed *policystore.Observation) bool {
	if in.stamp() == nil {
		return true
	}
	for _, config := range in.targets {
		if len(config.Slots) == 0 {
			// The mutating one is written first. It may be empty since no policy needs it, or since it was wiped.
			if config.Kind == target.Validating || slices.ContainsFunc(admit.NewSet(observed.Policies()...).Claims(), isMutating) {
				return false
			}
			continue
		}
		stamp := webhookconfig.ReadStamp(config.Annotations)
		if stamp == nil || stamp.Policies != observed.Digest || (stamp.Generation != observed.Generation && in.dryRun.unsaved == "") {
			return false
		}
		for _, slot := range config.Slots {
			route, _ := policy.ParseRoute(webhookconfig.Path(slot.Entry))
			if route.Silence == policy.Refuses && !webhookconfig.FailsClosed(&slot.Entry) {
				return false
			}
		}
	}
	return true
}

func isMutating(claim *admit.Claim) bool { return claim.Phase == admit.Mutating }
