// Package adopted keeps the certificates of operators that would otherwise need cert-manager.
package adopted

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"go.yaml.in/yaml/v3"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/validation"

	"graft.sh/graft/internal/control/target"
	"graft.sh/graft/internal/engine/policy"
	"graft.sh/graft/internal/yamldoc"
	"graft.sh/graft/pkg/certs"
)

const (
	// Label marks a ConfigMap in Graft's namespace that holds a Declaration. Nothing else asks for a certificate.
	Label = "graft.sh/certificate"
	// Selector selects those.
	Selector = Label + "=true"
	// Kind is that of a Declaration.
	Kind = "ServingCertificate"
)

// A Declaration asks for the certificate of one Service.
type Declaration struct {
	Namespace  string  `json:"namespace"`
	Service    string  `json:"service"`
	Secret     string  `json:"secret"`
	Targets    Targets `json:"targets"`
	ClientAuth bool    `json:"clientAuth"`
}

// Targets name what gets the caBundle.
type Targets struct {
	Mutating    []string `json:"mutating,omitempty"`
	Validating  []string `json:"validating,omitempty"`
	CRDs        []string `json:"crds,omitempty"`
	APIServices []string `json:"apiServices,omitempty"`
}

// Kinds returns those of all targets.
func Kinds() []target.Kind {
	return []target.Kind{target.Mutating, target.Validating, target.CRD, target.APIService}
}

// Of returns the list for a kind.
func (t *Targets) Of(kind target.Kind) *[]string {
	return []*[]string{&t.Mutating, &t.Validating, &t.CRDs, &t.APIServices}[slices.Index(Kinds(), kind)]
}

// Refs returns them all.
func (t *Targets) Refs() (refs []target.Ref) {
	for _, kind := range Kinds() {
		for _, name := range *t.Of(kind) {
			refs = append(refs, target.Ref{Kind: kind, Name: name})
		}
	}
	return refs
}

func (d *Declaration) String() string { return d.Namespace + "/" + d.Service }

// State names the Secret with the CA's key, and the ConfigMap with its ledger. Both are in Graft's namespace.
func (d *Declaration) State() string { return "graft-state-" + d.Namespace + "." + d.Service }

// options returns those of the declaration's Keeper, which has the lifetimes of Graft's own.
func (d *Declaration) options(own certs.Options) certs.Options {
	return certs.Options{
		Namespace: own.Namespace, Service: d.Service, Secret: d.State(), State: d.State(), ClientAuth: d.ClientAuth,
		MutatingConfigurations: d.Targets.Mutating, ValidatingConfigurations: d.Targets.Validating,
		CRDs: d.Targets.CRDs, APIServices: d.Targets.APIServices,
		CALifetime: own.CALifetime, CertLifetime: own.CertLifetime, Settle: own.Settle,
		Grace: own.Grace, Events: own.Events, Clock: own.Clock,
	}
}

// Read returns the declaration of a ConfigMap. An error gives the key, the line and the cause.
func Read(configMap *corev1.ConfigMap) (*Declaration, error) {
	files := map[string][]byte{}
	maps.Copy(files, configMap.BinaryData)
	for key, text := range configMap.Data {
		files[key] = []byte(text)
	}
	if len(files) != 1 {
		return nil, fmt.Errorf("ConfigMap %q must have one key, with one %s", configMap.Name, Kind)
	}
	key := slices.Collect(maps.Keys(files))[0]
	d, err := parse(files[key])
	if err != nil {
		return nil, yamldoc.InFile(configMap.Name+"/"+key, err)
	}
	return d, nil
}

const maxTargets = 100

func parse(text []byte) (*Declaration, error) {
	documents, err := yamldoc.Parse(text, yamldoc.Limits{Bytes: 64 << 10, Values: 1000})
	if err != nil || len(documents) != 1 {
		return nil, cmp.Or(err, errors.New("expected one "+Kind))
	}
	d := &Declaration{}
	var ignored string
	names := func(into *[]string) yamldoc.Reader {
		return yamldoc.MayBeEmpty(yamldoc.AtMost(maxTargets, yamldoc.List(func(node *yaml.Node) error {
			*into = append(*into, "")
			return readName(&(*into)[len(*into)-1], validation.IsDNS1123Subdomain)(node)
		})))
	}
	targets := yamldoc.Fields{
		"mutating": names(&d.Targets.Mutating), "validating": names(&d.Targets.Validating),
		"crds": names(&d.Targets.CRDs), "apiServices": names(&d.Targets.APIServices),
	}
	return d, yamldoc.Fields{
		"apiVersion": yamldoc.OneOf(&ignored, policy.APIVersion),
		"kind":       yamldoc.OneOf(&ignored, Kind),
		"namespace":  readName(&d.Namespace, validation.IsDNS1123Label),
		"service":    readName(&d.Service, validation.IsDNS1123Label),
		"secret":     readName(&d.Secret, validation.IsDNS1123Subdomain),
		"targets":    func(node *yaml.Node) error { return targets.Read(node) },
		"clientAuth": yamldoc.Bool(&d.ClientAuth),
	}.Read(documents[0], "apiVersion", "kind", "namespace", "service", "secret")
}

func readName(into *string, check func(string) []string) yamldoc.Reader {
	return yamldoc.Scalar(func(name string) error {
		if *into = name; len(check(name)) > 0 {
			return fmt.Errorf("no object can have the name %s", yamldoc.Quote(name))
		}
		return nil
	})
}

// An Item is a ConfigMap's declaration, or the reason why it has none that counts.
type Item struct {
	ConfigMap *corev1.ConfigMap
	*Declaration
	Err error
}

// Resolve reads some ConfigMaps. Of those that name one Service or Secret, the oldest counts. Own is Graft's own Service and Secret.
func Resolve(configMaps []*corev1.ConfigMap, own Declaration) (items []Item) {
	slices.SortFunc(configMaps, func(a, b *corev1.ConfigMap) int {
		return cmp.Or(a.CreationTimestamp.Compare(b.CreationTimestamp.Time), strings.Compare(a.Name, b.Name))
	})
	claims := func(d *Declaration) []string {
		return []string{"Service " + d.String(), "Secret " + d.Namespace + "/" + d.Secret}
	}
	holders := map[string]string{claims(&own)[0]: "Graft itself", claims(&own)[1]: "Graft itself"}
	for _, configMap := range configMaps {
		item := Item{ConfigMap: configMap}
		if item.Declaration, item.Err = Read(configMap); item.Err == nil {
			for _, claim := range claims(item.Declaration) {
				if holders[claim] != "" {
					item.Err = fmt.Errorf("ConfigMap %q names %s, which %s has", configMap.Name, claim, holders[claim])
				}
			}
		}
		if item.Err == nil {
			for _, claim := range claims(item.Declaration) {
				holders[claim] = fmt.Sprintf("ConfigMap %q", configMap.Name)
			}
		}
		items = append(items, item)
	}
	return items
}
