package expr

import (
	"fmt"
	"slices"

	"github.com/google/cel-go/common/types"
	"github.com/google/cel-go/common/types/ref"

	"graft.sh/graft/internal/display"
	"graft.sh/graft/internal/jsontree"
	"graft.sh/graft/internal/kube/celtree"
)

// A Variable is an expression that others read as variables.NAME.
type Variable struct {
	Name string
	*Expr
}

func indexOf(declared []Variable, name string) int {
	return slices.IndexFunc(declared, func(v Variable) bool { return v.Name == name })
}

// inherit adds to an expression's reads those of the variables that it uses.
func (scope Scope) inherit(reads celtree.Reads) error {
	type read struct{ variable, path string }
	seen, used := map[read]bool{}, map[int]bool{}
	for _, path := range slices.Clone(reads[Variables]) {
		if len(path) == 0 {
			return fmt.Errorf("read a variable by its name, as in %s.tier", Variables)
		}
		at := indexOf(scope.Declared, path[0])
		if at < 0 {
			var names []string
			for _, v := range scope.Declared {
				names = append(names, v.Name)
			}
			return fmt.Errorf("no variable %q is declared before this%s", path[0], display.Hint(path[0], names))
		}
		if used[at] {
			continue
		}
		used[at] = true
		for variable, paths := range scope.Declared[at].reads {
			if err := scope.Charge(pathSize * len(paths)); err != nil {
				return err
			}
			for _, path := range paths {
				if key := (read{variable, fmt.Sprintf("%q", path)}); !seen[key] {
					seen[key] = true
					reads[variable] = append(reads[variable], path)
				}
			}
		}
	}
	return nil
}

// maxHeld bounds the values of one request's variables. Unlike other results, they are all held at once.
const maxHeld = 2 * celtree.MaxValue

// Values works out each variable of one request when it is first read.
type Values struct {
	opaque
	declared []Variable
	// Arrived is what the variables see: the request before any rule changed it.
	Arrived Vars
	values  []ref.Val
	held    int
}

// Declare returns vars with the variables of a policy.
func Declare(vars Vars, declared []Variable) Vars {
	vars.Declared = &Values{declared: declared, Arrived: vars, values: make([]ref.Val, len(declared))}
	arrived := &vars.Declared.Arrived
	arrived.Object, arrived.Request, arrived.Declared = jsontree.Snapshot(vars.Object), jsontree.Snapshot(vars.Request), vars.Declared
	return vars
}

// Get implements traits.Indexer. The compiler has checked the name.
func (v *Values) Get(name ref.Val) ref.Val {
	at := indexOf(v.declared, text(name))
	if v.values[at] == nil {
		v.values[at] = v.compute(v.declared[at])
	}
	return v.values[at]
}

func (v *Values) compute(variable Variable) ref.Val {
	value, _, err := variable.program.Eval((*activation)(&v.Arrived))
	if err == nil {
		size := celtree.Weigh(value)
		v.held += size
		if size > celtree.MaxValue || v.held > maxHeld {
			err = celtree.ErrTooLarge
		}
	}
	if err != nil {
		return types.WrapErr(fmt.Errorf("%s.%s: %w", Variables, variable.Name, err))
	}
	return value
}

// Value implements ref.Val.
func (v *Values) Value() any { return v }
