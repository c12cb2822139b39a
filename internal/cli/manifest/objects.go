package manifest

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"go.yaml.in/yaml/v3"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/kubernetes/scheme"

	"graft.sh/graft/internal/display"
	"graft.sh/graft/internal/engine/policy"
	"graft.sh/graft/internal/jsontree"
	"graft.sh/graft/internal/kube/resource"
	"graft.sh/graft/internal/kube/shape"
	"graft.sh/graft/internal/yamldoc"
)

// An Object is one Kubernetes object.
type Object struct {
	// Source is its file and line.
	Source string
	Kind   schema.GroupVersionKind
	// Namespace is empty if the file gives none.
	Namespace, Name string
	JSON            string
}

// Objects reads every object, taking Lists apart.
func (r *Reader) Objects(paths []string) ([]Object, error) {
	files, err := r.files(paths)
	if err != nil {
		return nil, err
	}
	var objects []Object
	for _, f := range files {
		c := converter{Reader: r, file: f}
		documents, err := yamldoc.Parse(f.data, limits)
		for i := 0; err == nil && i < len(documents); i++ {
			err = c.add(documents[i], schema.GroupVersionKind{})
		}
		if err != nil {
			return nil, yamldoc.InFile(f.name, err)
		}
		objects = append(objects, c.objects...)
	}
	return objects, nil
}

// Inline reads the objects of a value that stands within another file.
func (r *Reader) Inline(name string, node *yaml.Node) ([]Object, error) {
	c := converter{Reader: r, file: file{name: name}}
	err := c.add(node, schema.GroupVersionKind{})
	return c.objects, err
}

// A converter turns one file's documents into objects.
type converter struct {
	*Reader
	file
	objects []Object
}

func (c *converter) warnf(node *yaml.Node, format string, args ...any) {
	c.Warn(yamldoc.InFile(c.name, yamldoc.Errorf(node, format, args...)).Error())
}

func scalar(node *yaml.Node, key string) string {
	if value := yamldoc.Get(node, key); value != nil && !yamldoc.IsNull(value) {
		return value.Value
	}
	return ""
}

// add adds an object, or a list's items. The items of a typed list, such as a PodList, may leave out
// their kind; implied is the kind that they then have.
func (c *converter) add(node *yaml.Node, implied schema.GroupVersionKind) error {
	kind := schema.FromAPIVersionAndKind(scalar(node, "apiVersion"), scalar(node, "kind"))
	if kind.Empty() {
		kind = implied
	}
	items := yamldoc.Get(node, "items")
	switch {
	case kind.Group == "kustomize.config.k8s.io" || (kind.Empty() && strings.HasPrefix(filepath.Base(c.name), "kustomization.")):
		if folder := filepath.Dir(c.name); (!c.inFolder || !onlyListsFiles(node, folder)) && !slices.Contains(c.Kustomizations, folder) {
			c.Kustomizations = append(c.Kustomizations, folder)
		}
		return nil
	case kind.Empty() && c.inFolder:
		c.warnf(node, "passed over: it is not a Kubernetes object")
		return nil
	case kind.Kind == "" || kind.Version == "":
		return yamldoc.Errorf(node, "not a Kubernetes object: it needs apiVersion and kind")
	case kind.GroupVersion().String() == policy.APIVersion:
		if !c.inFolder {
			c.warnf(node, "passed over: a %s is not stored in the cluster", kind.Kind)
		}
		return nil
	case strings.HasSuffix(kind.Kind, "List") && (items != nil || kind.Kind == "List"):
		return c.addItems(items, kind)
	}
	name := resource.ForKind(kind.GroupKind())
	if t, builtin := name.Builtin(); builtin && t.Kind != kind.Kind {
		return yamldoc.Errorf(node, "kind %s should be spelled %s", yamldoc.Quote(kind.Kind), t.Kind)
	}
	if err := c.checkKind(node, kind); err != nil {
		return err
	}
	s := shape.Of(name)
	if t, _ := name.Builtin(); t.Version != kind.Version {
		// The known shape is that of another API version, whose fields may differ. Check only the
		// metadata.
		s = shape.Plain()
	}
	text, err := c.appendJSON(nil, node, s, "")
	if err != nil {
		return err
	}
	object := jsontree.Literal(string(text))
	object.Set("apiVersion", jsontree.Text(kind.GroupVersion().String()))
	object.Set("kind", jsontree.Text(kind.Kind))
	c.objects = append(c.objects, Object{
		Source: fmt.Sprintf("%s:%d", c.name, node.Line), Kind: kind, JSON: object.JSON(),
		Namespace: object.At("metadata", "namespace").Str(), Name: object.At("metadata", "name").Str(),
	})
	return nil
}

// onlyListsFiles reports whether a kustomization gives the objects in its folder as they are.
func onlyListsFiles(kustomization *yaml.Node, folder string) bool {
	for key, value := range yamldoc.Pairs(kustomization) {
		isElsewhere := func(item *yaml.Node) bool {
			_, err := os.Stat(filepath.Join(folder, item.Value))
			return err != nil || !filepath.IsLocal(item.Value)
		}
		if !slices.Contains([]string{"apiVersion", "kind", "metadata", "resources"}, key.Value) ||
			(key.Value == "resources" && slices.ContainsFunc(value.Content, isElsewhere)) {
			return false
		}
	}
	return true
}

