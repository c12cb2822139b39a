package registration

import (
	"crypto/sha256"
	"encoding/hex"
	"encoding/json"
	"slices"
	"strings"

	admissionregistrationv1 "k8s.io/api/admissionregistration/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"graft.sh/graft/internal/control/webhookconfig"
	"graft.sh/graft/internal/engine/policy"
)

// A plan is what one configuration should hold.
type plan struct {
	entries []webhookconfig.Entry
	// terms are digests of the namespace selector terms that are Graft's own.
	terms []string
	// provisional is set if the entries will change once Graft can be reached.
	provisional bool
}

// newPlan adapts the wanted entries to those that are there.
func newPlan(config *webhookconfig.Config, wanted []webhookconfig.Entry, reachable bool) plan {
	p, last := plan{entries: wanted}, webhookconfig.ReadStamp(config.Annotations)
	for i := range p.entries {
		entry := &p.entries[i]
		for _, term := range entry.NamespaceSelector.MatchExpressions {
			p.terms = append(p.terms, digest(entry.Name, term))
		}
		old := predecessor(entry, config.Entries)
		if old != nil && last != nil {
			keepForeignTerms(entry, old, last.Terms)
		}
		if !reachable && holdBack(entry, old) {
			p.provisional = true
		}
	}
	return p
}

// predecessor returns the stored entry that a wanted one takes over from, or nil. That has its name or, as
// policies are regrouped, sends the same requests to one of its policies. One that fails closed counts first.
func predecessor(entry *webhookconfig.Entry, stored []webhookconfig.Entry) (found *webhookconfig.Entry) {
	called := policy.CalledAt(webhookconfig.Path(*entry))
	for i := range stored {
		old := &stored[i]
		isRegrouped := slices.ContainsFunc(policy.CalledAt(webhookconfig.Path(*old)), func(name string) bool {
			return slices.Contains(called, name)
		}) && (isShared(*old) || isShared(*entry)) && equality.Semantic.DeepEqual(old.Rules, entry.Rules)
		isBetter := found == nil || (webhookconfig.FailsClosed(old) && !webhookconfig.FailsClosed(found))
		if (old.Name == entry.Name || isRegrouped) && isBetter {
			found = old
		}
	}
	return found
}

// holdBack keeps an entry from depending on a Service that may not work yet, and
// reports whether it had to. It never weakens an entry that is in force.
func holdBack(entry, old *webhookconfig.Entry) (held bool) {
	if webhookconfig.FailsClosed(entry) && (old == nil || !webhookconfig.FailsClosed(old)) {
		// As kube-proxy takes on a first endpoint, it can leave a connection hanging.
		// The short timeout bounds what that costs.
		entry.FailurePolicy, entry.TimeoutSeconds = new(admissionregistrationv1.Ignore), new(int32(1))
		held = true
	}
	if old != nil {
		address := withPath(old, webhookconfig.Path(*entry))
		held = held || !equality.Semantic.DeepEqual(entry.ClientConfig, address)
		entry.ClientConfig = address
	}
	return held
}

// withPath returns an entry's address, with another path and no caBundle.
func withPath(entry *webhookconfig.Entry, path string) admissionregistrationv1.WebhookClientConfig {
	address := *entry.ClientConfig.DeepCopy()
	address.CABundle = nil
	if address.Service != nil {
		address.Service.Path = &path
	} else if address.URL != nil {
		*address.URL = strings.TrimSuffix(*address.URL, webhookconfig.Path(*entry)) + path
	}
	return address
}

// moves reports whether some entry points elsewhere than the settings say.
func (s Settings) moves(configs []*webhookconfig.Config) bool {
	for _, config := range configs {
		for _, entry := range config.Entries {
			entry.ClientConfig.CABundle = nil
			if !equality.Semantic.DeepEqual(entry.ClientConfig, s.address(webhookconfig.Path(entry))) {
				return true
			}
		}
	}
	return false
}

// keepForeignTerms keeps what a platform added to the selector, as AKS does.
func keepForeignTerms(entry, old *webhookconfig.Entry, ours []string) {
	if old.NamespaceSelector == nil {
		return
	}
	terms := &entry.NamespaceSelector.MatchExpressions
	for _, term := range old.NamespaceSelector.MatchExpressions {
		same := func(other metav1.LabelSelectorRequirement) bool { return equality.Semantic.DeepEqual(term, other) }
		if !slices.Contains(ours, digest(old.Name, term)) && !slices.ContainsFunc(*terms, same) {
			*terms = append(*terms, term)
		}
	}
}

// sameEntries compares all but the caBundle, which is the certificate keeper's
// to mend, and the order of selector terms.
func sameEntries(a, b []webhookconfig.Entry) bool {
	plain := func(e webhookconfig.Entry) *webhookconfig.Entry {
		entry := e.DeepCopy()
		entry.ClientConfig.CABundle = nil
		if entry.NamespaceSelector != nil {
			slices.SortFunc(entry.NamespaceSelector.MatchExpressions, func(a, b metav1.LabelSelectorRequirement) int {
				return strings.Compare(a.String(), b.String())
			})
		}
		return entry
	}
	return slices.EqualFunc(a, b, func(a, b webhookconfig.Entry) bool { return equality.Semantic.DeepEqual(plain(a), plain(b)) })
}

func digest[T any](name string, value T) string {
	text, _ := json.Marshal(value) // API types always marshal
	sum := sha256.Sum256(append([]byte(name), text...))
	return hex.EncodeToString(sum[:5])
}
