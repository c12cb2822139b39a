package status

import (
	"cmp"
	"context"
	"maps"
	"slices"
	"strings"
	"time"

	"graft.sh/graft/internal/control/target"
	"graft.sh/graft/internal/control/webhookconfig"
	"graft.sh/graft/internal/display"
	"graft.sh/graft/internal/engine/policy"
	"graft.sh/graft/internal/serve/deadlock"
	"graft.sh/graft/internal/serve/policystore"
)

func (in *inspection) checkPolicies(ctx context.Context, c *Check) error {
	location := policystore.Location{Client: in.Client.CoreV1(), Namespace: in.Namespace, State: in.PolicyState}
	observed, err := policystore.Observe(ctx, location)
	if err != nil {
		return err
	}
	for _, problem := range observed.Problems {
		if problem.Kind == policystore.Waiting {
			c.notef("%s", problem.Message)
		} else {
			c.failf("PolicyBroken", "%s", problem.Message)
		}
	}
	in.addReplicasProblems(c, observed)
	switch pending := observed.Pending; {
	case in.dryRun.unsaved != "":
		c.failf("Unsaved", "the policies are in force, but a restart may lose their last good versions: %s", in.dryRun.unsaved)
	case len(pending) > maxListed:
		c.failf("Pending", "%s and %d more: no replica has put the latest change in force",
			strings.Join(pending[:maxListed], ", "), len(pending)-maxListed)
	default:
		for _, name := range pending {
			c.failf("Pending", "%s: no replica has put the latest change in force", name)
		}
	}
	for _, name := range slices.Sorted(maps.Keys(observed.InForce)) {
		version := observed.InForce[name]
		found := Policy{Name: name, File: version.String(), LastGood: version.LastGood, Mode: policy.ModeOf(&version.Policy.Spec)}
		switch {
		case !in.isRegistered(&version.Policy.Spec, observed.Digest):
			c.failf("Pending", "%s: its entries are not in place yet", name)
		case version.LastGood:
			c.notef("%s: its last good version is in force, in mode %s", name, found.Mode)
		default:
			c.notef("%s: in force, from %s, in mode %s", name, version, found.Mode)
		}
		for i, exemption := range version.Policy.Exempt {
			if policy.HasEnded(&exemption, time.Now()) {
				found.EndedExemptions = append(found.EndedExemptions, Exemption{exemption.Until, exemption.Reason})
				c.notef("%s: exemption %d ended on %s, and can be deleted: %s",
					name, i+1, exemption.Until.UTC().Format(time.DateOnly), display.Line(cmp.Or(exemption.Reason, "it gives no reason")))
			}
		}
		in.Policies = append(in.Policies, found)
	}
	in.checkPaths(c, observed)
	in.noteDeadlocks(ctx, c)
	if len(c.Details) == 0 {
		c.notef("none")
	}
	in.noteExports(ctx, c, observed)
	return nil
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
func (in *inspection) noteDeadlocks(ctx context.Context, c *Check) {
	if len(in.targets) == 0 {
		return
	}
	warnings, err := deadlock.Find(ctx, in.Client, in.targets[0].Name, in.entries())
	if err != nil {
		c.notef("not checked for deadlocks with other webhooks: %v", err)
	}
	for _, warning := range warnings {
		c.notef("warning: %s", warning)
	}
}

// checkPaths reports the entries whose path names a policy that is not in force.
func (in *inspection) checkPaths(c *Check, observed *policystore.Observation) {
	for _, entry := range in.entries() {
		for _, name := range policy.CalledAt(webhookconfig.Path(entry)) {
			switch _, inForce := observed.InForce[name]; {
			case inForce || slices.Contains(observed.Pending, name):
			case in.isStamped():
				c.failf("Pending", "%s: it is deleted, but entry %s is not removed yet", name, entry.Name)
			default:
				c.failf("UnknownPolicy", "entry %s calls policy %q, which is not in force", entry.Name, name)
			}
		}
	}
}

// isStamped reports whether Graft wrote the entries, which it marks with a stamp. With --inject-only
// the user writes them, and there is none.
func (in *inspection) isStamped() bool {
	return slices.ContainsFunc(in.targets, func(t *target.Target) bool { return webhookconfig.ReadStamp(t.Annotations) != nil })
}

// isRegistered reports whether a policy's entries are complete: they are in each configuration that it
// needs, they were made from the current policy files, and those that should fail closed do. A new
// entry has failurePolicy: Ignore until the Service is ready.
func (in *inspection) isRegistered(spec *policy.Spec, digest string) bool {
	missing := map[target.Kind]bool{target.Mutating: spec.Mutates, target.Validating: spec.Validates}
	for _, config := range in.targets {
		stamp := webhookconfig.ReadStamp(config.Annotations)
		for _, entry := range config.Slots {
			mustFailClosed, isItsOwn := roleOf(spec, &entry.Entry)
			if stamp == nil || !isItsOwn {
				continue
			}
			if stamp.Policies != digest || (mustFailClosed && !webhookconfig.FailsClosed(&entry.Entry)) {
				return false
			}
			missing[config.Kind] = false
		}
	}
	return !in.isStamped() || (!missing[target.Mutating] && !missing[target.Validating])
}

// roleOf reports whether an entry is meant to fail closed, if it is for one of a policy's matches.
func roleOf(spec *policy.Spec, entry *webhookconfig.Entry) (failsClosed, isItsOwn bool) {
	if shared, ok := policy.ParseShared(webhookconfig.Path(*entry)); ok {
		return shared.FailsClosed, slices.Contains(shared.Policies, spec.Name)
	}
	for i, match := range spec.Match {
		if entry.Name == policy.EntryName(spec.Name, i) {
			return match.FailsClosed() && !spec.Warn, true
		}
	}
	return false, false
}
