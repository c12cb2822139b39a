package export

import (
	"slices"

	"github.com/google/cel-go/common/ast"
	"github.com/google/cel-go/common/operators"
	"github.com/google/cel-go/common/types"

	"graft.sh/graft/internal/engine/expr"
	"graft.sh/graft/internal/kube/shape"
)

// A meaning is what is known of an expression's result before it runs.
type meaning struct {
	shape    *shape.Shape
	optional bool
	// path is set if the result is a part of the object.
	path path
}

func ofKind(kind shape.Kind) meaning { return meaning{shape: &shape.Shape{Kind: kind}} }

// An analysis works out what an expression gives and reads, and whether it can fail. It errs toward
// knowing nothing, reading more, and failing. Macros are still calls in the trees that it is given.
type analysis struct {
	names   map[string]meaning
	reads   []path
	mayFail bool
	// declared analyses one of the policy's variables.
	declared func(name string) meaning
	// parts holds what was found of each part of the expression, by its id.
	parts map[int64]finding
}

type finding struct {
	meaning
	mayFail bool
}

// use analyses an expression whose whole result matters.
func (a *analysis) use(e ast.Expr) meaning {
	m := a.of(e)
	if m.path != nil {
		a.reads = append(a.reads, m.path)
	}
	return meaning{shape: m.shape, optional: m.optional}
}

func (a *analysis) of(e ast.Expr) meaning {
	before := a.mayFail
	a.mayFail = false
	m := a.meaningOf(e)
	a.parts[e.ID()] = finding{m, a.mayFail}
	a.mayFail = a.mayFail || before
	return m
}

func (a *analysis) meaningOf(e ast.Expr) meaning {
	switch e.Kind() {
	case ast.IdentKind:
		if m, known := a.names[e.AsIdent()]; known {
			return m
		}
	case ast.LiteralKind:
		kinds := map[string]shape.Kind{"string": shape.String, "int": shape.Int, "bool": shape.Bool}
		return ofKind(kinds[e.AsLiteral().Type().TypeName()])
	case ast.SelectKind:
		if name, ok := variableName(e); ok {
			return a.declared(name)
		}
		m := a.member(a.of(e.AsSelect().Operand()), e.AsSelect().FieldName(), false)
		a.mayFail = a.mayFail && !isInEveryNamespace(e.AsSelect())
		return m
	case ast.CallKind:
		return a.call(e.AsCall())
	case ast.ListKind:
		var items []meaning
		for _, item := range e.AsList().Elements() {
			items = append(items, a.use(item))
		}
		return meaning{shape: &shape.Shape{Kind: shape.List, Elem: common(items...).shape}}
	case ast.MapKind:
		var values []meaning
		for _, entry := range e.AsMap().Entries() {
			a.use(entry.AsMapEntry().Key())
			values = append(values, a.use(entry.AsMapEntry().Value()))
		}
		return meaning{shape: &shape.Shape{Kind: shape.Map, Elem: common(values...).shape}}
	default:
		a.mayFail = true
	}
	return ofKind(shape.Any)
}

func (a *analysis) member(of meaning, key string, optional bool) meaning {
	m := meaning{shape: fieldOf(of.shape, key), optional: optional || of.optional}
	if of.shape.Kind == shape.List {
		m.shape = of.shape.Elem
	}
	if of.path != nil {
		m.path = of.path.to(key)
	}
	a.mayFail = a.mayFail || (!m.optional && !isSurelyThere(of.shape, key))
	return m
}

// isInEveryNamespace is true of namespaceObject.metadata.name and namespaceObject.metadata.labels.
func isInEveryNamespace(field ast.SelectExpr) bool {
	holder := field.Operand().AsSelect()
	return (field.FieldName() == "name" || field.FieldName() == "labels") &&
		holder.FieldName() == "metadata" && holder.Operand().AsIdent() == expr.NamespaceObject
}

