package engine

import (
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strings"

	"graft.sh/graft/internal/engine/expr"
	"graft.sh/graft/internal/jsontree"
	"graft.sh/graft/internal/kube/shape"
)

var (
	plainKey  = regexp.MustCompile(`^\.?([^.\[\]]+)`)
	lastKey   = regexp.MustCompile(`(?s)^\.?(.*)`)
	quotedKey = regexp.MustCompile(`^\.?\[(?:"([^"]*)"|'([^']*)')\]`)
	selector  = regexp.MustCompile(`^\[(?:\*|(\w+)=(?:"([^"]*)"|'([^']*)'|([^\]]*)))\]`)
	index     = regexp.MustCompile(`^\[\d+\]`)
)

// A pathReader reads a path that starts at a value of some shape.
type pathReader struct {
	Path
	// rest is what is left of the text. Masked is the same, with nothing in it that belongs to an expression.
	rest, masked string
	// compile is nil where keys are taken as they stand.
	compile func(string) (*expr.Expr, error)
}

func parsePath(text string, s *shape.Shape, compile func(string) (*expr.Expr, error)) (Path, error) {
	r := pathReader{Path{Shape: s}, text, text, compile}
	if text == "" || strings.HasPrefix(text, "/") {
		return r.Path, fmt.Errorf("%q is not a path; write one such as metadata.labels.team", text)
	}
	if compile != nil {
		r.masked = expr.Mask(text)
	}
	for r.rest != "" && text != "." {
		if err := r.step(); err != nil {
			return r.Path, fmt.Errorf("path %s: %w", text, err)
		}
	}
	return r.Path, nil
}

// take returns the groups of a pattern that the rest starts with, and moves past it. It returns nil if there is none.
func (r *pathReader) take(pattern *regexp.Regexp) (groups []string) {
	bounds := pattern.FindStringSubmatchIndex(r.masked)
	if bounds == nil {
		return nil
	}
	for pair := range slices.Chunk(bounds, 2) {
		groups = append(groups, r.rest[max(pair[0], 0):max(pair[1], 0)])
	}
	r.rest, r.masked = r.rest[bounds[1]:], r.masked[bounds[1]:]
	return groups
}

func (r *pathReader) step() error {
	if m := r.take(quotedKey); m != nil {
		return r.member(m[1] + m[2])
	}
	if m := r.take(selector); m != nil {
		if strings.Contains(expr.Mask(m[4]), "*") {
			return errors.New("a value is compared whole; for a pattern, use each and when")
		}
		return r.items(m[1], m[2]+m[3]+m[4])
	}
	switch {
	case index.MatchString(r.masked):
		return errors.New("a position would mean another item on the next pass; choose items with [name=value] or [*]")
	case !plainKey.MatchString(r.masked):
		return fmt.Errorf(`expected a field, ["key"], [name=value] or [*] at %q`, r.rest)
	case r.Shape.Kind == shape.Map: // a label's key may hold dots, and nothing can follow it
		return r.member(r.take(lastKey)[1])
	case r.Shape.Kind == shape.List:
		return fmt.Errorf("%s is inside the items of a list; choose them with [name=value] or [*]", r.take(plainKey)[1])
	default:
		return r.member(r.take(plainKey)[1])
	}
}

func (r *pathReader) items(key, value string) (err error) {
	if err := r.Shape.Accepts(jsontree.Array); err != nil {
		return err
	}
	step := Step{Items: true, Key: key}
	if step.Value, step.Computed, err = r.text(value); err != nil {
		return err
	}
	r.Steps, r.Shape = append(r.Steps, step), r.Shape.Item()
	if key != "" {
		_, err = r.Shape.Member(key)
	}
	return err
}

func (r *pathReader) member(key string) (err error) {
	var step Step
	if r.compile != nil && r.Shape.Kind == shape.Map {
		key, step.Prefix = strings.CutSuffix(key, "*")
	}
	if step.Key, step.Computed, err = r.text(key); err != nil {
		return err
	}
	field := r.Shape.Field("")
	switch {
	case step.Computed != nil && field == nil:
		return fmt.Errorf("the name of a field of %s cannot be an expression", r.Shape.Type)
	case step.Computed == nil && !step.Prefix:
		field, err = r.Shape.Member(step.Key)
	}
	r.Steps, r.Shape = append(r.Steps, step), field
	return err
}

// text returns a key or value as a constant or, if it has an expression, as a Text.
func (r *pathReader) text(source string) (string, *expr.Text, error) {
	if r.compile == nil || !strings.Contains(source, "${") {
		return source, nil, nil
	}
	text, err := expr.ParseText(source, r.compile)
	if err != nil {
		return "", nil, err
	}
	if constant, ok := text.Constant(); ok {
		return constant, nil, nil
	}
	return "", text, nil
}
