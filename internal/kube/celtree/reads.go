package celtree

import (
	"slices"

	"github.com/google/cel-go/cel"
	"github.com/google/cel-go/common/ast"
	"github.com/google/cel-go/common/operators"
	"github.com/google/cel-go/common/types"
)

// Reads holds, for each variable, the paths in it that an expression may read. A
// path includes everything below it, so the empty path is the whole variable.
type Reads map[string][][]string

// Nodes returns every node of an expression.
func Nodes(checked *cel.Ast) []ast.NavigableExpr {
	return ast.MatchDescendants(ast.NavigateAST(checked.NativeRep()), ast.AllMatcher())
}

// ReadsOf finds what an expression reads.
func ReadsOf(checked *cel.Ast) Reads {
	reads := Reads{}
	for _, node := range Nodes(checked) {
		if node.Kind() == ast.IdentKind && !isLoopVariable(node) {
			reads[node.AsIdent()] = append(reads[node.AsIdent()], pathRead(node))
		}
	}
	return reads
}

func isLoopVariable(ident ast.NavigableExpr) bool {
	child := ident
	for parent, ok := child.Parent(); ok; parent, ok = child.Parent() {
		if parent.Kind() == ast.ComprehensionKind {
			loop := parent.AsComprehension()
			variables := []string{loop.IterVar(), loop.IterVar2(), loop.AccuVar()}
			isOutside := loop.IterRange().ID() == child.ID() || loop.AccuInit().ID() == child.ID()
			if !isOutside && slices.Contains(variables, ident.AsIdent()) {
				return true
			}
		}
		child = parent
	}
	return false
}

// pathRead returns the constant keys that are applied to a variable. For object.metadata["name"] those
// are metadata and name.
func pathRead(node ast.NavigableExpr) []string {
	var path []string
	for parent, ok := node.Parent(); ok; parent, ok = node.Parent() {
		if parent.Kind() == ast.SelectKind {
			path = append(path, parent.AsSelect().FieldName())
			node = parent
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
