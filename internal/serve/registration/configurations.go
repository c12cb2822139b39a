package registration

import (
	"context"

	"k8s.io/client-go/kubernetes"

	"graft.sh/graft/internal/control/webhookconfig"
)

// Stored returns the Configurations that have some name in a cluster.
func Stored(client kubernetes.Interface, name string) Configurations { return stored{client, name} }

type stored struct {
	client kubernetes.Interface
	name   string
}

func (s stored) Read(ctx context.Context) ([]*webhookconfig.Config, error) {
	return webhookconfig.Read(ctx, s.client, webhookconfig.Pair(s.name))
}

func (s stored) Write(ctx context.Context, config *webhookconfig.Config, stamp *webhookconfig.Stamp, entries []webhookconfig.Entry) error {
	changes := []webhookconfig.Change{{Path: "/metadata/annotations", Value: stamp.Onto(config.Annotations)}}
	if entries != nil {
		changes = append(changes, webhookconfig.Change{Path: "/webhooks", Value: entries})
	}
	return webhookconfig.Patch(ctx, s.client, config, changes...)
}
