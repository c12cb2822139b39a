// Package fragment compiles a piece of an object, written in YAML with ${...}
// in it, and renders it as JSON.
package fragment

import (
	"errors"
	"fmt"
	"path"
	"slices"
	"strconv"
	"strings"

	"go.yaml.in/yaml/v3"

	"graft.sh/graft/internal/engine/expr"
	"graft.sh/graft/internal/jsontree"
	"graft.sh/graft/internal/kube/apiserver"
	"graft.sh/graft/internal/kube/shape"
	"graft.sh/graft/internal/yamldoc"
)

// A Compiler compiles fragments.
type Compiler struct {
	// Expr compiles the source of one ${...}.
	Expr func(source string) (*expr.Expr, error)
}

// A Fragment is a constant, a text with expressions, or a map or list of
// fragments.
type Fragment struct {
	shape    *shape.Shape
	path     string // for errors
	constant *jsontree.Node
	text     *expr.Text
	brackets string
	keys     []*expr.Text
	kids     []*Fragment
}

// Compile checks node against s.
func (c Compiler) Compile(node *yaml.Node, s *shape.Shape) (*Fragment, error) {
	f, err := c.compile(node, s, "")
	if err == nil && f.constant != nil {
		f.constant = jsontree.Constant(f.constant.JSON())
	}
	return f, err
}

func (c Compiler) compile(node *yaml.Node, s *shape.Shape, path string) (*Fragment, error) {
	f := &Fragment{shape: s, path: path}
	err := yamldoc.CheckTag(node)
	if err != nil {
		return nil, err
	}
	switch node.Kind {
	case yaml.MappingNode:
		err = c.compileMap(f, node)
	case yaml.SequenceNode:
		err = c.compileList(f, node)
	default:
		err = c.compileScalar(f, node)
	}
	if _, located := errors.AsType[*yamldoc.Error](err); err != nil && !located {
		err = yamldoc.Errorf(node, "%w", f.at(err))
	}
	if err != nil {
		return nil, err
	}
	varies := slices.ContainsFunc(f.kids, func(kid *Fragment) bool { return kid.constant == nil }) ||
		slices.ContainsFunc(f.keys, func(key *expr.Text) bool {
			_, constant := key.Constant()
			return !constant
		})
	if f.brackets != "" && !varies {
		text, _, err := f.appendJSON(nil, nil)
		return &Fragment{constant: jsontree.Literal(string(text))}, err
	}
	return f, nil
}

func (c Compiler) compileMap(f *Fragment, node *yaml.Node) error {
	if err := f.shape.Accepts(jsontree.Object); err != nil {
		return err
	}
	f.brackets = "{}"
	return yamldoc.Map(func(keyNode, value *yaml.Node) error {
		key, err := expr.ParseText(keyNode.Value, c.Expr)
		if err != nil {
			return yamldoc.Errorf(keyNode, "%w", f.at(err))
		}
		field := f.shape.Field("")
		if name, constant := key.Constant(); constant {
			field, err = f.shape.Member(name)
		} else if field == nil {
			err = fmt.Errorf("the name of a field of %s cannot be an expression", f.shape.Type)
		}
		for _, rival := range f.shape.OneOf {
			other := yamldoc.Get(node, rival)
			bothGiven := other != nil && other != value && slices.Contains(f.shape.OneOf, keyNode.Value)
			// Both may be given if one is an expression, since that may come out empty.
			if bothGiven && !strings.Contains(value.Value+other.Value, "${") {
				err = fmt.Errorf("%s and %s exclude each other", keyNode.Value, rival)
			}
		}
		if err != nil {
			return yamldoc.Errorf(keyNode, "%w", f.at(err))
		}
		path := keyNode.Value
		if f.path != "" {
			path = f.path + "." + path
		}
		kid, err := c.compile(value, field, path)
		f.keys = append(f.keys, key)
		f.kids = append(f.kids, kid)
		return err
	})(node)
}

func (c Compiler) compileList(f *Fragment, node *yaml.Node) error {
	if err := f.shape.Accepts(jsontree.Array); err != nil {
		return err
	}
	f.brackets = "[]"
	constants := map[string][]*jsontree.Node{} // by their first key, so that few need comparing
	for i, item := range node.Content {
		kid, err := c.compile(item, f.shape.Item(), fmt.Sprintf("%s[%d]", f.path, i))
		if err != nil {
			return err
		}
		// Each item must have its first key field, except a toleration: one with no key tolerates
		// every taint.
		if keys := f.shape.Keys; keys != nil && keys[0] != "key" && item.Kind == yaml.MappingNode && yamldoc.Get(item, keys[0]) == nil {
			return yamldoc.Errorf(item, "%s: each item needs its %s", f.path, keys[0])
		}
		if f.shape.Keys != nil && kid.constant != nil {
			key := firstKey(f.shape, kid.constant)
			isSame := func(other *jsontree.Node) bool { return apiserver.SameItem(f.shape, other, kid.constant) }
			if slices.ContainsFunc(constants[key], isSame) {
				return yamldoc.Errorf(item, "%s: an earlier item has the same %s", f.path, f.shape.Keys[0])
			}
			constants[key] = append(constants[key], kid.constant)
		}
		f.kids = append(f.kids, kid)
	}
	return nil
}

// firstKey returns text that is equal for any two items of a list that are the same item.
func firstKey(list *shape.Shape, item *jsontree.Node) string {
	key := item.Get(list.Keys[0])
	if number, ok := key.Int(); ok {
		return strconv.FormatInt(number, 10)
	}
	return path.Clean(key.Str()) // a mountPath has many spellings
}

func (c Compiler) compileScalar(f *Fragment, node *yaml.Node) error {
	if yamldoc.IsNull(node) {
		return errors.New(`there is no value; write "" for empty text, or use remove to delete a field`)
	}
	text, err := expr.ParseText(node.Value, c.Expr)
	if err != nil {
		return err
	}
	value, constant := text.Constant()
	if !constant {
		f.text = text
		return nil
	}
	kind := jsontree.String
	// Where the field wants text, 8080, 1.10 and no stay as they were written.
	if f.shape.Kind != shape.String && f.shape.Kind != shape.Quantity && value == node.Value {
		kind, value = yamldoc.ScalarJSON(node, f.shape.Kind == shape.Bool)
	}
	rendered, err := f.shape.AppendScalar(nil, kind, value)
	f.constant = jsontree.Literal(string(rendered))
	return err
}

func (f *Fragment) at(err error) error {
	if f.path == "" {
		return err
	}
	return fmt.Errorf("%s: %w", f.path, err)
}

// Constant returns the fragment's value, or nil if it has expressions in it.
func (f *Fragment) Constant() *jsontree.Node { return f.constant }

// Text returns nil unless the fragment is one text with expressions in it.
func (f *Fragment) Text() *expr.Text { return f.text }

// Members returns the parts of a fragment that is neither of those. A list has no keys.
func (f *Fragment) Members() (keys []*expr.Text, kids []*Fragment) { return f.keys, f.kids }
