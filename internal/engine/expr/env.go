package expr

import (
	"fmt"
	"reflect"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/google/cel-go/cel"
	"github.com/google/cel-go/common"
	"github.com/google/cel-go/common/ast"
	"github.com/google/cel-go/common/types"
	"github.com/google/cel-go/common/types/ref"

	"graft.sh/graft/internal/jsontree"
	"graft.sh/graft/internal/kube/celtree"
	"graft.sh/graft/internal/kube/image"
	"graft.sh/graft/internal/kube/resource"
)

// The variables.
const (
	Object          = celtree.Object
	OldObject       = celtree.OldObject
	Request         = celtree.Request
	NamespaceObject = "namespaceObject"
	Container       = "container"
	Item            = "item"
	Owner           = "owner"
	Now             = "now"
	Variables       = "variables"

	// hostVariable carries the Host to lookup, list and call. The @ is not legal in a CEL identifier, so a
	// policy cannot read it.
	hostVariable = "@host"
)

var scopedVariables = map[string]string{
	Container: "in a rule with each: containers",
	Item:      "in a rule whose each names a list",
	Owner:     "in a lineage rule and the rules after it",
}

// Vars are the values of the variables. Item holds both item and container, since a rule has at most
// one of them. If Owner is nil, the Host is asked for it.
type Vars struct {
	opaque
	Object, OldObject, Request, Item, Owner *jsontree.Node
	Host                                    Host
	Now                                     time.Time
	// Declared is nil if the policy declares no variables.
	Declared *Values
	// Known, if set, has the one path that is known in object and in request, if any is. The rest could be anything.
	Known map[string][]string
}

// A Host fetches what is not in the request. Nil means not found.
type Host interface {
	celtree.Meter
	// MakeRoom waits until there is room for twice what has been built.
	MakeRoom() error
	Namespace() (*jsontree.Node, error)
	Owner() (*jsontree.Node, error)
	Lookup(name resource.Name, namespace, object string) (*jsontree.Node, error)
	List(name resource.Name, namespace string, only Filter) (*jsontree.Node, error)
	Call(name string, body []byte) (*jsontree.Node, error)
}

// A Filter selects the objects that have a string at a path of field names, which leads through any lists on its way.
// The zero Filter selects all.
type Filter struct{ Path, Value string }

// Keys splits the path.
func (f Filter) Keys() []string { return strings.Split(f.Path, ".") }

// Selects applies the filter.
func (f Filter) Selects(object *jsontree.Node) bool { return f.Path == "" || f.isAt(object, f.Keys()) }

func (f Filter) isAt(value *jsontree.Node, keys []string) bool {
	switch {
	case value.Kind() == jsontree.Array:
		return slices.ContainsFunc(value.Items(), func(item *jsontree.Node) bool { return f.isAt(item, keys) })
	case len(keys) == 0:
		return value.Kind() == jsontree.String && value.Str() == f.Value
	default:
		return f.isAt(value.Get(keys[0]), keys[1:])
	}
}

// environment is built on first use, so a process that has no expression never pays for it.
var environment = sync.OnceValues(func() (*cel.Env, error) {
	options := []cel.EnvOption{
		cel.Function("image", cel.Overload("graft_image", []*cel.Type{cel.StringType},
			cel.MapType(cel.StringType, cel.StringType), cel.UnaryBinding(imageParts))),
		cel.Function("lookup", cel.Overload("graft_lookup", []*cel.Type{cel.DynType, cel.StringType, cel.StringType, cel.StringType},
			cel.OptionalType(cel.DynType), cel.FunctionBinding(lookup))),
		cel.Function("list", cel.Overload("graft_list", []*cel.Type{cel.DynType, cel.StringType, cel.StringType},
			cel.ListType(cel.DynType), cel.FunctionBinding(list)),
			cel.Overload("graft_list_with", []*cel.Type{cel.DynType, cel.StringType, cel.StringType, cel.StringType, cel.StringType},
				cel.ListType(cel.DynType), cel.FunctionBinding(list))),
		cel.Function("call", cel.Overload("graft_call", []*cel.Type{cel.DynType, cel.StringType, cel.DynType},
			cel.DynType, cel.FunctionBinding(call))),
		cel.Function(mixedFunction, cel.Overload("graft_mixed", []*cel.Type{cel.TypeParamType("T")},
			cel.TypeParamType("T"), cel.UnaryBinding(func(value ref.Val) ref.Val { return value }))),
		cel.Macros(passHost("lookup", 3), passHost("list", 2), passHost("list", 4), passHost("call", 2)),
		cel.ASTValidators(mixedLiterals{}),
		cel.Variable(Now, cel.TimestampType),
	}
	for _, name := range []string{NamespaceObject, Container, Item, Owner, Variables, hostVariable} {
		options = append(options, cel.Variable(name, cel.DynType))
	}
	return celtree.NewEnvironment(append(options, extensions()...)...)
})

