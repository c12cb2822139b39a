package celtree

import (
	"encoding/json"
	"errors"
	"fmt"
	"reflect"
	"slices"
	"strconv"
	"strings"

	"github.com/google/cel-go/common/types"
	"github.com/google/cel-go/common/types/ref"
	"github.com/google/cel-go/common/types/traits"
	kubernetes "k8s.io/apiserver/pkg/cel"

	"graft.sh/graft/internal/jsontree"
)

// ErrNotConvertible means that a value has no form in Go.
var ErrNotConvertible = errors.New("the value cannot be converted")

// Wrap presents a tree to CEL. Nothing is decoded until an expression reads it.
func Wrap(n *jsontree.Node) ref.Val {
	switch n.Kind() {
	case jsontree.Object:
		return object{n}
	case jsontree.Array:
		return list{types.NewDynamicList(adapter{}, n.Items())}
	case jsontree.String:
		return types.String(n.Str())
	case jsontree.Bool:
		return types.Bool(n.True())
	case jsontree.Number:
		if i, ok := n.Int(); ok {
			return types.Int(i)
		}
		f, _ := strconv.ParseFloat(n.JSON(), 64) // out of range gives an infinity
		return types.Double(f)
	default:
		return types.NullValue
	}
}

// A list wraps each item as it is read. It hides the method Fold of CEL's own, which would give a loop the trees as they are.
type list struct{ traits.Lister }

func (l list) IsZeroValue() bool { return l.Size() == types.IntZero }

type adapter struct{}

func (adapter) NativeToValue(value any) ref.Val {
	if n, isTree := value.(*jsontree.Node); isTree {
		return Wrap(n)
	}
	return types.DefaultTypeAdapter.NativeToValue(value)
}

// An object is a JSON object as a CEL map.
type object struct{ node *jsontree.Node }

var _ traits.Mapper = object{}

func (o object) Find(key ref.Val) (ref.Val, bool) {
	name, ok := key.(types.String)
	if member := o.node.Get(string(name)); ok && member != nil {
		return Wrap(member), true
	}
	return nil, false
}

func (o object) Get(key ref.Val) ref.Val {
	if value, found := o.Find(key); found {
		return value
	}
	return types.NewErr("no such key: %v", key)
}

func (o object) Contains(key ref.Val) ref.Val {
	_, found := o.Find(key)
	return types.Bool(found)
}

func (o object) Iterator() traits.Iterator {
	return types.NewDynamicList(names{}, o.node.Children()).Iterator()
}

// names presents the members of an object by their names.
type names struct{}

func (names) NativeToValue(value any) ref.Val {
	member, _ := value.(*jsontree.Node)
	return types.String(member.Key())
}

func (o object) Equal(other ref.Val) ref.Val {
	members, ok := other.(traits.Mapper)
	if !ok || members.Size() != o.Size() {
		return types.False
	}
	return types.Bool(!slices.ContainsFunc(o.node.Children(), func(member *jsontree.Node) bool {
		value, found := members.Find(types.String(member.Key()))
		return !found || types.Equal(Wrap(member), value) != types.True
	}))
}

func (o object) ConvertToType(to ref.Type) ref.Val {
	switch to {
	case types.MapType:
		return o
	case types.TypeType:
		return types.MapType
	default:
		return types.NewErr("a map cannot become %s", to.TypeName())
	}
}

func (o object) Size() ref.Val                           { return types.Int(len(o.node.Children())) }
func (o object) IsZeroValue() bool                       { return len(o.node.Children()) == 0 }
func (o object) Value() any                              { return o.node }
func (object) Type() ref.Type                            { return types.MapType }
func (object) ConvertToNative(reflect.Type) (any, error) { return nil, ErrNotConvertible }

// AppendJSON appends a result as JSON.
func AppendJSON(buf []byte, value ref.Val) ([]byte, error) {
	if len(buf) > MaxValue {
		return nil, ErrTooLarge
	}
	switch v := value.(type) {
	case object:
		return v.node.AppendJSON(buf), nil
	case types.String:
		return jsontree.AppendQuoted(buf, string(v)), nil
	case types.Null:
		return append(buf, "null"...), nil
	case types.Bool, types.Int, types.Uint, types.Double, types.Bytes:
		text, err := json.Marshal(v.Value())
		return append(buf, text...), err
	case *types.Optional:
		if !v.HasValue() {
			return append(buf, "null"...), nil
		}
		return AppendJSON(buf, v.GetValue())
	case *kubernetes.Quantity: // the result of arithmetic
		return jsontree.AppendQuoted(buf, v.String()), nil
	case kubernetes.Quantity:
		return jsontree.AppendQuoted(buf, v.String()), nil
	case traits.Lister:
		return appendList(buf, v)
	case traits.Mapper:
		return appendMap(buf, v)
	}
	if s, ok := value.ConvertToType(types.StringType).(types.String); ok { // times, durations, addresses
		return jsontree.AppendQuoted(buf, string(s)), nil
	}
	return nil, fmt.Errorf("a value of type %s cannot be written as JSON", value.Type().TypeName())
}

func appendList(buf []byte, of traits.Lister) (_ []byte, err error) {
	buf = append(buf, '[')
	for i, items := 0, of.Iterator(); items.HasNext() == types.True; i++ {
		if i > 0 {
			buf = append(buf, ',')
		}
		if buf, err = AppendJSON(buf, items.Next()); err != nil {
			return nil, err
		}
	}
	return append(buf, ']'), nil
}

// appendMap sorts the keys, so that equal maps give equal text.
func appendMap(buf []byte, members traits.Mapper) (_ []byte, err error) {
	var keys []types.String
	for all := members.Iterator(); all.HasNext() == types.True; {
		key, ok := all.Next().(types.String)
		if !ok {
			return nil, errors.New("a map's keys must be text")
		}
		keys = append(keys, key)
	}
	slices.SortFunc(keys, func(a, b types.String) int { return strings.Compare(string(a), string(b)) })
	buf = append(buf, '{')
	for i, key := range keys {
		if i > 0 {
			buf = append(buf, ',')
		}
		buf = append(jsontree.AppendQuoted(buf, string(key)), ':')
		if buf, err = AppendJSON(buf, members.Get(key)); err != nil {
			return nil, err
		}
	}
	return append(buf, '}'), nil
}
