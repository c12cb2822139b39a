package policy

import (
	"fmt"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/util/validation"

	"graft.sh/graft/internal/kube/resource"
	"graft.sh/graft/internal/yamldoc"
)

// MaxCopies bounds the objects that one policy copies, and that all do together.
const MaxCopies = 20

func (s *Spec) readCopy(text string) error {
	spelling, name, _ := strings.Cut(text, "/")
	of, _ := resource.Parse(spelling)
	if (of != resource.Secrets && of != resource.ConfigMaps) || len(validation.IsDNS1123Subdomain(name)) > 0 {
		return fmt.Errorf("expected secrets/NAME or configmaps/NAME, of an object in Graft's namespace, not %s", yamldoc.Quote(text))
	}
	if source := (resource.Selection{Resource: of, Name: name}); !slices.Contains(s.Copies, source) {
		s.Copies = append(s.Copies, source)
	}
	return nil
}