// isSurelyThere is like [isAlwaysThere], for an object that the API server will go on to accept.
func isSurelyThere(holder *shape.Shape, key string) bool {
	isObject := holder.Kind == shape.Struct && fieldOf(holder, "metadata").Kind == shape.Struct && holder.Type != "PodTemplateSpec"
	return isAlwaysThere(holder, key) || (isObject && (key == "kind" || key == "apiVersion")) ||
		slices.Contains([]string{"Container.image", "UserInfo.username"}, fieldOf(holder, key).ID)
}

// common returns what holds of each of some results.
func common(all ...meaning) meaning {
	differs := func(m meaning) bool { return m.shape.Kind != all[0].shape.Kind || m.optional != all[0].optional }
	if len(all) == 0 || slices.ContainsFunc(all, differs) {
		return ofKind(shape.Any)
	}
	m := ofKind(all[0].shape.Kind)
	if m.optional = all[0].optional; m.shape.Kind == shape.List || m.shape.Kind == shape.Map {
		var items []meaning
		for _, one := range all {
			items = append(items, meaning{shape: one.shape.Elem})
		}
		m.shape.Elem = common(items...).shape
	}
	return m
}

func isEmptyLiteral(e ast.Expr) bool {
	return (e.Kind() == ast.ListKind && e.AsList().Size() == 0) || (e.Kind() == ast.MapKind && e.AsMap().Size() == 0)
}

func (a *analysis) call(call ast.CallExpr) meaning {
	name, args := call.FunctionName(), call.Args()
	switch {
	case name == operators.Has && args[0].Kind() == ast.SelectKind:
		holder := a.of(args[0].AsSelect().Operand())
		a.reads = append(a.reads, a.member(holder, args[0].AsSelect().FieldName(), true).path)
		return ofKind(shape.Bool)
	case name == operators.Index, name == operators.OptIndex, name == operators.OptSelect:
		holder, key := a.of(args[0]), anyStep
		if text, isText := args[1].AsLiteral().(types.String); isText {
			key = string(text)
		}
		a.use(args[1])
		return a.member(holder, key, name != operators.Index)
	case name == operators.In && args[0].Kind() == ast.LiteralKind:
		holder := a.of(args[1])
		if key, isText := args[0].AsLiteral().(types.String); isText && holder.shape.Kind == shape.Map {
			holder = a.member(holder, string(key), true)
		}
		a.reads = append(a.reads, holder.path)
		return ofKind(shape.Bool)
	case name == "orValue" && isEmptyLiteral(args[0]), name == "value":
		m := a.of(call.Target())
		m.optional, a.mayFail = false, a.mayFail || name == "value"
		return m
	case loopNames(call) != nil:
		return a.loop(call)
	}
	var operands []meaning
	for _, operand := range operandsOf(call) {
		operands = append(operands, a.use(operand))
	}
	a.mayFail = a.mayFail || !a.alwaysHasAResult(call)
	return resultOf(name, operands)
}

// alwaysHasAResult is for a call whose operands have been analysed, and have results themselves.
func (a *analysis) alwaysHasAResult(call ast.CallExpr) bool {
	operands := operandsOf(call)
	if len(operands) == 0 {
		return false
	}
	switch name, last := call.FunctionName(), operands[len(operands)-1]; name {
	case operators.Add:
		return a.parts[last.ID()].shape.Kind == shape.String
	case "string":
		return slices.Contains([]shape.Kind{shape.String, shape.Int, shape.Bool}, asText(a.parts[last.ID()].shape).Kind)
	case "matches": // a literal pattern was checked as the policy loaded
		return last.Kind() == ast.LiteralKind
	default:
		return slices.Contains(neverFail, name)
	}
}

func operandsOf(call ast.CallExpr) []ast.Expr {
	if call.IsMemberFunction() {
		return append([]ast.Expr{call.Target()}, call.Args()...)
	}
	return call.Args()
}

// loopNames returns the variables that a macro such as all or map declares.
func loopNames(call ast.CallExpr) (names []string) {
	count := 1
	switch call.FunctionName() {
	case "all", "exists", "exists_one", "existsOne":
		count = len(call.Args()) - 1
	case "transformList", "transformMap", "transformMapEntry":
		count = 2
	case "map", "filter", "optMap", "optFlatMap", "sortBy":
	default:
		return nil
	}
	for _, arg := range call.Args()[:count] {
		names = append(names, arg.AsIdent())
	}
	return names
}

