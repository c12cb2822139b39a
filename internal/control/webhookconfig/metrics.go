package webhookconfig

import (
	"github.com/prometheus/client_golang/prometheus"
	admissionregistrationv1 "k8s.io/api/admissionregistration/v1"
	"k8s.io/client-go/kubernetes"

	"graft.sh/graft/internal/control/watch"
)

// CountEntries exports how many entries the two configurations of a name have.
// The watches must be run.
func CountEntries(client kubernetes.Interface, name string) (watch.Group, []prometheus.Collector) {
	api := client.AdmissionregistrationV1()
	mutating := watch.New(api.MutatingWebhookConfigurations(), watch.Options{What: Ref{Mutating, name}.String(), Name: name},
		func(c *admissionregistrationv1.MutatingWebhookConfiguration) int { return len(c.Webhooks) })
	validating := watch.New(api.ValidatingWebhookConfigurations(), watch.Options{What: Ref{Validating, name}.String(), Name: name},
		func(c *admissionregistrationv1.ValidatingWebhookConfiguration) int { return len(c.Webhooks) })
	gauge := func(configuration string, mirror *watch.Mirror[int]) prometheus.Collector {
		return prometheus.NewGaugeFunc(prometheus.GaugeOpts{
			Name: "graft_webhook_entries", Help: "Entries in the webhook configuration, or -1 if it does not exist.",
			ConstLabels: prometheus.Labels{"configuration": configuration},
		}, func() float64 {
			if count, exists := mirror.Get("", name); exists {
				return float64(count)
			}
			return -1
		})
	}
	return watch.Group{mutating, validating}, []prometheus.Collector{gauge("mutating", mutating), gauge("validating", validating)}
}
