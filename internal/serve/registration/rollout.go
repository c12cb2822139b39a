package registration

import (
	"context"
	"strconv"
	"strings"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	appsv1client "k8s.io/client-go/kubernetes/typed/apps/v1"

	"graft.sh/graft/internal/control/webhookconfig"
)

// A Rollout tells whether another replica belongs to a newer rollout than this one.
type Rollout struct {
	webhookconfig.Identity
	replicaSets appsv1client.ReplicaSetInterface
}

// NewRollout describes a process that starts now. The Pod's name is empty outside a cluster.
func NewRollout(replicaSets appsv1client.ReplicaSetInterface, pod string) *Rollout {
	return &Rollout{webhookconfig.Identity{ReplicaSet: replicaSetOf(pod), Started: time.Now().UTC()}, replicaSets}
}

// A ReplicaSet names its Pods after itself, with a dash and a random suffix.
func replicaSetOf(pod string) string { return pod[:max(strings.LastIndexByte(pod, '-'), 0)] }

// IsOutrankedBy reports whether other's rollout is newer and still wanted.
//
// Within a Deployment that goes by revision, read afresh: an old Pod can restart
// after the new ones, and a rollback makes an old ReplicaSet the newest.
// Elsewhere the later start wins.
func (r *Rollout) IsOutrankedBy(ctx context.Context, other webhookconfig.Identity) bool {
	if r.ReplicaSet != "" && other.ReplicaSet != "" && r.ReplicaSet != other.ReplicaSet {
		if mine, _, err := r.revision(ctx, r.ReplicaSet); err == nil {
			theirs, wanted, err := r.revision(ctx, other.ReplicaSet)
			if err == nil || apierrors.IsNotFound(err) {
				return wanted && theirs > mine
			}
		}
	}
	return other.Started.After(r.Started)
}

func (r *Rollout) revision(ctx context.Context, name string) (revision int, wanted bool, err error) {
	set, err := r.replicaSets.Get(ctx, name, metav1.GetOptions{})
	if err != nil {
		return 0, false, err
	}
	revision, err = strconv.Atoi(set.Annotations["deployment.kubernetes.io/revision"])
	return revision, set.Spec.Replicas == nil || *set.Spec.Replicas > 0, err
}
