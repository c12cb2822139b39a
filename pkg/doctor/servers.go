package doctor

import (
	"cmp"
	"fmt"
	"strings"

	admissionregistrationv1 "k8s.io/api/admissionregistration/v1"
	"k8s.io/apimachinery/pkg/util/json"

	"graft.sh/graft/internal/control/webhookconfig"
	"graft.sh/graft/internal/jsontree"
)

// The API server also dials conversion webhooks and APIServices. They always fail closed, and the
// rules about a webhook's address, CA and backend hold for them too.

const (
	conversionID = "conversion-webhook"
	apiServiceID = "api-service"
)

func (s *Snapshot) addConversion(object []byte) error {
	crd, err := jsontree.Parse(string(object))
	if err != nil || crd.At("spec", "conversion", "strategy").Str() == "None" {
		return err
	}
	conversion := crd.At("spec", "conversion")
	return s.addServer(crds, crd, cmp.Or(conversion.At("webhook", "clientConfig"), conversion.Get("webhookClientConfig")))
}

func (s *Snapshot) addAPIService(object []byte) error {
	service, err := jsontree.Parse(string(object))
	if err != nil || !service.At("spec", "service").Exists() { // then the API server serves it itself
		return err
	}
	return s.addServer(apiServices, service, service.Get("spec"))
}

func (s *Snapshot) addServer(kind string, object, settings *jsontree.Node) error {
	if !settings.Exists() {
		return nil // it has no webhook, or is a kustomize patch
	}
	unverified := takePlaceholder(settings)
	if settings.Get("insecureSkipTLSVerify").True() {
		unverified = skipsVerification
	}
	var address admissionregistrationv1.WebhookClientConfig
	if err := json.Unmarshal(settings.AppendJSON(nil), &address); err != nil {
		return err
	}
	name := strings.Clone(object.At("metadata", "name").Str()) // or it would keep the whole CRD in memory
	w := newWebhook(webhookconfig.Ref{Kind: webhookconfig.Kind(kind), Name: name}, webhookconfig.Entry{Name: name, ClientConfig: address})
	w.unverified = unverified
	s.servers = append(s.servers, w)
	return nil
}

// judgeServer applies the rules that are about a backend, and reports them under the server's own id.
func (e *exam) judgeServer(w *webhook) (verdicts []*verdict) {
	id, field := conversionID, "spec.conversion.webhook.clientConfig."
	stake := "Reads and writes of the resource need it, as does deleting a namespace."
	if w.config.Kind == apiServices {
		id, field, stake = apiServiceID, "spec.", "While it is down, discovery is incomplete and no namespace can be deleted."
	}
	for _, r := range rules {
		if r.about != aboutBackend || e.ignores(id, w) || e.ignores(r.id, w) {
			continue
		}
		v := r.check(e, w)
		if v == nil {
			continue
		}
		v.id, v.cause, v.shared = id, r.id, true
		v.evidence += " " + stake
		v.fix = strings.ReplaceAll(v.fix, "clientConfig.", field)
		// These two would offer to delete the object, and deleting a CRD deletes all of its objects.
		if b := e.backendOf(w); r.id == "no-endpoints" || (r.id == "service-missing" && b.service == nil) {
			v.fixed(fmt.Sprintf("Get the server behind Service %s running, or point %sservice to one that is.", b, field))
		}
		verdicts = append(verdicts, v)
	}
	return verdicts
}
