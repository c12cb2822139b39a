package doctor

import (
	"cmp"
	"encoding/base64"
	"errors"
	"fmt"
	"slices"

	admissionregistrationv1 "k8s.io/api/admissionregistration/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/json"
	"k8s.io/utils/ptr"

	"graft.sh/graft/internal/control/webhookconfig"
	"graft.sh/graft/internal/jsontree"
	"graft.sh/graft/internal/kube/celtree"
)

// A webhook is one entry, with the API server's defaults filled in. Whatever else the doctor
// examines takes this form too, and config then has its kind.
type webhook struct {
	webhookconfig.Entry
	config webhookconfig.Ref
	index  int
	// conditions are the compiled matchConditions. One that only the API server can evaluate is nil.
	conditions []*celtree.MatchCondition
	// unverified says why its caBundle cannot be judged, or need not be.
	unverified bundleState
}

type bundleState int

const (
	// placeholder is a caBundle in a manifest that something is to fill in, such as ${CA_BUNDLE}.
	placeholder bundleState = iota + 1
	// skipsVerification is an APIService's insecureSkipTLSVerify.
	skipsVerification
)

// takePlaceholder removes the caBundle of some client settings if it is not base64.
func takePlaceholder(settings *jsontree.Node) bundleState {
	bundle := settings.Get("caBundle")
	if _, err := base64.StdEncoding.DecodeString(bundle.Str()); err == nil {
		return 0
	}
	bundle.Remove()
	return placeholder
}

// addConfig adds a configuration's entries. The beta API had other defaults.
func (s *Snapshot) addConfig(kind webhookconfig.Kind, object []byte, beta bool) error {
	tree, err := jsontree.Parse(string(object))
	if err != nil {
		return err
	}
	bundles := map[int]bundleState{}
	for i, entry := range tree.Get("webhooks").Items() {
		bundles[i] = takePlaceholder(entry.Get("clientConfig"))
	}
	config := &webhookconfig.Config{Kind: kind}
	if err := json.Unmarshal(tree.AppendJSON(nil), config); err != nil {
		return err
	}
	config.Kind = kind
	if len(config.Entries) == 0 {
		s.empty = append(s.empty, config.Ref())
	}
	failure, match, timeout := admissionregistrationv1.Fail, admissionregistrationv1.Equivalent, int32(10)
	if beta {
		failure, match, timeout = admissionregistrationv1.Ignore, admissionregistrationv1.Exact, 30
	}
	for i, entry := range config.Entries {
		orDefault(&entry.FailurePolicy, failure)
		orDefault(&entry.MatchPolicy, match)
		orDefault(&entry.TimeoutSeconds, timeout)
		w := newWebhook(config.Ref(), entry)
		w.index, w.unverified = i, bundles[i]
		if err := w.validate(); err != nil && !s.live {
			return fmt.Errorf("webhook %q: %w", w.Name, err)
		}
		s.webhooks = append(s.webhooks, w)
	}
	return nil
}

func newWebhook(config webhookconfig.Ref, entry webhookconfig.Entry) *webhook {
	w := &webhook{Entry: entry, config: config}
	orDefault(&w.FailurePolicy, admissionregistrationv1.Fail)
	orDefault(&w.MatchPolicy, admissionregistrationv1.Equivalent)
	orDefault(&w.SideEffects, admissionregistrationv1.SideEffectClassUnknown)
	orDefault(&w.NamespaceSelector, metav1.LabelSelector{})
	orDefault(&w.ObjectSelector, metav1.LabelSelector{})
	if service := w.ClientConfig.Service; service != nil {
		orDefault(&service.Port, 443)
	}
	for _, condition := range w.MatchConditions {
		// A condition that does not compile here, such as one of a newer release, stays nil.
		compiled, _ := celtree.CompileMatchCondition(condition.Expression)
		w.conditions = append(w.conditions, compiled)
	}
	return w
}

// validate finds mistakes in a manifest that the API server would refuse. Without it, such a webhook
// would seem to match nothing, and so pass every rule.
func (w *webhook) validate() error {
	errs := []error{
		oneOf("failurePolicy", *w.FailurePolicy, admissionregistrationv1.Fail, admissionregistrationv1.Ignore),
		oneOf("matchPolicy", *w.MatchPolicy, admissionregistrationv1.Equivalent, admissionregistrationv1.Exact),
		validSelector("namespaceSelector", w.NamespaceSelector),
		validSelector("objectSelector", w.ObjectSelector),
	}
	for _, rule := range w.Rules {
		errs = append(errs, oneOf("scope", ptr.Deref(rule.Scope, "*"), "Cluster", "Namespaced", "*"))
		for _, operation := range rule.Operations {
			errs = append(errs, oneOf("an operation", operation, "CREATE", "UPDATE", "DELETE", "CONNECT", "*"))
		}
	}
	// An entry with no rules may be a kustomize patch.
	if len(w.Rules) > 0 && (w.ClientConfig.URL == nil) == (w.ClientConfig.Service == nil) {
		errs = append(errs, errors.New("clientConfig needs either url or service"))
	}
	return cmp.Or(errs...)
}

func oneOf[T ~string](field string, value T, allowed ...T) error {
	if slices.Contains(allowed, value) {
		return nil
	}
	return fmt.Errorf("%s must be one of %s, not %q", field, allowed, value)
}

func validSelector(field string, selector *metav1.LabelSelector) error {
	if _, err := metav1.LabelSelectorAsSelector(selector); err != nil {
		return fmt.Errorf("%s: %w", field, err)
	}
	return nil
}

func orDefault[T any](field **T, value T) {
	if *field == nil {
		*field = &value
	}
}

func (w *webhook) failsClosed() bool { return webhookconfig.FailsClosed(&w.Entry) }

// ifFailsClosed returns a severity for a webhook that fails closed, and one less otherwise.
func (w *webhook) ifFailsClosed(severity Severity) Severity {
	if w.failsClosed() {
		return severity
	}
	return severity - 1
}

// consequence says what happens to a request while the webhook is down.
func (w *webhook) consequence() string {
	if w.failsClosed() {
		return "are refused"
	}
	return "can wait for its timeout"
}

func isCatchAll(rule admissionregistrationv1.RuleWithOperations) bool {
	return slices.Contains(rule.APIGroups, "*") && (slices.Contains(rule.Resources, "*") || slices.Contains(rule.Resources, "*/*"))
}

func (w *webhook) onlyCatchAll() *webhook {
	wide := *w
	wide.Rules = slices.DeleteFunc(slices.Clone(w.Rules), func(rule admissionregistrationv1.RuleWithOperations) bool {
		return !isCatchAll(rule)
	})
	return &wide
}

func (w *webhook) withoutCatchAll() *webhook {
	narrowed := *w
	narrowed.Rules = nil
	for _, rule := range w.Rules {
		// A rule may name subresources beside its wildcard.
		if isCatchAll(rule) {
			rule.Resources = slices.DeleteFunc(slices.Clone(rule.Resources), func(name string) bool { return name == "*" || name == "*/*" })
		}
		narrowed.Rules = append(narrowed.Rules, rule)
	}
	return &narrowed
}
