package export

import (
	"slices"

	"github.com/google/cel-go/common/ast"
	"github.com/google/cel-go/common/operators"

	"graft.sh/graft/internal/engine/expr"
	"graft.sh/graft/internal/kube/shape"
)

// On an UPDATE of a Pod, the webhook skips a rule that fails where it could only have restored the spec. CEL cannot
// catch an error. So the export asks first whether an expression will have a result, and that condition is its guard.

// unknown stands for a guard that cannot be written.
const unknown code = "unknown"

// both is [and] for guards.
func both(guards ...code) code {
	if slices.Contains(guards, unknown) {
		return unknown
	}
	return and(guards...)
}

// A guardWriter writes the guards of the parts of one expression. A guard itself never fails.
type guardWriter struct {
	*generator
	view  view
	parts map[int64]finding
}

func (w guardWriter) text(e ast.Expr) code {
	return w.rewrite(ast.NewExprFactory().CopyExpr(e), w.view).atom()
}

func (w guardWriter) guardOfAll(parts []ast.Expr) code {
	var guards []code
	for _, part := range parts {
		guards = append(guards, w.guard(part))
	}
	return both(guards...)
}

func (w guardWriter) guard(e ast.Expr) code {
	const longest = 4000 // each level of && and || doubles it
	guard := unknown
	switch name, isVariable := variableName(e); {
	case !w.parts[e.ID()].mayFail:
		return yes
	case isVariable:
		return w.declared(name, w.view).guard
	case e.Kind() == ast.SelectKind:
		guard = w.guardOfMember(e.AsSelect().Operand(), e.AsSelect().FieldName())
	case e.Kind() == ast.ListKind:
		guard = w.guardOfAll(e.AsList().Elements())
	case e.Kind() == ast.CallKind:
		guard = w.guardOfCall(e.AsCall())
	}
	if len(guard) > longest {
		return unknown
	}
	return guard
}

func (w guardWriter) guardOfMember(holder ast.Expr, field string) code {
	switch of := w.parts[holder.ID()]; {
	case of.optional || isSurelyThere(of.shape, field):
		return w.guard(holder)
	case of.shape.Kind == shape.Struct || of.shape.Kind == shape.Map:
		return both(w.guard(holder), codef("has(%s.%s)", w.text(holder), code(field)))
	default:
		return unknown
	}
}

func (w guardWriter) guardOfCall(call ast.CallExpr) code {
	operands := operandsOf(call)
	switch name := call.FunctionName(); {
	case name == operators.Has:
		return w.guard(operands[0].AsSelect().Operand())
	case name == operators.Index:
		return both(w.guardOfAll(operands), w.hasIndex(operands[0], operands[1]))
	case name == operators.LogicalAnd, name == operators.LogicalOr:
		return w.guardOfLogic(name, termsOf(name, operands))
	case name == operators.Conditional:
		if w.guardOfAll(operands) == unknown {
			return unknown
		}
		return and(w.guard(operands[0]), choose(w.text(operands[0]), w.guard(operands[1]), w.guard(operands[2])))
	case name == "value":
		return both(w.guard(operands[0]), w.text(operands[0])+".hasValue()")
	case (name == "orValue" || name == "or") && w.guard(operands[1]) != unknown:
		return both(w.guard(operands[0]), or(w.text(operands[0])+".hasValue()", w.guard(operands[1])))
	case loopNames(call) != nil:
		return w.guardOfLoop(call)
	case name == operators.OptIndex, name == operators.OptSelect, (&analysis{parts: w.parts}).alwaysHasAResult(call):
		return w.guardOfAll(operands)
	default:
		return unknown
	}
}

func (w guardWriter) hasIndex(holder, index ast.Expr) code {
	switch of := w.parts[holder.ID()]; {
	case of.optional:
		return yes
	case of.shape.Kind == shape.Map:
		return w.text(index) + " in " + w.text(holder)
	case of.shape.Kind == shape.List:
		return codef("%s[?%s].hasValue()", w.text(holder), w.text(index))
	default:
		return unknown
	}
}

// termsOf gives a, b and c for a && b && c.
func termsOf(operator string, operands []ast.Expr) (terms []ast.Expr) {
	for _, operand := range operands {
		if call := operand.AsCall(); call.FunctionName() == operator {
			terms = append(terms, termsOf(operator, call.Args())...)
		} else {
			terms = append(terms, operand)
		}
	}
	return terms
}

// guardOfLogic holds if every term has a result, or one settles the whole.
func (w guardWriter) guardOfLogic(operator string, terms []ast.Expr) code {
	ways := []code{w.guardOfAll(terms)}
	if ways[0] == unknown {
		return unknown
	}
	for _, term := range terms {
		ways = append(ways, w.settles(term, operator == operators.LogicalOr))
	}
	return or(ways...)
}

func (w guardWriter) settles(term ast.Expr, result bool) code {
	if result {
		return and(w.guard(term), w.text(term))
	}
	return and(w.guard(term), not(w.text(term)))
}

func (w guardWriter) guardOfLoop(call ast.CallExpr) code {
	names, name := loopNames(call), call.FunctionName()
	body := call.Args()[len(names)]
	if len(names) > 1 || len(call.Args()) > 2 || w.guard(body) == unknown {
		return unknown
	}
	list, item := w.text(call.Target()), code(names[0])
	always := codef("%s.all(%s, %s)", list, item, w.guard(body)).unless(w.guard(body) == yes)
	switch name {
	case "all", "exists":
		return both(w.guard(call.Target()), or(always, codef("%s.exists(%s, %s)", list, item, w.settles(body, name == "exists"))))
	case "map", "filter", "exists_one":
		return both(w.guard(call.Target()), always)
	default:
		return unknown
	}
}

// tolerate gives the condition for going on to an expression of the present rule, given its guard.
func (m *mutation) tolerate(guard code) code {
	if !m.isUpdate() || guard == yes {
		return yes
	}
	writes := m.rule.Action.Writes()
	switch {
	case !m.rule.HasEach() && (writes == nil || slices.Contains(writes, "metadata")):
		return yes // a failure is a fault
	case guard == unknown:
		m.refuse("on an UPDATE of a Pod, Graft skips this rule if an expression fails, and the export cannot tell whether it would; %s",
			onlyCreate)
		return yes
	case m.rule.EachContainer && (writes == nil || slices.Contains(writes, "image")):
		stored := containersOf(m.oldObject().at("spec"))
		return or(codef("%s.exists(e, e.name == %s.name && e.?image != %[2]s.?image)", stored, expr.Container), guard)
	default:
		return guard
	}
}

const onlyCreate = "give its match operations: [CREATE]"
