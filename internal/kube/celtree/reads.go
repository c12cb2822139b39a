package celtree

import (
	"cmp"
	"slices"

	"github.com/google/cel-go/cel"
	"github.com/google/cel-go/common/ast"
	"github.com/google/cel-go/common/operators"
	"github.com/google/cel-go/common/types"
)

// Reads holds, for each variable, what an expression may read of it.
type Reads map[string][]Read

// A Read is of a path and everything below it, so the empty path is the whole variable.
type Read struct {
	Path []string
	Use  Use
}

// A Use is what an expression does with a value, as far as that is known.
type Use int

// The uses.
const (
	AnyUse Use = iota
	// Test asks only whether the value is there, with has.
	Test
	// NoNumber uses it in a way that no number can be used.
	NoNumber
	// Result gives it as the result of the whole expression.
	Result
)

// Nodes returns every node of an expression.
func Nodes(checked *cel.Ast) []ast.NavigableExpr {
	return ast.MatchDescendants(ast.NavigateAST(checked.NativeRep()), ast.AllMatcher())
}

// ReadsOf finds what an expression reads.
func ReadsOf(checked *cel.Ast) Reads {
	reads := Reads{}
	for _, node := range Nodes(checked) {
		if node.Kind() == ast.IdentKind && loopOf(node, node.AsIdent()) == nil {
			reads[node.AsIdent()] = append(reads[node.AsIdent()], readsAt(node, nil)...)
		}
	}
	return reads
}

// loopOf returns the loop around a node that declares a name, or nil.
func loopOf(node ast.NavigableExpr, name string) ast.ComprehensionExpr {
	for parent, ok := node.Parent(); ok; parent, ok = node.Parent() {
		if parent.Kind() == ast.ComprehensionKind {
			loop := parent.AsComprehension()
			isOutside := loop.IterRange().ID() == node.ID() || loop.AccuInit().ID() == node.ID()
			if !isOutside && slices.Contains([]string{loop.IterVar(), loop.IterVar2(), loop.AccuVar()}, name) {
				return loop
			}
		}
		node = parent
	}
	return nil
}

// ReadsOfValue finds what an expression reads of the value of one of its nodes.
func ReadsOfValue(node ast.NavigableExpr) []Read { return readsAt(node, nil) }

// ReadsOfItems finds what an expression reads of each item of a node that is a list. A read with the use [Result] and no
// path is of a list of such items, which the expression gives.
func ReadsOfItems(node ast.NavigableExpr) (reads []Read) {
	parent, ok := node.Parent()
	if !ok {
		return []Read{{Use: Result}}
	}
	switch call := parent.AsCall(); {
	case call.FunctionName() == "size":
		return nil
	case call.FunctionName() == operators.Index && call.Args()[0].ID() == node.ID():
		reads = readsAt(parent, nil)
		for i := range reads {
			if reads[i].Use == Result { // it is an item, and no list
				reads[i].Use = AnyUse
			}
		}
		return reads
	case parent.Kind() != ast.ComprehensionKind || parent.AsComprehension().IterRange().ID() != node.ID():
		return []Read{{}}
	}
	loop := parent.AsComprehension()
	for _, use := range usesOf(parent, cmp.Or(loop.IterVar2(), loop.IterVar())) {
		if isCollected(use, loop) {
			reads = append(reads, ReadsOfItems(parent)...)
		} else {
			reads = append(reads, readsAt(use, nil)...)
		}
	}
	return reads
}

// usesOf returns the nodes that name one of a loop's variables.
func usesOf(loop ast.NavigableExpr, name string) []ast.NavigableExpr {
	return ast.MatchDescendants(loop, func(node ast.NavigableExpr) bool {
		return node.AsIdent() == name && isSameLoop(loopOf(node, name), loop.AsComprehension())
	})
}

func isSameLoop(a, b ast.ComprehensionExpr) bool {
	return a != nil && a.LoopStep().ID() == b.LoopStep().ID()
}

