// Package policytest runs the test files of policies, with no cluster.
package policytest

import (
	"errors"
	"fmt"
	"path/filepath"
	"slices"

	"go.yaml.in/yaml/v3"

	"graft.sh/graft/internal/cli/manifest"
	"graft.sh/graft/internal/cli/preview"
	"graft.sh/graft/internal/engine"
	"graft.sh/graft/internal/engine/policy"
	"graft.sh/graft/internal/jsontree"
	"graft.sh/graft/internal/kube/apiserver"
	"graft.sh/graft/internal/kube/resource"
	"graft.sh/graft/internal/kube/shape"
	"graft.sh/graft/internal/yamldoc"
)

// A test is one document of kind Test.
type test struct {
	reader *manifest.Reader
	file   string

	policies []*engine.Policy
	inputs   []manifest.Object
	cases    []testCase
}

type testCase struct {
	name    string
	node    *yaml.Node
	options preview.Options
	request preview.Request
	want    want
}

// readTest reads a document. Base has the options that all cases share.
func readTest(reader *manifest.Reader, file string, document *yaml.Node, base preview.Options) (*test, error) {
	t := &test{reader: reader, file: file}
	if kind := yamldoc.Get(document, "kind"); kind != nil && kind.Value != "Test" {
		return nil, yamldoc.Errorf(kind, "expected kind Test, not %s", yamldoc.Quote(kind.Value))
	}
	var ignored string
	var cases *yaml.Node
	err := yamldoc.Fields{
		"apiVersion": yamldoc.OneOf(&ignored, policy.APIVersion),
		"kind":       yamldoc.Text(&ignored),
		"policies":   t.readPolicies,
		"inputs": yamldoc.MayBeEmpty(yamldoc.List(func(node *yaml.Node) error {
			objects, err := t.readObjects(node)
			t.inputs = append(t.inputs, objects...)
			return err
		})),
		"cases": yamldoc.Keep(&cases),
	}.Read(document, "apiVersion", "kind", "policies", "cases")
	if err != nil {
		return nil, err
	}
	base.Policies = t.policies
	return t, yamldoc.List(func(node *yaml.Node) error { return t.readCase(node, base) })(cases)
}

func (t *test) resolve(path string) string {
	if filepath.IsAbs(path) {
		return path
	}
	return filepath.Join(filepath.Dir(t.file), path)
}

func (t *test) readPolicies(node *yaml.Node) (err error) {
	var paths []string
	if err := yamldoc.Texts(&paths)(node); err != nil {
		return err
	}
	for i, path := range paths {
		paths[i] = t.resolve(path)
	}
	if t.policies, err = t.reader.Policies(paths); err != nil {
		return yamldoc.Errorf(node, "%w", err)
	}
	return nil
}

// readObjects reads a path, or an object that is written out.
func (t *test) readObjects(node *yaml.Node) ([]manifest.Object, error) {
	objects, err := t.readUnchecked(node)
	if err != nil {
		return nil, err
	}
	for _, o := range objects {
		if err := checkFields(jsontree.Literal(o.JSON), shape.Of(resource.ForKind(o.Kind.GroupKind()))); err != nil {
			return nil, yamldoc.Errorf(node, "%w", err)
		}
	}
	return objects, nil
}

// checkFields finds a field that its type does not have. No rule would see it, so a case could pass by mistake.
func checkFields(value *jsontree.Node, s *shape.Shape) error {
	if isOfItsType := s != nil && s.Accepts(value.Kind()) == nil; !isOfItsType {
		return nil
	}
	for _, kid := range value.Children() {
		inner := s.Item()
		if value.Kind() == jsontree.Object {
			if inner = s.Field(kid.Key()); inner == nil {
				_, err := s.Member(kid.Key())
				return err
			}
		}
		if err := checkFields(kid, inner); err != nil {
			return err
		}
	}
	return nil
}

func (t *test) readUnchecked(node *yaml.Node) (objects []manifest.Object, err error) {
	if node.Kind == yaml.MappingNode {
		return t.reader.Inline(t.file, node)
	}
	err = yamldoc.Scalar(func(path string) (err error) {
		if objects, err = t.reader.Objects([]string{t.resolve(path)}); err == nil && len(objects) == 0 {
			err = fmt.Errorf("found no Kubernetes object in %s", path)
		}
		return err
	})(node)
	return objects, err
}

func (t *test) readObject(into **manifest.Object) yamldoc.Reader {
	return func(node *yaml.Node) error {
		objects, err := t.readObjects(node)
		if err != nil {
			return err
		}
		if len(objects) != 1 {
			return yamldoc.Errorf(node, "expected one object, and found %d; put the others under inputs", len(objects))
		}
		*into = &objects[0]
		return nil
	}
}

func (t *test) readCase(node *yaml.Node, base preview.Options) error {
	c := testCase{node: node, options: base}
	r := &c.request
	err := yamldoc.Fields{
		"name":        yamldoc.Text(&c.name),
		"object":      t.readObject(&r.Object),
		"oldObject":   t.readObject(&r.OldObject),
		"operation":   yamldoc.OneOf(&r.Operation, apiserver.Create, apiserver.Update, apiserver.Delete, apiserver.Connect),
		"subresource": yamldoc.Text(&r.Subresource),
		"user":        yamldoc.Text(&c.options.User),
		"groups":      yamldoc.MayBeEmpty(yamldoc.Texts(&c.options.Groups)),
		"now":         yamldoc.Time(&c.options.Now, 0),
		"calls":       t.readAnswers(&c.options.Answers),
		"want":        c.want.read,
	}.Read(node, "name", "want")
	hasUser := yamldoc.Get(node, "user") != nil || yamldoc.Get(node, "groups") != nil
	switch {
	case err != nil:
		return err
	case slices.ContainsFunc(t.cases, func(other testCase) bool { return other.name == c.name }):
		return yamldoc.Errorf(node, "an earlier case is also named %s", yamldoc.Quote(c.name))
	case r.Object == nil && r.OldObject == nil:
		return yamldoc.Errorf(node, "the case needs an object, an oldObject or both")
	case r.Object != nil && preview.IsReview(*r.Object) && hasUser:
		return yamldoc.Errorf(node, "an AdmissionReview has a user of its own")
	case r.Operation == apiserver.Delete && r.OldObject == nil:
		r.Object, r.OldObject = nil, r.Object
	}
	t.cases = append(t.cases, c)
	return nil
}

func (t *test) readAnswers(into *map[string]string) yamldoc.Reader {
	*into = map[string]string{}
	return yamldoc.Map(func(name, answer *yaml.Node) error {
		if !slices.ContainsFunc(t.policies, func(p *engine.Policy) bool { return p.Calls[name.Value] != nil }) {
			return yamldoc.Errorf(name, "no policy has a call named %s", yamldoc.Quote(name.Value))
		}
		(*into)[name.Value] = yamldoc.JSON(answer)
		return nil
	})
}

var errNoDocument = errors.New("the file holds no test")
