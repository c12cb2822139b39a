package registration

import (
	"context"
	"slices"
	"time"

	"graft.sh/graft/internal/control/webhookconfig"
)

// Replicas of 0.2.0 cannot answer the paths of this release. So the entries are left to them for as long as one may be
// called. Their stamp has no generation.

// awaitsEarlierRelease reports whether such a replica has written the entries, and may still be there.
func (r *Registrar) awaitsEarlierRelease(ctx context.Context, configs []*webhookconfig.Config) (bool, error) {
	at := slices.IndexFunc(configs, func(config *webhookconfig.Config) bool { return config.Kind == webhookconfig.Validating })
	if at < 0 || len(configs[at].Entries) == 0 {
		return false, nil
	}
	config := configs[at]
	stamp := webhookconfig.ReadStamp(config.Annotations)
	switch now := r.Clock.Now(); {
	case stamp == nil || stamp.Generation > 0:
		return false, nil
	case r.Rollout.ReplicaSet != "" && stamp.ReplicaSet != "":
		return !r.reach.Load().Alone, nil
	case stamp.Policies == "":
		return r.rollCall.silence(config.ResourceVersion, now) < patience, nil
	case now.Sub(r.rollCall.madeAt) < recheck:
		return true, nil
	default:
		stamp.Policies, r.rollCall.madeAt = "", now
		return true, r.Write(ctx, config, stamp, nil)
	}
}

// A rollCall finds such replicas outside a Deployment, where nothing lists them. It blanks the digest in their stamp,
// which any that is running puts back at once.
type rollCall struct {
	madeAt time.Time
	// blankSince is when the stamp was first seen to be blank, in resourceVersion.
	blankSince      time.Time
	resourceVersion string
}

// silence returns how long a stamp that is blank has been so.
func (c *rollCall) silence(resourceVersion string, now time.Time) time.Duration {
	if c.resourceVersion != resourceVersion {
		c.resourceVersion, c.blankSince = resourceVersion, now
	}
	return now.Sub(c.blankSince)
}
