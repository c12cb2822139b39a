package celtree

import (
	"errors"

	"github.com/google/cel-go/cel"
	"github.com/google/cel-go/common/operators"
	"github.com/google/cel-go/common/types"
	"github.com/google/cel-go/common/types/ref"
	"github.com/google/cel-go/common/types/traits"
	"github.com/google/cel-go/interpreter"
)

// CEL charges a comparison by the length of its operands, whatever their items hold. A list that holds
// another eight times, nine levels deep, costs next to nothing to make and minutes to compare.

// maxComparisons is twice what the cost limit pays for.
const maxComparisons = 2_000_000

var errTooManyComparisons = errors.New("cost limit exceeded: too many values to compare")

// comparers are the functions that compare the items of their arguments.
var comparers = []string{"indexOf", "lastIndexOf", "distinct", "sets.contains", "sets.equivalent", "sets.intersects"}

// Comparisons returns how many values a call may compare, and whether some of those lie deeper than CEL counts.
func Comparisons(function string, args []ref.Val) (_ int, nested bool) {
	var walked ref.Val
	times := 1
	switch function {
	case operators.Equals, operators.NotEquals:
		if args[0].Type() == args[1].Type() && length(args[0]) == length(args[1]) { // others differ at a glance
			walked = args[0]
		}
	case "indexOf", "lastIndexOf":
		walked = args[0]
	case operators.In:
		if length(args[1]) > 0 { // a map has an index
			walked = args[1]
		}
	case "distinct", "sets.contains", "sets.equivalent", "sets.intersects":
		walked, times = args[0], max(1, length(args[len(args)-1]))
	}
	values := count(walked, 0)
	return values * times, values > 1+length(walked)
}

// chargeComparers replaces the costs that some functions bring with them, and that no estimator is asked for.
var chargeComparers = func() cel.ProgramOption {
	charge := func(args []ref.Val, _ ref.Val) *uint64 {
		comparisons, _ := Comparisons("distinct", args)
		return new(uint64(comparisons))
	}
	var options []interpreter.CostTrackerOption
	overloads := []string{"list_distinct", "list_sets_contains_list", "list_sets_equivalent_list", "list_sets_intersects_list"}
	for _, overload := range overloads {
		options = append(options, interpreter.OverloadCostTracker(overload, charge))
	}
	return cel.CostTrackerOptions(options...)
}()

// count adds the values in a value to sum, counting a shared part each time. It stops past maxComparisons.
func count(value ref.Val, sum int) int {
	const bytesPerValue = 64
	sum++
	switch v := value.(type) {
	case object:
		sum += len(v.node.JSON()) / bytesPerValue
	case *types.Optional:
		if v.HasValue() {
			sum = count(v.GetValue(), sum)
		}
	case traits.Mapper:
		for keys := v.Iterator(); sum <= maxComparisons && keys.HasNext() == types.True; {
			sum = count(v.Get(keys.Next()), sum)
		}
	case traits.Lister:
		for items := v.Iterator(); sum <= maxComparisons && items.HasNext() == types.True; {
			sum = count(items.Next(), sum)
		}
	}
	return sum
}

func checkComparisons(function string, args ...ref.Val) error {
	if comparisons, _ := Comparisons(function, args); comparisons > maxComparisons {
		return errTooManyComparisons
	}
	return nil
}

// A boundedComparison is a == b, a != b or a in b.
type boundedComparison struct {
	interpreter.InterpretableCall
	left, right interpreter.InterpretableV2
}

func (c boundedComparison) Eval(vars interpreter.Activation) ref.Val {
	return c.Exec(interpreter.AsFrame(vars))
}

func (c boundedComparison) Exec(frame *interpreter.ExecutionFrame) ref.Val {
	left := c.left.Exec(frame)
	if types.IsUnknownOrError(left) {
		return left
	}
	right := c.right.Exec(frame)
	if types.IsUnknownOrError(right) {
		return right
	}
	if err := checkComparisons(c.Function(), left, right); err != nil {
		return types.WrapErr(err)
	}
	switch container, isContainer := right.(traits.Container); {
	case c.Function() == operators.Equals:
		return types.Equal(left, right)
	case c.Function() == operators.NotEquals:
		return types.Bool(types.Equal(left, right) != types.True)
	case isContainer:
		return container.Contains(left)
	default:
		return types.NoSuchOverloadErr()
	}
}
