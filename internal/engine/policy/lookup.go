package policy

import (
	"fmt"
	"slices"
	"strings"

	"go.yaml.in/yaml/v3"
	"k8s.io/apimachinery/pkg/api/validate/content"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/validation"

	"graft.sh/graft/internal/kube/resource"
	"graft.sh/graft/internal/yamldoc"
)

// Reads returns the lookups and the owners.
func (n *Needs) Reads() []resource.Selection {
	all := slices.Clone(n.Lookups)
	for _, name := range n.Owners {
		all = append(all, resource.Selection{Resource: name})
	}
	return all
}

func (n *Needs) readLookup(node *yaml.Node) error {
	var s resource.Selection
	read := ReadResource(&s.Resource)
	if node.Kind == yaml.MappingNode {
		read = readSelection(&s)
	}
	if err := read(node); err != nil {
		return err
	}
	if !slices.Contains(n.Lookups, s) {
		n.Lookups = append(n.Lookups, s)
	}
	return nil
}

func readSelection(into *resource.Selection) yamldoc.Reader {
	return func(node *yaml.Node) error {
		var selector metav1.LabelSelector
		err := yamldoc.Fields{
			"resource":  ReadResource(&into.Resource),
			"namespace": readChecked(&into.Namespace, "a namespace", validation.IsDNS1123Label),
			"name":      readChecked(&into.Name, "an object", content.IsPathSegmentName),
			"optional":  yamldoc.Bool(&into.Optional),
			"selector":  readSelector(&selector),
		}.Read(node, "resource")
		if err != nil {
			return err
		}
		if t, _ := into.Resource.Builtin(); t.ClusterScoped && into.Namespace != "" {
			return yamldoc.Errorf(node, "%s are not in a namespace", into.Resource)
		}
		compiled, err := metav1.LabelSelectorAsSelector(&selector)
		if err == nil {
			into.Labels = compiled.String()
		}
		return err
	}
}

// readChecked reads the name of something.
func readChecked(into *string, what string, check func(string) []string) yamldoc.Reader {
	return yamldoc.Scalar(func(name string) error {
		if name == "" || len(check(name)) > 0 || strings.ContainsAny(name, "*$") {
			return fmt.Errorf("%s is not the name of %s", yamldoc.Quote(name), what)
		}
		*into = name
		return nil
	})
}
