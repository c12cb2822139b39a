package celtree

import (
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/google/cel-go/cel"
	"github.com/google/cel-go/common/functions"
	"github.com/google/cel-go/common/operators"
	"github.com/google/cel-go/common/types"
	"github.com/google/cel-go/common/types/ref"
	"github.com/google/cel-go/common/types/traits"
	"github.com/google/cel-go/interpreter"
)

// CEL counts the cost of a function after it has run. A few functions can make gigabytes of
// small arguments, so these are stopped before they run.

// MaxValue bounds the bytes of a computed value. It is well above what the API server would store.
const MaxValue = 8 << 20

// ErrTooLarge means that a value would pass [MaxValue].
var ErrTooLarge = fmt.Errorf("the result would be larger than %d MiB", MaxValue>>20)

// itemSize is the least that an item of a list takes up.
const itemSize = 8

// resultSizes estimate the result of each such function from its arguments.
var resultSizes = map[string]func(args []ref.Val) int{
	"replace": func(args []ref.Val) int {
		text := textOf(args[0])
		count := strings.Count(text, textOf(args[1]))
		if most, limited := args[len(args)-1].(types.Int); limited && most >= 0 {
			count = min(count, int(most))
		}
		return len(text) + count*len(textOf(args[2]))
	},
	"regex.replace":    func(args []ref.Val) int { return sizeOfMatches(textOf(args[0]), textOf(args[1]), textOf(args[2])) },
	"regex.extractAll": func(args []ref.Val) int { return sizeOfMatches(textOf(args[0]), textOf(args[1]), "") },
	"join":             func(args []ref.Val) int { return Weigh(args[0]) + length(args[0])*len(textOf(args[len(args)-1])) },
	"flatten":          func(args []ref.Val) int { return Weigh(args[0]) },
	"format": func(args []ref.Val) int {
		size := Weigh(args[1])
		for _, match := range precision.FindAllStringSubmatch(textOf(args[0]), -1) {
			digits, _ := strconv.Atoi(match[1]) // out of range gives the largest
			size += min(digits, MaxValue)
		}
		return size
	},
}

var precision = regexp.MustCompile(`%\.(\d+)`)

// sizeOfMatches estimates what it takes to find every match of a pattern, and to replace each.
func sizeOfMatches(text, pattern, replacement string) int {
	groups := len(text) * (1 + strings.Count(replacement, `\`))
	each := len(replacement) + 3*itemSize + 2*itemSize*(1+strings.Count(pattern, "("))
	if most := groups + each*(len(text)+1); most <= MaxValue {
		return most
	}
	compiled, err := regexp.Compile(pattern)
	if err != nil {
		return 0 // the function itself reports that
	}
	return groups + each*len(compiled.FindAllStringIndex(text, MaxValue/each+1))
}

func checkCall(function string, args []ref.Val) error {
	if resultSize := resultSizes[function]; resultSize != nil && resultSize(args) > MaxValue {
		return ErrTooLarge
	}
	return checkComparisons(function, args...)
}

// bounded returns an environment with those checks before its functions.
func bounded(env *cel.Env) (*cel.Env, error) {
	var options []cel.EnvOption
	declarations := env.Functions()
	for _, name := range slices.AppendSeq(slices.Clone(comparers), maps.Keys(resultSizes)) {
		declaration := declarations[name]
		if declaration == nil {
			continue
		}
		bindings, err := declaration.Bindings()
		if err != nil {
			return nil, err
		}
		for _, overload := range declaration.OverloadDecls() {
			original := bindings[slices.IndexFunc(bindings, func(b *functions.Overload) bool { return b.Operator == overload.ID() })]
			checked := cel.FunctionBinding(func(args ...ref.Val) ref.Val {
				switch err := checkCall(name, args); {
				case err != nil:
					return types.WrapErr(fmt.Errorf("%s: %w", name, err))
				case original.Unary != nil:
					return original.Unary(args[0])
				case original.Binary != nil:
					return original.Binary(args[0], args[1])
				default:
					return original.Function(args...)
				}
			})
			declare := cel.Overload
			if overload.IsMemberFunction() {
				declare = cel.MemberOverload
			}
			options = append(options, cel.Function(name, declare(overload.ID(), overload.ArgTypes(), overload.ResultType(), checked)))
		}
	}
	return env.Extend(options...)
}

// Weigh returns the bytes of a value, or some number above [MaxValue].
func Weigh(value ref.Val) int { return weigh(value, 0) }

// weigh adds the bytes of a value to size, counting a shared part each time. It stops past [MaxValue].
func weigh(value ref.Val, size int) int {
	size += itemSize
	switch v := value.(type) {
	case types.String:
		size += len(v)
	case types.Bytes:
		size += len(v)
	case object:
		size += len(v.node.JSON())
	case *types.Optional:
		if v.HasValue() {
			size = weigh(v.GetValue(), size)
		}
	case traits.Mapper:
		for keys := v.Iterator(); size <= MaxValue && keys.HasNext() == types.True; {
			key := keys.Next()
			size = weigh(v.Get(key), weigh(key, size))
		}
	case traits.Lister:
		for items := v.Iterator(); size <= MaxValue && items.HasNext() == types.True; {
			size = weigh(items.Next(), size)
		}
	}
	return size
}

func textOf(value ref.Val) string {
	text, _ := value.(types.String)
	return string(text)
}

func length(value ref.Val) int {
	list, isList := value.(traits.Lister)
	if !isList {
		return 0
	}
	size, _ := list.Size().(types.Int)
	return int(size)
}

// Program plans a checked expression of an environment from [NewEnvironment].
func Program(env *cel.Env, checked *cel.Ast, options ...cel.ProgramOption) (cel.Program, error) {
	options = append(options, chargeComparers, cel.CustomDecoratorV2(boundOperators), chargeLoops, watchLoops(checked))
	return env.Program(checked, options...)
}

func boundOperators(step interpreter.InterpretableV2) (interpreter.InterpretableV2, error) {
	if call, ok := step.(interpreter.InterpretableCall); ok {
		switch call.Function() {
		case operators.Equals, operators.NotEquals, operators.In:
			return boundedComparison{call, call.Args()[0], call.Args()[1]}, nil
		}
		if _, isOperator := operators.FindReverse(call.Function()); !isOperator || call.Function() == operators.Add {
			return builder{call}, nil
		}
	}
	return step, nil
}
