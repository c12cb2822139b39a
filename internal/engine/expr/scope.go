package expr

import (
	"errors"
	"fmt"
	"maps"
	"regexp"
	"slices"

	"github.com/google/cel-go/cel"
	"github.com/google/cel-go/common/ast"
	"github.com/google/cel-go/common/operators"
	"github.com/google/cel-go/common/types"

	"graft.sh/graft/internal/kube/celtree"
	"graft.sh/graft/internal/kube/resource"
)

// check refuses an expression that uses what the scope does not have.
func (scope Scope) check(checked *cel.Ast, reads celtree.Reads) error {
	for _, name := range slices.Sorted(maps.Keys(scopedVariables)) {
		if reads[name] != nil && !slices.Contains(scope.Variables, name) {
			return fmt.Errorf("%s exists only %s", name, scopedVariables[name])
		}
	}
	for _, node := range celtree.Nodes(checked) {
		if err := scope.checkCall(node); err != nil {
			return err
		}
	}
	return nil
}

var fieldPath = regexp.MustCompile(`^\w+(\.\w+)*$`)

// checkCall refuses a use of lookup, list or call that the policy does not declare.
func (scope Scope) checkCall(node ast.NavigableExpr) error {
	if node.Kind() != ast.CallKind || !slices.Contains([]string{"lookup", "list", "call"}, node.AsCall().FunctionName()) {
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
	if function == "lookup" && isComparedWithNull(node) {
		return errors.New("lookup gives an optional, which is never null; use .hasValue()")
	}
	args := node.AsCall().Args()[2:]
	if len(args) == 3 {
		if !fieldPath.MatchString(text(args[1].AsLiteral())) {
			return errors.New("the third argument of list must be field names in quotes, such as 'spec.rules.host'")
		}
		args = args[:1]
	}
	if err := scope.checkLookup(string(name), args); err != nil {
		return fmt.Errorf("%s(%q): %w", function, string(name), err)
	}
	return nil
}

// checkLookup is given the arguments for the namespace and, except in a list, the name.
func (scope Scope) checkLookup(spelling string, args []ast.Expr) error {
	of, err := resource.Parse(spelling)
	if err != nil {
		return err
	}
	var constants [2]string // what is not constant stays empty, and may be anything
	for i, arg := range args {
		constants[i] = text(arg.AsLiteral())
	}
	if !slices.ContainsFunc(scope.Lookups, func(s resource.Selection) bool {
		return s.Resource == of && s.MayHold(constants[0], constants[1])
	}) {
		return errors.New("add it to the policy's lookups")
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
