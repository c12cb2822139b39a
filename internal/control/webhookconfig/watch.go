package webhookconfig

import (
	"github.com/prometheus/client_golang/prometheus"
	admissionregistrationv1 "k8s.io/api/admissionregistration/v1"
	"k8s.io/client-go/kubernetes"

	"graft.sh/graft/internal/control/watch"
)

// Watch returns watches that call changed whenever one of the two configurations of a name changes, and metrics of how many
// entries they have.
func Watch(client kubernetes.Interface, name string, changed func()) (watch.Group, []prometheus.Collector) {
	api := client.AdmissionregistrationV1()
	options := func(kind Kind) watch.Options {
		return watch.Options{What: Ref{kind, name}.String(), Name: name, Changed: changed}
	}
	mutating := watch.New(api.MutatingWebhookConfigurations(), options(Mutating),
		func(c *admissionregistrationv1.MutatingWebhookConfiguration) int { return len(c.Webhooks) })
	validating := watch.New(api.ValidatingWebhookConfigurations(), options(Validating),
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