// passHost gives a function the request's Host as a hidden first argument.
func passHost(function string, arguments int) cel.Macro {
	return cel.GlobalMacro(function, arguments, func(f cel.MacroExprFactory, _ ast.Expr, args []ast.Expr) (ast.Expr, *common.Error) {
		return f.NewCall(function, append([]ast.Expr{f.NewIdent(hostVariable)}, args...)...), nil
	})
}

// mixedFunction returns its argument, in which a literal may hold values of several types.
const mixedFunction = "_mixed"

// mixedLiterals exempts mixedFunction from the check of literals.
type mixedLiterals struct{}

func (mixedLiterals) Name() string                                                  { return "graft.mixed" }
func (mixedLiterals) Validate(*cel.Env, cel.ValidatorConfig, *ast.AST, *cel.Issues) {}
func (mixedLiterals) Configure(config cel.MutableValidatorConfig) error {
	exempt, _ := config.GetOrDefault(cel.HomogeneousAggregateLiteralExemptFunctions, []string{}).([]string)
	return config.Set(cel.HomogeneousAggregateLiteralExemptFunctions, append(exempt, mixedFunction))
}

func imageParts(name ref.Val) ref.Val {
	parsed, _ := image.Parse(text(name)) // if the text is not an image name, every part is empty
	return types.NewStringStringMap(types.DefaultTypeAdapter, map[string]string{
		"registry": parsed.Registry, "repository": parsed.Repository, "tag": parsed.Tag, "digest": parsed.Digest,
	})
}

func lookup(args ...ref.Val) ref.Val {
	name, err := resource.Parse(text(args[1]))
	if err != nil {
		return types.WrapErr(err)
	}
	object, err := hostOf(args[0]).Lookup(name, text(args[2]), text(args[3]))
	switch {
	case err != nil:
		return types.WrapErr(fmt.Errorf("lookup of %s: %w", name, err))
	case object == nil:
		return types.OptionalNone
	default:
		return types.OptionalOf(celtree.Wrap(object))
	}
}

func list(args ...ref.Val) ref.Val {
	name, err := resource.Parse(text(args[1]))
	if err != nil {
		return types.WrapErr(err)
	}
	var only Filter
	if len(args) > 3 {
		only = Filter{text(args[3]), text(args[4])}
	}
	objects, err := hostOf(args[0]).List(name, text(args[2]), only)
	if err != nil {
		return types.WrapErr(fmt.Errorf("list of %s: %w", name, err))
	}
	return celtree.Wrap(objects)
}

func call(args ...ref.Val) ref.Val {
	body, err := celtree.AppendJSON(nil, args[2])
	if err != nil {
		return types.WrapErr(err)
	}
	answer, err := hostOf(args[0]).Call(text(args[1]), body)
	if err != nil {
		return types.WrapErr(fmt.Errorf("call %q: %w", text(args[1]), err))
	}
	return celtree.Wrap(answer)
}

// text returns an argument that the overload's guard has checked to be a string.
func text(value ref.Val) string {
	s, _ := value.(types.String)
	return string(s)
}

func hostOf(value ref.Val) Host {
	a, _ := value.(*activation)
	return a.Host
}

// An activation resolves variables. It is also the value of hostVariable.
type activation Vars

func (a *activation) ResolveName(name string) (any, bool) {
	switch name {
	case Object:
		return celtree.Wrap(a.Object), true
	case OldObject:
		return celtree.Wrap(a.OldObject), true
	case Request:
		return celtree.Wrap(a.Request), true
	case Container, Item:
		return celtree.Wrap(a.Item), true
	case Owner:
		if a.Owner != nil {
			return celtree.Wrap(a.Owner), true
		}
		return fetched(a.Host.Owner()), true
	case NamespaceObject:
		return fetched(a.Host.Namespace()), true
	case Now:
		return types.Timestamp{Time: a.Now.UTC()}, true
	case Variables:
		return a.Declared, true
	case hostVariable:
		return a, true
	case celtree.MeterVariable:
		return a.Host, true
	default:
		return nil, false
	}
}

func fetched(value *jsontree.Node, err error) ref.Val {
	if err != nil {
		return types.WrapErr(err)
	}
	return celtree.Wrap(value)
}

func (*activation) Parent() cel.Activation { return nil }
func (a *activation) Value() any           { return a }

// opaque is the part of a CEL value that cannot be converted or compared.
type opaque struct{}

func (opaque) ConvertToNative(reflect.Type) (any, error) { return nil, celtree.ErrNotConvertible }
func (opaque) ConvertToType(ref.Type) ref.Val            { return types.WrapErr(celtree.ErrNotConvertible) }
func (opaque) Equal(ref.Val) ref.Val                     { return types.False }
func (opaque) Type() ref.Type                            { return types.DynType }
