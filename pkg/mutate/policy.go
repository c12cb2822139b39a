package mutate

import (
	"graft.sh/graft/internal/engine/policy"
	"graft.sh/graft/internal/engine/rules"
)

// A Policy is a compiled policy. Many goroutines may run it at once.
type Policy struct {
	policy.Spec
	// Warnings are about rules that load, but may not do what was meant.
	Warnings []string

	rules map[Resource][]*rules.Rule
}

// Load compiles the policies in a file. An error gives file, line and cause.
func Load(file string, data []byte) ([]*Policy, error) {
	loaded, err := rules.Load(file, data)
	if err != nil {
		return nil, err
	}
	policies := make([]*Policy, len(loaded))
	for i, p := range loaded {
		policies[i] = &Policy{Spec: p.Spec, Warnings: p.Warnings, rules: p.Rules}
	}
	return policies, nil
}

// Matches reports whether the policy matches a resource at all.
func (p *Policy) Matches(name Resource) bool {
	_, ok := p.rules[name]
	return ok
}