// checkKind names a kind that one of Kubernetes' own groups does not have. No policy or rule
// would match it, which must not pass for a clean result.
func (c *converter) checkKind(node *yaml.Node, kind schema.GroupVersionKind) error {
	var siblings []string
	for known := range scheme.Scheme.AllKnownTypes() {
		if known.Group == kind.Group {
			siblings = append(siblings, known.Kind)
		}
	}
	for _, t := range resource.Builtins() { // client-go lacks the groups of CRDs and APIServices
		if t.Group == kind.Group {
			siblings = append(siblings, t.Kind)
		}
	}
	if siblings == nil || slices.Contains(siblings, kind.Kind) {
		return nil
	}
	slices.Sort(siblings)
	unknown := fmt.Sprintf("%s has no kind %s", kind.GroupVersion(), yamldoc.Quote(kind.Kind))
	if hint := display.Hint(kind.Kind, siblings); hint != "" {
		return yamldoc.Errorf(node, "%s%s", unknown, hint)
	}
	c.warnf(node, "%s, as far as Graft knows", unknown)
	return nil
}

func (c *converter) addItems(items *yaml.Node, list schema.GroupVersionKind) error {
	if items == nil || yamldoc.IsNull(items) {
		return nil
	}
	if items.Kind != yaml.SequenceNode {
		return yamldoc.Errorf(items, "the items of a %s must be a list", list.Kind)
	}
	list.Kind = strings.TrimSuffix(list.Kind, "List")
	for _, item := range items.Content {
		if err := c.add(item, list); err != nil {
			return err
		}
	}
	return nil
}

// appendJSON appends a YAML value to buf as JSON. It allows fields that s does not know, because a
// manifest may be written for a newer Kubernetes.
func (c *converter) appendJSON(buf []byte, node *yaml.Node, s *shape.Shape, field string) (_ []byte, err error) {
	if s == nil {
		s = shape.Unknown
	}
	if node.Kind == yaml.ScalarNode {
		return c.appendScalar(buf, node, s, field)
	}
	// Manifests are often published with {{ .CA }} here, for the installer to fill in. YAML takes that for a map.
	if field == "caBundle" && node.Kind == yaml.MappingNode && len(node.Content) == 2 && node.Content[0].Kind == yaml.MappingNode {
		return jsontree.AppendQuoted(buf, "{{...}}"), nil
	}
	kind, brackets := jsontree.Object, "{}"
	if node.Kind == yaml.SequenceNode {
		kind, brackets = jsontree.Array, "[]"
	}
	if err := s.Accepts(kind); err != nil {
		return nil, yamldoc.Errorf(node, "%s: %w", field, err)
	}
	buf = append(buf, brackets[0])
	for i := 0; kind == jsontree.Array && i < len(node.Content); i++ {
		if buf, err = c.appendJSON(buf, node.Content[i], s.Item(), field); err != nil {
			return nil, err
		}
		buf = append(buf, ',')
	}
	last := map[string]*yaml.Node{}
	for key := range yamldoc.Pairs(node) {
		last[key.Value] = key
	}
	for key, value := range yamldoc.Pairs(node) {
		if key.Kind != yaml.ScalarNode {
			return nil, yamldoc.Errorf(key, "%s: a key must be text; if this is a template, render it first", field)
		}
		if last[key.Value] != key {
			c.warnf(key, "%s is given again on line %d, which wins", yamldoc.Quote(key.Value), last[key.Value].Line)
			continue
		}
		buf = append(jsontree.AppendQuoted(buf, key.Value), ':')
		if buf, err = c.appendJSON(buf, value, s.Field(key.Value), key.Value); err != nil {
			return nil, err
		}
		buf = append(buf, ',')
	}
	if len(node.Content) > 0 {
		buf = buf[:len(buf)-1]
	}
	return append(buf, brackets[1]), nil
}

func (c *converter) appendScalar(buf []byte, node *yaml.Node, s *shape.Shape, field string) ([]byte, error) {
	// kubectl reads YAML 1.1, where yes and no are booleans.
	kind, text := yamldoc.ScalarJSON(node, true)
	switch {
	case kind == jsontree.Null:
	case s.Kind == shape.String && kind != jsontree.String:
		c.warnf(node, "%s: %s is read as text here, but the API server would refuse it without quotes", field, node.Value)
		kind, text = jsontree.String, node.Value
	case s.Kind == shape.Quantity:
		kind = jsontree.String
	case slices.Contains([]shape.Kind{shape.Struct, shape.Map, shape.List}, s.Kind),
		s.Kind == shape.Int && kind != jsontree.Number, s.Kind == shape.Bool && kind != jsontree.Bool:
		return nil, yamldoc.Errorf(node, "%s: expected %s, not %s", field, s.Kind, kind)
	}
	if kind == jsontree.String {
		return jsontree.AppendQuoted(buf, text), nil
	}
	return append(buf, text...), nil
}
