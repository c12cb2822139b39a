package engine

import (
	"maps"
	"slices"
	"strings"

	"go.yaml.in/yaml/v3"

	"graft.sh/graft/internal/engine/policy"
	"graft.sh/graft/internal/yamldoc"
)

// A syntax says how one action is written.
type syntax struct {
	// compile reads the action for a target of shape c.shape.
	compile func(c *compiler, source *ruleSource) (Action, error)
	// validates is set if the action only checks the object. It then applies to DELETE and CONNECT
	// too.
	validates bool
	// options are the further fields that its rule may have.
	options []string
}

var actions = map[string]syntax{
	"set":     {compile: compileSet, options: []string{"first"}},
	"default": {compile: compileDefault, options: []string{"first"}},
	"append":  {compile: compileAppend, options: []string{"first", "separator"}},
	"remove":  {compile: compileRemove},
	"sidecar": {compile: compileSidecar, options: []string{"first"}},
	"images":  {compile: compileImages, options: []string{"keep", "record", "pins"}},
	"lineage": {compile: compileLineage},
	"require": {compile: compileRequire, validates: true, options: []string{"message", "action"}},
}

// A ruleSource is a rule as written.
type ruleSource struct {
	name             string
	action           string
	syntax           syntax
	node             *yaml.Node
	when, each, body *yaml.Node
}

func readRule(node *yaml.Node) (*ruleSource, error) {
	source := &ruleSource{node: node}
	fields := yamldoc.Fields{
		"name": policy.ReadName(&source.name),
		"when": yamldoc.Keep(&source.when),
		"each": yamldoc.Keep(&source.each),
	}
	for name, written := range actions {
		fields[name] = func(body *yaml.Node) error {
			if source.body != nil {
				return yamldoc.Errorf(body, "a rule has one action; put %s in a rule of its own", name)
			}
			source.action, source.syntax, source.body = name, written, body
			return nil
		}
		for _, option := range written.options {
			fields[option] = func(*yaml.Node) error { return nil } // its action reads it
		}
	}
	if err := fields.Read(node, "name"); err != nil {
		return nil, err
	}
	if source.body == nil {
		known := strings.Join(Actions(), ", ")
		return nil, yamldoc.Errorf(node, "the rule has no action; give it one of %s", known)
	}
	return source, source.checkOptions()
}

// checkOptions refuses an option that belongs to other actions.
func (s *ruleSource) checkOptions() error {
	for key, value := range yamldoc.Pairs(s.node) {
		takers := slices.DeleteFunc(Actions(), func(name string) bool {
			return !slices.Contains(actions[name].options, key.Value)
		})
		if len(takers) > 0 && !slices.Contains(takers, s.action) {
			return yamldoc.Errorf(value, "%s goes only with %s", key.Value, strings.Join(takers, ", "))
		}
	}
	return nil
}

// readOptions reads those of an action's options that the rule has.
func (s *ruleSource) readOptions(options yamldoc.Fields) error {
	for key, value := range yamldoc.Pairs(s.node) {
		if read := options[key.Value]; read != nil {
			if err := read(value); err != nil {
				return err
			}
		}
	}
	return nil
}

// Actions returns the name of each action.
func Actions() []string { return slices.Sorted(maps.Keys(actions)) }
