// Package webhookconfig reads and patches mutating and validating webhook
// configurations through one type.
package webhookconfig

import (
	"context"
	"encoding/json"
	"fmt"
	"strings"
	"time"

	"golang.org/x/time/rate"
	admissionregistrationv1 "k8s.io/api/admissionregistration/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"
)

// Kind is the kind of a configuration.
type Kind string

// The kinds.
const (
	Mutating   Kind = "MutatingWebhookConfiguration"
	Validating Kind = "ValidatingWebhookConfiguration"
)

// Resource returns the kind's plural.
func (k Kind) Resource() string { return strings.ToLower(string(k)) + "s" }

// A Ref names a configuration.
type Ref struct {
	Kind Kind
	Name string
}

// Pair returns the two configurations that have a name.
func Pair(name string) []Ref { return []Ref{{Mutating, name}, {Validating, name}} }

func (r Ref) String() string { return fmt.Sprintf("%s %q", r.Kind, r.Name) }

// A Config is a configuration as it was read.
type Config struct {
	Kind              Kind `json:"kind"`
	metav1.ObjectMeta `json:"metadata"`
	Entries           []Entry `json:"webhooks"`
}

// Ref names the configuration.
func (c *Config) Ref() Ref { return Ref{c.Kind, c.Name} }

// Reference names the configuration for an Event.
func (c *Config) Reference() *corev1.ObjectReference {
	version := admissionregistrationv1.SchemeGroupVersion.String()
	return &corev1.ObjectReference{APIVersion: version, Kind: string(c.Kind), Name: c.Name, UID: c.UID}
}

// Read reads those of the configurations that exist.
func Read(ctx context.Context, client kubernetes.Interface, refs []Ref) ([]*Config, error) {
	var configs []*Config
	for _, ref := range refs {
		result := client.AdmissionregistrationV1().RESTClient().Get().SetHeader("Accept", runtime.ContentTypeJSON).
			Resource(ref.Kind.Resource()).Name(ref.Name).Do(ctx)
		config, err := &Config{}, result.Error()
		if apierrors.IsNotFound(err) {
			continue
		}
		if err == nil {
			body, _ := result.Raw() // its error is the one above
			err = json.Unmarshal(body, config)
		}
		if err != nil {
			return nil, fmt.Errorf("reading %s: %w", ref, err)
		}
		configs = append(configs, config)
	}
	return configs, nil
}

// A Change sets the value at a JSON Pointer.
type Change struct {
	Path  string
	Value any
}

// Patch makes changes, unless the configuration has changed since it was read.
// A patch keeps the fields that our types lack, and can never recreate a
// configuration that was deleted.
func Patch(ctx context.Context, client kubernetes.Interface, config *Config, changes ...Change) error {
	request := client.AdmissionregistrationV1().RESTClient().Patch(types.JSONPatchType).Resource(config.Kind.Resource()).Name(config.Name)
	if err := SendPatch(ctx, request, config.ResourceVersion, changes); err != nil {
		return fmt.Errorf("writing %s: %w", config.Ref(), err)
	}
	return nil
}

// SendPatch sends changes as the body of a JSON Patch request, on the condition that the
// object still has a resourceVersion. An object that is gone is no error.
func SendPatch(ctx context.Context, request *rest.Request, resourceVersion string, changes []Change) error {
	type operation struct {
		Op    string `json:"op"`
		Path  string `json:"path"`
		Value any    `json:"value"`
	}
	operations := []operation{{"replace", "/metadata/resourceVersion", resourceVersion}}
	for _, change := range changes {
		operations = append(operations, operation{"add", change.Path, change.Value})
	}
	body, err := json.Marshal(operations)
	if err != nil {
		return err
	}
	if err := request.Body(body).Do(ctx).Error(); !apierrors.IsNotFound(err) {
		return err
	}
	return nil
}

// NewRepairLimiter paces writes that only undo another writer's. Accidents are
// repaired at once; a controller that disagrees for good gets no fight.
func NewRepairLimiter() *rate.Limiter { return rate.NewLimiter(rate.Every(10*time.Second), 30) }
