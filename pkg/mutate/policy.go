package mutate

import (
	"context"
	"iter"

	"graft.sh/graft/internal/engine/policy"
	"graft.sh/graft/internal/engine/rules"
)

// A Policy is a compiled policy. Many goroutines may run it at once.
type Policy struct {
	policy.Spec
	// Warnings are about rules that load, but may not do what was meant.
	Warnings []string

	rules  map[Resource][]*rules.Rule
	common rules.Common
}

// Load compiles the policies in a file. An error gives file, line and cause.
func Load(file string, data []byte) (policies []*Policy, _ error) {
	for p, err := range LoadEach(context.Background(), file, data) {
		if err != nil {
			return nil, err
		}
		policies = append(policies, p)
	}
	return policies, nil
}

// LoadEach is like [Load], but yields one policy at a time, and stops when ctx ends. After an error
// the file as a whole is unfit, including the policies that came before it.
func LoadEach(ctx context.Context, file string, data []byte) iter.Seq2[*Policy, error] {
	return func(yield func(*Policy, error) bool) {
		for p, err := range rules.Load(ctx, file, data) {
			if err != nil {
				yield(nil, err)
			} else if !yield(&Policy{Spec: p.Spec, Warnings: p.Warnings, rules: p.Rules, common: p.Common}, nil) {
				return
			}
		}
	}
}

// Matches reports whether the policy matches a resource at all.
func (p *Policy) Matches(name Resource) bool {
	_, ok := p.rules[name]
	return ok
}
