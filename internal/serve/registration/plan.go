package registration

import (
	"cmp"
	"crypto/sha256"
	"encoding/hex"
	"encoding/json"
	"slices"
	"strings"

	admissionregistrationv1 "k8s.io/api/admissionregistration/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/sets"

	"graft.sh/graft/internal/control/webhookconfig"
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
	p, foreign := plan{entries: make([]webhookconfig.Entry, len(wanted))}, foreignTerms(config)
	stored := map[string]*webhookconfig.Entry{}
	for i, entry := range config.Entries {
		stored[entry.Name] = &config.Entries[i]
	}
	isWeakened := false
	for i := range wanted {
		entry, old := &p.entries[i], stored[wanted[i].Name]
		wanted[i].DeepCopyInto(entry)
		delete(stored, entry.Name)
		for _, t := range entry.NamespaceSelector.MatchExpressions {
			p.terms = append(p.terms, digest("", t))
		}
		addTerms(entry, foreign(old))
		if !reachable {
			isWeakened = holdBack(entry, old) || isWeakened
			p.provisional = keepAddress(entry, old, config.Entries) || p.provisional || isWeakened
		}
	}
	// An entry that is held back may be taking over from one that fails closed. That stays meanwhile.
	for _, old := range config.Entries {
		if stored[old.Name] != nil && isWeakened && webhookconfig.FailsClosed(&old) {
			old.ClientConfig.CABundle = nil
			p.entries = slices.Insert(p.entries, 0, old)
			for _, t := range termsOf(&old) {
				if !slices.ContainsFunc(foreign(&old), isTerm(t)) {
					p.terms = append(p.terms, digest("", t))
				}
			}
		}
	}
	staying := p.entries[:len(p.entries)-len(wanted)]
	slices.SortStableFunc(staying, func(a, b webhookconfig.Entry) int { return strings.Compare(a.Name, b.Name) })
	p.terms = union(p.terms, nil)
	return p
}

// holdBack keeps an entry from depending on a Service that may not work yet, and
// reports whether it had to. It never weakens an entry that is in force.
func holdBack(entry, old *webhookconfig.Entry) (held bool) {
	if !webhookconfig.FailsClosed(entry) || (old != nil && webhookconfig.FailsClosed(old)) {
		return false
	}
	// As kube-proxy takes on a first endpoint, it can leave a connection hanging.
	// The short timeout bounds what that costs.
	entry.FailurePolicy, entry.TimeoutSeconds = new(admissionregistrationv1.Ignore), new(int32(1))
	return true
}

// keepAddress gives an entry the address that it has, or that the others have, and reports whether that is another.
func keepAddress(entry, old *webhookconfig.Entry, stored []webhookconfig.Entry) (differs bool) {
	if len(stored) == 0 {
		return false
	}
	wanted := entry.ClientConfig
	entry.ClientConfig = withPath(cmp.Or(old, &stored[0]), webhookconfig.Path(*entry))
	return !equality.Semantic.DeepEqual(entry.ClientConfig, wanted)
}

// withPath returns an entry's address, with another path and no caBundle.
func withPath(entry *webhookconfig.Entry, path string) admissionregistrationv1.WebhookClientConfig {
	address := *entry.ClientConfig.DeepCopy()
	address.CABundle = nil
	if address.Service != nil {
		address.Service.Path = &path
	} else if address.URL != nil {
		*address.URL = strings.TrimSuffix(*address.URL, webhookconfig.Address(*entry).Path) + path
	}
	return address
}

// moves reports whether some entry points elsewhere than the settings say.
func (s Settings) moves(configs []*webhookconfig.Config) bool {
	for _, config := range configs {
		for _, entry := range config.Entries {
			entry.ClientConfig.CABundle = nil
			if !equality.Semantic.DeepEqual(entry.ClientConfig, s.address(webhookconfig.Address(entry).Path)) {
				return true
			}
		}
	}
	return false
}

// foreignTerms returns a function that gives what a platform added to the selector of a stored entry, as AKS does.
// For nil it gives what was added to them all, which a new entry gets too.
func foreignTerms(config *webhookconfig.Config) func(*webhookconfig.Entry) []term {
	stamp := webhookconfig.ReadStamp(config.Annotations)
	if stamp == nil || len(config.Entries) == 0 {
		return func(*webhookconfig.Entry) []term { return nil }
	}
	ours := sets.New(stamp.Terms...)
	addedTo := func(entry *webhookconfig.Entry) []term {
		// A stamp may have a term under the name of its entry.
		return slices.DeleteFunc(termsOf(entry), func(t term) bool { return ours.HasAny(digest("", t), digest(entry.Name, t)) })
	}
	common := addedTo(&config.Entries[0])
	for i := range config.Entries {
		common = slices.DeleteFunc(common, func(t term) bool { return !slices.ContainsFunc(termsOf(&config.Entries[i]), isTerm(t)) })
	}
	return func(entry *webhookconfig.Entry) []term {
		if entry == nil {
			return common
		}
		return addedTo(entry)
	}
}

func termsOf(entry *webhookconfig.Entry) []term {
	return slices.Clone(cmp.Or(entry.NamespaceSelector, &metav1.LabelSelector{}).MatchExpressions)
}

func isTerm(t term) func(term) bool {
	return func(other term) bool { return equality.Semantic.DeepEqual(t, other) }
}

func addTerms(entry *webhookconfig.Entry, terms []term) {
	for _, t := range terms {
		if own := &entry.NamespaceSelector.MatchExpressions; !slices.ContainsFunc(*own, isTerm(t)) {
			*own = append(*own, t)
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
