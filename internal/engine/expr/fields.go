package expr

import (
	"slices"

	"github.com/google/cel-go/cel"
	"github.com/google/cel-go/common/ast"

	"graft.sh/graft/internal/kube/celtree"
	"graft.sh/graft/internal/kube/resource"
)

// noteFields tells the scope what an expression reads of the objects that it looks up. It returns the resources of
// which the expression gives a list, if it is a variable: the expressions that use that say what is read.
func (scope Scope) noteFields(checked *cel.Ast) (lists []resource.Name) {
	note := func(of resource.Name, reads []celtree.Read, isList bool) {
		for _, read := range reads {
			switch {
			case len(read.Path) == 0 && read.Use == celtree.Test:
			case len(read.Path) == 0 && read.Use == celtree.Result && isList && scope.isVariable:
				lists = append(lists, of)
			default:
				scope.Reads(of, read.Path)
			}
		}
	}
	for _, node := range celtree.Nodes(checked) {
		switch function := node.AsCall().FunctionName(); {
		case function == "lookup":
			note(resourceOf(node), celtree.ReadsOfValue(node), false)
		case function == "list":
			note(resourceOf(node), celtree.ReadsOfItems(node), true)
			if args := node.AsCall().Args(); len(args) > 3 {
				scope.Reads(resourceOf(node), Filter{Path: text(args[3].AsLiteral())}.Keys())
			}
		case node.AsIdent() == Variables:
			parent, ok := node.Parent()
			for _, variable := range scope.Declared {
				for _, of := range variable.lists {
					if !ok || parent.Kind() != ast.SelectKind {
						scope.Reads(of, nil)
					} else if parent.AsSelect().FieldName() == variable.Name {
						note(of, celtree.ReadsOfItems(parent), true)
					}
				}
			}
		}
	}
	slices.SortFunc(lists, resource.Compare)
	return slices.Compact(lists)
}

// resourceOf is for a call that [Scope.checkCall] has passed.
func resourceOf(call ast.Expr) resource.Name {
	of, _ := resource.Parse(text(call.AsCall().Args()[1].AsLiteral()))
	return of
}
