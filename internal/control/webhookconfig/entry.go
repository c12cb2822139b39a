package webhookconfig

import (
	"encoding/json"
	"maps"
	"net/url"
	"time"

	admissionregistrationv1 "k8s.io/api/admissionregistration/v1"
)

// An Entry is a webhook of either kind. A validating one has no reinvocationPolicy.
type Entry = admissionregistrationv1.MutatingWebhook

// FailsClosed reports whether a fault of the webhook refuses the request.
func FailsClosed(entry *Entry) bool {
	return entry.FailurePolicy == nil || *entry.FailurePolicy == admissionregistrationv1.Fail
}

// Host returns the name or address that the API server expects a certificate for.
func Host(entry Entry) string { return Address(entry).Hostname() }

// Path returns the path that the API server calls, without its key.
func Path(entry Entry) string {
	path, _ := CutKey(Address(entry).Path)
	return path
}

// Address returns the host and path of a Service reference, or the URL.
func Address(entry Entry) *url.URL {
	target := &url.URL{}
	if service := entry.ClientConfig.Service; service != nil {
		target.Host = service.Name + "." + service.Namespace + ".svc"
		if service.Path != nil {
			target.Path = *service.Path
		}
	} else if entry.ClientConfig.URL != nil {
		if parsed, err := url.Parse(*entry.ClientConfig.URL); err == nil {
			target = parsed
		}
	}
	return target
}

// StampKey is the annotation that holds a [Stamp].
const StampKey = "graft.sh/entries"

// A Stamp records who wrote a configuration's entries, and from what.
type Stamp struct {
	Identity
	// Settings and Policies are digests.
	Settings string `json:"settings"`
	Policies string `json:"policies"`
	// Generation is that of the saved policies. Releases before 0.3.0 leave it out.
	Generation int `json:"generation,omitempty"`
	// Terms are the digests of the namespace selector terms that Graft wrote.
	Terms []string `json:"terms"`
	// Exclude tells graft drift which namespaces the entries leave out.
	Exclude []string `json:"exclude"`
	// Keys are what the paths' keys are made from. Releases before 0.3.0 have none.
	Keys Keys `json:"keys,omitzero"`
}

// An Identity says which rollout a replica belongs to.
type Identity struct {
	// ReplicaSet is empty outside a Deployment.
	ReplicaSet string    `json:"replicaSet,omitempty"`
	Started    time.Time `json:"started"`
}

// ReadStamp returns the stamp among a configuration's annotations, or nil if there is none that can be read.
func ReadStamp(annotations map[string]string) *Stamp {
	var stamp *Stamp
	if json.Unmarshal([]byte(annotations[StampKey]), &stamp) != nil {
		return nil
	}
	return stamp
}

// Onto returns a copy of some annotations that holds the stamp.
func (s *Stamp) Onto(annotations map[string]string) map[string]string {
	text, _ := json.Marshal(s) // strings, numbers and the present time always marshal
	stamped := map[string]string{}
	maps.Copy(stamped, annotations)
	stamped[StampKey] = string(text)
	return stamped
}
