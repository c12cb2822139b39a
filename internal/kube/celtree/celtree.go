// Package celtree runs Kubernetes' dialect of CEL directly on lazy JSON trees.
package celtree

import (
	"cmp"
	"context"
	"fmt"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"sync"

	"github.com/google/cel-go/cel"
	"github.com/google/cel-go/common/types"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/version"
	"k8s.io/apiserver/pkg/authentication/user"
	"k8s.io/apiserver/pkg/authorization/authorizer"
	"k8s.io/apiserver/pkg/cel/environment"
	"k8s.io/apiserver/pkg/cel/library"

	"graft.sh/graft/internal/jsontree"
)

// The variables that the API server gives every admission expression.
const (
	Object    = "object"
	OldObject = "oldObject"
	Request   = "request"
	// Authorizer is only for matchConditions.
	Authorizer = "authorizer"
)

// NewEnvironment returns an environment with Kubernetes' libraries and cost limit, the three variables, and
// what some options add.
func NewEnvironment(options ...cel.EnvOption) (*cel.Env, error) {
	for _, name := range []string{Object, OldObject, Request} {
		options = append(options, cel.Variable(name, cel.DynType))
	}
	// The version is fixed, so that an expression means the same on every cluster.
	env, err := environment.MustBaseEnvSet(version.MajorMinor(1, 34)).NewExpressionsEnv().Extend(options...)
	if err != nil {
		return nil, err
	}
	return bounded(env)
}

// conditions is built on first use, so a process that has no expression never pays for it.
var conditions = sync.OnceValues(func() (*cel.Env, error) { return NewEnvironment(cel.Variable(Authorizer, library.AuthorizerType)) })

// A MatchCondition is one of a webhook's matchConditions.
type MatchCondition struct {
	Reads   Reads
	program cel.Program
}

// CompileMatchCondition compiles a condition.
func CompileMatchCondition(source string) (*MatchCondition, error) {
	env, err := conditions()
	if err != nil {
		return nil, err
	}
	checked, issues := env.Compile(source)
	if issues.Err() != nil {
		return nil, issues.Err()
	}
	program, err := Program(env, checked)
	if err != nil {
		return nil, err
	}
	return &MatchCondition{ReadsOf(checked), program}, nil
}

// Holds runs the condition on the request of an AdmissionReview. Only the API server has a real authorizer, so
// each question to that gets the one decision.
func (c *MatchCondition) Holds(request *jsontree.Node, decision authorizer.Decision) (bool, error) {
	decide := func(context.Context, authorizer.Attributes) (authorizer.Decision, string, error) {
		return decision, "", nil
	}
	value, _, err := c.program.Eval(map[string]any{
		Object: Wrap(request.Get(Object)), OldObject: Wrap(request.Get(OldObject)), Request: Wrap(request),
		Authorizer: library.NewAuthorizerVal(&user.DefaultInfo{}, authorizer.AuthorizerFunc(decide)),
	})
	if err != nil {
		return false, err
	}
	holds, ok := value.(types.Bool)
	if !ok {
		return false, fmt.Errorf("the condition gave %s, not true or false", value.Type().TypeName())
	}
	return bool(holds), nil
}

// Quote returns a string literal. It also escapes ${, which Flux would take for one of its variables.
func Quote(text string) string {
	quoted := strconv.Quote(text)
	return "'" + strings.NewReplacer(`\\`, `\\`, `\"`, `"`, `'`, `\'`, `${`, `\x24{`).Replace(quoted[1:len(quoted)-1]) + "'"
}

var plainName = regexp.MustCompile(`^[A-Za-z_]\w*$`)

// IsPlainName reports whether a key can stand after a dot.
func IsPlainName(key string) bool {
	return plainName.MatchString(key) && !slices.Contains([]string{"in", "true", "false", "null"}, key)
}

// Optional returns the expression for what may be at a path in a variable.
func Optional(variable string, path ...string) string {
	for _, key := range path {
		if IsPlainName(key) {
			variable += ".?" + key
		} else {
			variable += "[?" + Quote(key) + "]"
		}
	}
	return variable
}

// Selects returns the condition that the terms of a label selector hold of a variable, which must not be null.
func Selects(terms []metav1.LabelSelectorRequirement, variable string) string {
	tests := []string{}
	for _, term := range terms {
		label := Optional(variable, "metadata", "labels", term.Key)
		test := label + ".hasValue()"
		if len(term.Values) > 0 {
			var values []string
			for _, value := range term.Values {
				values = append(values, Quote(value))
			}
			test = "(" + label + ".orValue('?') in [" + strings.Join(values, ", ") + "])" // no label's value is a question mark
		}
		if term.Operator == metav1.LabelSelectorOpNotIn || term.Operator == metav1.LabelSelectorOpDoesNotExist {
			test = "!" + test
		}
		tests = append(tests, test)
	}
	return cmp.Or(strings.Join(tests, " && "), "true")
}
