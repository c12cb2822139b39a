// Package policy reads everything in a policy file but the rules: its name, what it matches and what
// it may read. Package engine compiles the rules.
package policy

import (
	"errors"
	"fmt"

	"go.yaml.in/yaml/v3"
	"k8s.io/apimachinery/pkg/util/validation"

	"graft.sh/graft/internal/kube/resource"
	"graft.sh/graft/internal/yamldoc"
)

// APIVersion is the version of the policy format.
const APIVersion = "graft.sh/v1"

// Labels that mark objects in Graft's namespace, each with the value "true".
const (
	// Label marks a ConfigMap whose keys are policy files.
	Label = "graft.sh/policy"
	// TokenLabel marks a Secret that a call may send as its bearer token.
	TokenLabel = "graft.sh/token" //nolint:gosec // the name of a label
	// CopyLabel marks a Secret or ConfigMap that a policy may copy to other namespaces.
	CopyLabel = "graft.sh/copy"
	// ProbeLabel marks the object that graft status sends as a dry run.
	ProbeLabel = "graft.sh/probe"
)

// A Spec is one policy.
type Spec struct {
	Name string
	// Warn is mode: Warn, which changes and refuses nothing.
	Warn   bool
	Match  []Match
	Calls  map[string]*Call
	Exempt []Exemption
	// Copies are objects in Graft's namespace, each with only its Resource and Name.
	Copies []resource.Selection

	// The engine fills these in from the rules.
	RuleNames          []string
	Mutates, Validates bool
	// ChangesBody is set if some rule may change more of an object than its metadata.
	ChangesBody bool
	// MayRefusePods is set if some rule can refuse a Pod.
	MayRefusePods bool
	Needs         Needs
	// Size is an estimate, from above, of the bytes of memory that the compiled policy takes up.
	Size int
}

// MaxListed bounds the items of a match, and of each list of resources.
const MaxListed = 500

// A Body is what is left of a document for package engine to compile. All but the rules may be nil.
type Body struct {
	Variables, When, PodTemplates *yaml.Node
	Rules                         []*yaml.Node
}

// Read reads one document.
func Read(document *yaml.Node) (Spec, Body, error) {
	var (
		spec          Spec
		body          Body
		ignored, mode string
	)
	if kind := yamldoc.Get(document, "kind"); kind != nil && kind.Value != "Policy" {
		return spec, body, yamldoc.Errorf(kind, "expected kind Policy, not %s", yamldoc.Quote(kind.Value))
	}
	required := []string{"apiVersion", "kind", "name", "match"}
	if yamldoc.Get(document, "copies") == nil {
		required = append(required, "rules")
	}
	err := yamldoc.Fields{
		"apiVersion": yamldoc.OneOf(&ignored, APIVersion),
		"kind":       yamldoc.Text(&ignored),
		"name":       ReadName(&spec.Name),
		"mode":       yamldoc.OneOf(&mode, "Enforce", "Warn"),
		"match": yamldoc.AtMost(MaxListed, yamldoc.List(func(node *yaml.Node) error {
			match, err := readMatch(node)
			spec.Match = append(spec.Match, match)
			return err
		})),
		"lookups": yamldoc.AtMost(MaxListed, yamldoc.List(spec.Needs.readLookup)),
		"exempt": yamldoc.AtMost(MaxListed, yamldoc.List(func(node *yaml.Node) error {
			exemption, err := readExemption(node, yamldoc.Get(document, "rules"))
			spec.Exempt = append(spec.Exempt, exemption)
			return err
		})),
		"copies":       yamldoc.AtMost(MaxCopies, yamldoc.List(yamldoc.Scalar(spec.readCopy))),
		"variables":    yamldoc.Keep(&body.Variables),
		"when":         yamldoc.Keep(&body.When),
		"podTemplates": yamldoc.Keep(&body.PodTemplates),
		"calls": yamldoc.Map(func(key, value *yaml.Node) error {
			call, err := readCall(key, value)
			if spec.Calls == nil {
				spec.Calls = map[string]*Call{}
			}
			spec.Calls[key.Value] = call
			return err
		}),
		"rules": yamldoc.List(func(node *yaml.Node) error {
			body.Rules = append(body.Rules, node)
			return nil
		}),
	}.Read(document, required...)
	spec.Warn = mode == "Warn"
	return spec, body, err
}

// ReadName reads the name of a policy, rule or call. Names appear in URLs,
// webhook entries and metrics, so they are DNS labels.
func ReadName(into *string) yamldoc.Reader {
	return yamldoc.Scalar(func(name string) error {
		if len(validation.IsDNS1123Label(name)) > 0 {
			return fmt.Errorf("the name %s must be at most 63 lower-case letters, digits and inner dashes", yamldoc.Quote(name))
		}
		*into = name
		return nil
	})
}

// ReadResource reads the name of a resource whose objects Graft is to read.
func ReadResource(into *resource.Name) yamldoc.Reader {
	return yamldoc.Scalar(func(spelling string) (err error) {
		*into, err = resource.Parse(spelling)
		if err == nil && into.Subresource != "" {
			err = errors.New("a subresource cannot be read")
		}
		if err != nil {
			return fmt.Errorf("resource %s: %w", yamldoc.Quote(spelling), err)
		}
		return nil
	})
}

// Resources returns everything that the policy matches, once each.
func (s *Spec) Resources() []resource.Name {
	var names []resource.Name
	seen := map[resource.Name]bool{}
	for _, match := range s.Match {
		for _, target := range match.Targets {
			if !seen[target.Resource] {
				seen[target.Resource] = true
				names = append(names, target.Resource)
			}
		}
	}
	return names
}

// Mode returns the policy's mode, as its file spells it.
func (s *Spec) Mode() string {
	if s.Warn {
		return "Warn"
	}
	return "Enforce"
}

// VersionOf returns the version in which the policy's matches name a resource, or "".
func (s *Spec) VersionOf(name resource.Name) string {
	for _, match := range s.Match {
		for _, target := range match.Targets {
			if target.Resource == name && target.Version != "" {
				return target.Version
			}
		}
	}
	return ""
}
