package fragment

import (
	"graft.sh/graft/internal/engine/expr"
	"graft.sh/graft/internal/jsontree"
	"graft.sh/graft/internal/kube/celtree"
)

// Render fills in the expressions. The result must not be edited.
//
// A value that comes out null or as an empty optional is left out, and so is a map or list that this
// leaves empty. A list item that loses a field in this way is left out whole, because the rest could
// mean something else: a toleration with no key tolerates every taint. A container is the exception,
// and is kept. If nothing at all is left, the result is nil.
func (f *Fragment) Render(vars *expr.Vars) (*jsontree.Node, error) {
	if f.constant != nil {
		return f.constant, nil
	}
	text, _, err := f.appendJSON(make([]byte, 0, 128), vars)
	if err != nil || len(text) == 0 {
		return nil, err
	}
	return jsontree.Literal(string(text)), nil
}

// appendJSON appends the fragment's value, or nothing if it has none. hasGap reports that the value,
// or a field of it, was left out.
func (f *Fragment) appendJSON(buf []byte, vars *expr.Vars) (_ []byte, hasGap bool, err error) {
	switch {
	case f.constant != nil:
		return f.constant.AppendJSON(buf), false, nil
	case f.text == nil:
		return f.appendKids(buf, vars)
	}
	value, err := f.text.Value(vars)
	if err == nil && value != nil {
		buf, err = f.shape.AppendValue(buf, value)
	}
	if err != nil {
		return nil, false, f.at(err)
	}
	return buf, value == nil, nil
}

func (f *Fragment) appendKids(buf []byte, vars *expr.Vars) (_ []byte, hasGap bool, err error) {
	buf = append(buf, f.brackets[0])
	first := len(buf)
	isList := f.brackets == "[]"
	for i, kid := range f.kids {
		start := len(buf)
		if start > first {
			buf = append(buf, ',')
		}
		if !isList {
			if buf, err = f.appendKey(buf, f.keys[i], vars); err != nil {
				return nil, false, f.at(err)
			}
		}
		valueStart := len(buf)
		var kidHasGap bool
		if buf, kidHasGap, err = kid.appendJSON(buf, vars); err != nil {
			return nil, false, err
		}
		if len(buf) > celtree.MaxValue {
			return nil, false, f.at(celtree.ErrTooLarge)
		}
		if len(buf) == valueStart || (isList && kidHasGap && kid.shape.Type != "Container") {
			buf = buf[:start]
		}
		hasGap = hasGap || (kidHasGap && !isList)
	}
	if len(buf) == first && len(f.kids) > 0 {
		return buf[:first-1], true, nil
	}
	return append(buf, f.brackets[1]), hasGap, nil
}

func (f *Fragment) appendKey(buf []byte, text *expr.Text, vars *expr.Vars) ([]byte, error) {
	key, constant := text.Constant()
	if !constant {
		var err error
		if key, err = text.Render(vars); err != nil {
			return nil, err
		}
		if _, err := f.shape.Member(key); err != nil {
			return nil, err
		}
	}
	return append(jsontree.AppendQuoted(buf, key), ':'), nil
}
