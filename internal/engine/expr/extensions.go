package expr

import (
	"errors"
	"fmt"

	"github.com/google/cel-go/cel"
	"github.com/google/cel-go/common/types"
	"github.com/google/cel-go/common/types/ref"
	"github.com/google/cel-go/ext"
	"k8s.io/apiserver/pkg/cel/library"

	"graft.sh/graft/internal/jsontree"
	"graft.sh/graft/internal/kube/celtree"
	"graft.sh/graft/internal/yamldoc"
)

// extensions are the general libraries that Kubernetes lacks. Their versions are fixed, so that an
// expression keeps its meaning.
func extensions() []cel.EnvOption {
	function := func(name string, from, to *cel.Type, run func(ref.Val) (ref.Val, error)) cel.EnvOption {
		return cel.Function(name, cel.Overload("graft_"+name, []*cel.Type{from}, to, cel.UnaryBinding(func(value ref.Val) ref.Val {
			result, err := run(value)
			if err != nil {
				return types.WrapErr(fmt.Errorf("%s: %w", name, err))
			}
			return result
		})))
	}
	return []cel.EnvOption{
		ext.Bindings(ext.BindingsVersion(0)), ext.Regex(ext.RegexVersion(0)), ext.Math(ext.MathVersion(2)),
		// The next version has a json.encode whose white space varies from build to build.
		ext.Encoders(ext.EncodersVersion(0)),
		function("json.encode", cel.DynType, cel.StringType, encodeJSON),
		function("json.decode", cel.StringType, cel.DynType, decodeJSON),
		function("yaml.decode", cel.StringType, cel.DynType, decodeYAML),
	}
}

func encodeJSON(value ref.Val) (ref.Val, error) {
	encoded, err := celtree.AppendJSON(nil, value)
	return types.String(encoded), err
}

// maxDecoded bounds the fields and list items of decoded text.
const maxDecoded = 20_000

func decodeJSON(value ref.Val) (ref.Val, error) {
	if jsontree.CountValues(text(value)) > maxDecoded {
		return nil, fmt.Errorf("the text has more than %d fields and list items", maxDecoded)
	}
	tree, err := jsontree.Parse(text(value))
	return celtree.Wrap(tree), err
}

func decodeYAML(value ref.Val) (ref.Val, error) {
	documents, err := yamldoc.Parse([]byte(text(value)), yamldoc.Limits{Bytes: 1 << 20, Values: maxDecoded})
	if located, ok := errors.AsType[*yamldoc.Error](err); ok {
		err = fmt.Errorf("line %d: %w", located.Line, located.Cause)
	}
	switch {
	case err != nil:
		return nil, err
	case len(documents) > 1:
		return nil, errors.New("the text has more than one document")
	case len(documents) == 0:
		return types.NullValue, nil
	default:
		return decodeJSON(types.String(yamldoc.JSON(documents[0])))
	}
}

// costs adds to Kubernetes' costs those of the functions whose work grows with their values.
type costs struct{ library.CostEstimator }

func (c *costs) CallCost(function, overload string, args []ref.Val, result ref.Val) *uint64 {
	const bytesPerUnit, unitsPerValue = 10, 4 // the first is what CEL charges for text
	var cost int
	switch function {
	case "json.encode", "base64.encode", "base64.decode", "math.@min", "math.@max":
		cost = (celtree.Weigh(args[0]) + celtree.Weigh(result)) / bytesPerUnit
	case "json.decode":
		cost = len(text(args[0]))/bytesPerUnit + unitsPerValue*jsontree.CountValues(text(args[0]))
	case "yaml.decode": // the parser is far slower, and aliases make more of the text
		cost = len(text(args[0]))/2 + celtree.Weigh(result)/2
	default:
		var nested bool
		if cost, nested = celtree.Comparisons(function, args); !nested {
			return c.CostEstimator.CallCost(function, overload, args, result)
		}
	}
	return new(uint64(1 + cost)) //nolint:gosec // sizes are not negative
}
