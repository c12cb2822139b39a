package target

import (
	"encoding/json"
	"fmt"

	admissionregistrationv1 "k8s.io/api/admissionregistration/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"graft.sh/graft/internal/control/webhookconfig"
)

// Kind is the Kubernetes kind of a target.
type Kind string

// The kinds.
const (
	Mutating        = Kind(webhookconfig.Mutating)
	Validating      = Kind(webhookconfig.Validating)
	CRD        Kind = "CustomResourceDefinition"
	APIService Kind = "APIService"
)

// Resource returns the resource that holds a kind.
func (k Kind) Resource() schema.GroupVersionResource {
	switch k {
	case CRD:
		return schema.GroupVersionResource{Group: "apiextensions.k8s.io", Version: "v1", Resource: "customresourcedefinitions"}
	case APIService:
		return schema.GroupVersionResource{Group: "apiregistration.k8s.io", Version: "v1", Resource: "apiservices"}
	default:
		return admissionregistrationv1.SchemeGroupVersion.WithResource(webhookconfig.Kind(k).Resource())
	}
}

// slots finds the bundles in an object's JSON. Everything else is the same for all kinds.
func (k Kind) slots(object []byte) ([]Slot, error) {
	switch k {
	case CRD:
		return conversionSlots(object)
	case APIService:
		return aggregationSlots(object)
	default:
		return admissionSlots(object)
	}
}

// A webhook configuration has a bundle in each entry.
func admissionSlots(object []byte) (slots []Slot, _ error) {
	var config webhookconfig.Config
	err := json.Unmarshal(object, &config)
	for i, entry := range config.Entries {
		slots = append(slots, Slot{Entry: entry, pointer: fmt.Sprintf("/webhooks/%d/clientConfig/caBundle", i)})
	}
	return slots, err
}

// A CRD has a bundle if it converts between versions with a webhook.
func conversionSlots(object []byte) ([]Slot, error) {
	var crd struct {
		Spec struct {
			Group    string
			Names    struct{ Plural string }
			Versions []struct {
				Name            string
				Served, Storage bool
			}
			Conversion struct{ Webhook *webhookconfig.Entry }
		}
	}
	spec := &crd.Spec
	if err := json.Unmarshal(object, &crd); err != nil || spec.Conversion.Webhook == nil {
		return nil, err
	}
	slot := Slot{Entry: *spec.Conversion.Webhook, pointer: "/spec/conversion/webhook/clientConfig/caBundle"}
	for _, version := range spec.Versions {
		if version.Served && !version.Storage {
			slot.Trial = fmt.Sprintf("/apis/%s/%s/%s", spec.Group, version.Name, spec.Names.Plural)
		}
	}
	return []Slot{slot}, nil
}

// An APIService has a bundle unless the API server serves it itself.
func aggregationSlots(object []byte) ([]Slot, error) {
	var service struct {
		Spec struct {
			Group, Version string
			admissionregistrationv1.WebhookClientConfig
		}
	}
	spec := &service.Spec
	if err := json.Unmarshal(object, &service); err != nil || spec.Service == nil {
		return nil, err
	}
	return []Slot{{
		Entry:   webhookconfig.Entry{ClientConfig: spec.WebhookClientConfig},
		Trial:   fmt.Sprintf("/apis/%s/%s", spec.Group, spec.Version),
		pointer: "/spec/caBundle",
	}}, nil
}