func (a *analysis) loop(call ast.CallExpr) meaning {
	over, names, function := a.of(call.Target()), loopNames(call), call.FunctionName()
	item := a.member(over, anyStep, true)
	item.optional = false
	switch {
	case function == "optMap" || function == "optFlatMap":
		item = meaning{shape: over.shape, path: over.path}
		a.reads = append(a.reads, over.path)
	case over.shape.Kind == shape.List && function != "filter" && over.path != nil:
		a.reads = append(a.reads, item.path.to(membership))
	default:
		a.reads = append(a.reads, over.path)
	}
	if over.shape.Kind == shape.Map && len(names) == 1 && !over.optional {
		item = ofKind(shape.String)
	}
	outer := a.names
	a.names = map[string]meaning{names[0]: ofKind(shape.Any), names[len(names)-1]: item}
	for name, m := range outer {
		if !slices.Contains(names, name) {
			a.names[name] = m
		}
	}
	var body meaning
	for _, arg := range call.Args()[len(names):] {
		body = a.use(arg)
	}
	a.names, a.mayFail = outer, a.mayFail || function == "transformMapEntry"
	switch function {
	case "all", "exists", "exists_one", "existsOne":
		return ofKind(shape.Bool)
	case "filter":
		return meaning{shape: &shape.Shape{Kind: shape.List, Elem: item.shape}}
	case "optMap", "optFlatMap":
		return meaning{shape: body.shape, optional: true}
	default:
		return ofKind(shape.Any)
	}
}

var (
	// neverFail are the functions that have a result for all values of the right types.
	neverFail = []string{
		operators.Equals, operators.NotEquals, operators.LogicalAnd, operators.LogicalOr, operators.LogicalNot, operators.In,
		operators.Conditional, operators.Less, operators.LessEquals, operators.Greater, operators.GreaterEquals,
		"orValue", "or", "hasValue", "startsWith", "endsWith", "contains", "size", "lowerAscii", "upperAscii", "trim",
		"replace", "split", "image", "dyn", "isQuantity",
	}
	giveText = []string{
		"string", "lowerAscii", "upperAscii", "trim", "replace", "substring", "charAt", "join", "format", "find", "quote",
	}
	giveInts  = []string{"int", "size", "indexOf", "lastIndexOf", "asInteger"}
	giveBools = []string{
		operators.Equals, operators.NotEquals, operators.LogicalAnd, operators.LogicalOr, operators.LogicalNot, operators.In,
		operators.Less, operators.LessEquals, operators.Greater, operators.GreaterEquals,
		"bool", "hasValue", "startsWith", "endsWith", "contains", "matches",
	}
)

func resultOf(function string, operands []meaning) meaning {
	switch {
	case slices.Contains(giveText, function):
		return ofKind(shape.String)
	case slices.Contains(giveInts, function):
		return ofKind(shape.Int)
	case slices.Contains(giveBools, function):
		return ofKind(shape.Bool)
	}
	switch function {
	case "image":
		return meaning{shape: &shape.Shape{Kind: shape.Map, Elem: &shape.Shape{Kind: shape.String}}}
	case "split", "findAll":
		return meaning{shape: &shape.Shape{Kind: shape.List, Elem: &shape.Shape{Kind: shape.String}}}
	case "orValue":
		return common(meaning{shape: asText(operands[0].shape)}, meaning{shape: asText(operands[1].shape), optional: operands[1].optional})
	case operators.Conditional:
		return common(operands[1:]...)
	case operators.Add, operators.Subtract, operators.Multiply, operators.Divide, operators.Modulo, operators.Negate, "or", "dyn":
		return common(operands...)
	default:
		return ofKind(shape.Any)
	}
}

// asText returns the shape of a value as an expression sees it.
func asText(s *shape.Shape) *shape.Shape {
	if s.Kind == shape.Quantity {
		return &shape.Shape{Kind: shape.String}
	}
	return s
}