// isCollected reports whether a loop adds a node to its result, as filter does.
func isCollected(node ast.NavigableExpr, loop ast.ComprehensionExpr) bool {
	list, _ := node.Parent()
	sum, ok := list.Parent()
	return ok && list.Kind() == ast.ListKind && sum.AsCall().FunctionName() == operators.Add &&
		sum.AsCall().Args()[0].AsIdent() == loop.AccuVar() && isSameLoop(loopOf(sum, loop.AccuVar()), loop)
}

// readsAt follows the constant keys that are applied to a node, which is at some path of a variable.
func readsAt(node ast.NavigableExpr, path []string) []Read {
	parent, ok := node.Parent()
	if !ok {
		return []Read{{path, Result}}
	}
	to := func(key string) []string { return append(slices.Clip(path), key) }
	switch call := parent.AsCall(); {
	case parent.Kind() == ast.SelectKind && parent.AsSelect().IsTestOnly():
		return []Read{{to(parent.AsSelect().FieldName()), Test}}
	case parent.Kind() == ast.SelectKind:
		return readsAt(parent, to(parent.AsSelect().FieldName()))
	case call.FunctionName() == "orValue", call.FunctionName() == "value": // the value passes through
		return readsAt(parent, path)
	case call.FunctionName() == "hasValue":
		return []Read{{path, Test}}
	case call.FunctionName() == operators.In && call.Args()[1].ID() == node.ID():
		var reads []Read
		for _, key := range constantsOf(parent, call.Args()[0]) {
			reads = append(reads, Read{to(key), NoNumber})
		}
		if reads != nil {
			return reads
		}
	case slices.Contains(indexers, call.FunctionName()) && call.Args()[0].ID() == node.ID():
		var reads []Read
		if keys := constantsOf(parent, call.Args()[1]); len(keys) == 1 {
			return readsAt(parent, to(keys[0]))
		} else if keys != nil {
			for _, key := range keys {
				reads = append(reads, Read{Path: to(key)})
			}
			return reads
		}
	}
	return []Read{{path, useIn(parent, node)}}
}

var indexers = []string{operators.Index, operators.OptIndex, operators.OptSelect}

// constantsOf returns the texts that an argument of a call can be: a literal, or the items of a list of literals
// that a loop goes over. It returns nil if they are not known.
func constantsOf(call ast.NavigableExpr, argument ast.Expr) (texts []string) {
	const most = 32
	values := []ast.Expr{argument}
	if argument.Kind() == ast.IdentKind {
		loop := loopOf(call, argument.AsIdent())
		if loop == nil || loop.IterVar() != argument.AsIdent() || loop.HasIterVar2() || loop.IterRange().AsList().Size() > most {
			return nil
		}
		values = loop.IterRange().AsList().Elements()
	}
	for _, value := range values {
		text, isText := value.AsLiteral().(types.String)
		if !isText {
			return nil
		}
		texts = append(texts, string(text))
	}
	return texts
}

func useIn(parent, node ast.NavigableExpr) Use {
	isNoNumber := func(e ast.Expr) bool {
		if e.Kind() == ast.ListKind && e.AsList().Size() > 0 {
			e = e.AsList().Elements()[0]
		}
		return e.Kind() == ast.LiteralKind && (e.AsLiteral().Type() == types.StringType || e.AsLiteral().Type() == types.BoolType)
	}
	call := parent.AsCall()
	switch name := call.FunctionName(); {
	case parent.Kind() == ast.ComprehensionKind && parent.AsComprehension().IterRange().ID() == node.ID(),
		slices.Contains(notForNumbers, name),
		slices.Contains(indexers, name) && call.Args()[0].ID() == node.ID(),
		name == operators.In && call.Args()[1].ID() == node.ID(),
		slices.Contains([]string{operators.Equals, operators.NotEquals, operators.In}, name) &&
			slices.ContainsFunc(call.Args(), isNoNumber):
		return NoNumber
	default:
		return AnyUse
	}
}

var notForNumbers = []string{
	operators.LogicalAnd, operators.LogicalOr, operators.LogicalNot,
	"size", "startsWith", "endsWith", "contains", "matches", "split", "lowerAscii", "image", "quantity", "url",
}
