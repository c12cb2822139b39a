package expr

import (
	"errors"
	"fmt"
	"slices"

	"github.com/google/cel-go/common/ast"
	"github.com/google/cel-go/common/operators"
	"github.com/google/cel-go/common/types"

	"graft.sh/graft/internal/kube/resource"
)

// note records the variable that node reads, and holds node to the scope.
func (e *Expr) note(node ast.NavigableExpr, scope Scope) error {
	if node.Kind() == ast.IdentKind && !isLoopVariable(node) {
		name := node.AsIdent()
		if needs, scoped := scopedVariables[name]; scoped && !slices.Contains(scope.Variables, name) {
			return fmt.Errorf("%s exists only %s", name, needs)
		}
		e.reads[name] = append(e.reads[name], pathRead(node))
	}
	if node.Kind() != ast.CallKind || !slices.Contains([]string{"lookup", "call"}, node.AsCall().FunctionName()) {
		return nil
	}
	function := node.AsCall().FunctionName()
	name, literal := node.AsCall().Args()[1].AsLiteral().(types.String) // Args()[0] is the host
	if !literal {
		return fmt.Errorf("the first argument of %s must be a name in quotes", function)
	}
	if function == "call" {
		if !slices.Contains(scope.Calls, string(name)) {
			return fmt.Errorf("call(%q): the policy's calls do not define it", string(name))
		}
		return nil
	}
	if isComparedWithNull(node) {
		return errors.New("lookup gives an optional, which is never null; use .hasValue()")
	}
	looked, err := resource.Parse(string(name))
	if err == nil && !slices.Contains(scope.Lookups, looked) {
		err = errors.New("add it to the policy's lookups")
	}
	if err != nil {
		return fmt.Errorf("lookup(%q): %w", string(name), err)
	}
	return nil
}

func isComparedWithNull(node ast.NavigableExpr) bool {
	parent, ok := node.Parent()
	if !ok || parent.Kind() != ast.CallKind {
		return false
	}
	call := parent.AsCall()
	return (call.FunctionName() == operators.Equals || call.FunctionName() == operators.NotEquals) &&
		slices.ContainsFunc(call.Args(), func(arg ast.Expr) bool { return arg.AsLiteral() == types.NullValue })
}

func isLoopVariable(ident ast.NavigableExpr) bool {
	child := ident
	for parent, ok := child.Parent(); ok; parent, ok = child.Parent() {
		if parent.Kind() == ast.ComprehensionKind {
			loop := parent.AsComprehension()
			if loop.IterRange().ID() != child.ID() && slices.Contains([]string{loop.IterVar(), loop.IterVar2(), loop.AccuVar()}, ident.AsIdent()) {
				return true
			}
		}
		child = parent
	}
	return false
}

// pathRead follows the constant keys that are applied to a variable.
func pathRead(node ast.NavigableExpr) []string {
	var path []string
	for parent, ok := node.Parent(); ok; parent, ok = node.Parent() {
		if parent.Kind() == ast.SelectKind {
			path, node = append(path, parent.AsSelect().FieldName()), parent
			continue
		}
		if parent.Kind() != ast.CallKind {
			break
		}
		call := parent.AsCall()
		switch call.FunctionName() {
		case "orValue": // the value passes through
		case operators.In:
			if key, constant := call.Args()[0].AsLiteral().(types.String); constant {
				return append(path, string(key))
			}
			return path
		case operators.Index, operators.OptIndex, operators.OptSelect:
			key, constant := call.Args()[1].AsLiteral().(types.String)
			if !constant {
				return path
			}
			path = append(path, string(key))
		default:
			return path
		}
		node = parent
	}
	return path
}
