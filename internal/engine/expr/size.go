package expr

import (
	"regexp/syntax"
	"slices"

	"github.com/google/cel-go/cel"
	"github.com/google/cel-go/common/ast"
	"github.com/google/cel-go/common/types"

	"graft.sh/graft/internal/kube/celtree"
)

// What the parts of a compiled expression take up, in bytes.
const (
	programSize     = 4 << 10
	pathSize        = 96
	characterSize   = 40
	nodeSize        = 160
	instructionSize = 64
)

func sizeOfSource(source string) int { return programSize + characterSize*len(source) }

// sizeOfTree estimates what a parsed expression adds to that. The type checker cannot be interrupted,
// so the two ways in which its work outgrows the text are counted here too.
func sizeOfTree(parsed *cel.Ast) (size int) {
	var generic, computedKeys int
	for _, node := range celtree.Nodes(parsed) {
		size += nodeSize
		switch node.Kind() {
		case ast.CallKind:
			generic++
			size += sizeOfPatterns(node.AsCall())
		case ast.ListKind:
			if node.AsList().Size() == 0 {
				generic++
			}
		case ast.MapKind:
			generic++
			if slices.ContainsFunc(node.AsMap().Entries(), hasComputedKey) {
				computedKeys++
			}
		}
	}
	// The checker copies what it knows of all type parameters so far for each new one. And a map such
	// as {x: x} has a type that is twice as long as that of x.
	return size + generic*generic/2 + 1<<min(computedKeys+10, 30)
}

func hasComputedKey(entry ast.EntryExpr) bool {
	return entry.AsMapEntry().Key().Kind() != ast.LiteralKind
}

// sizeOfPatterns covers the regular expression that is compiled along with a call.
func sizeOfPatterns(call ast.CallExpr) (size int) {
	if !slices.Contains([]string{"matches", "find", "findAll"}, call.FunctionName()) {
		return 0
	}
	for _, argument := range call.Args() {
		if pattern, constant := argument.AsLiteral().(types.String); constant {
			if parsed, err := syntax.Parse(string(pattern), syntax.Perl); err == nil {
				size += sizeOfPattern(parsed)
			}
		}
	}
	return size
}

func sizeOfPattern(pattern *syntax.Regexp) int {
	size := instructionSize + 8*len(pattern.Rune)
	if pattern.Op == syntax.OpLiteral {
		size = instructionSize * len(pattern.Rune)
	}
	for _, part := range pattern.Sub {
		size += sizeOfPattern(part)
	}
	return size * max(pattern.Min, pattern.Max, 1)
}
