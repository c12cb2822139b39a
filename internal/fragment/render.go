package fragment

import (
	"graft.sh/graft/internal/expr"
	"graft.sh/graft/internal/jsontree"
)

// Render fills in the expressions. The result must not be edited. A value that
// comes out null or as an empty optional is left out; if that is the whole
// fragment, the result is nil.
func (f *Fragment) Render(vars *expr.Vars) (*jsontree.Node, error) {
	if f.constant != nil {
		return f.constant, nil
	}
	text, err := f.appendJSON(make([]byte, 0, 128), vars)
	if err != nil || len(text) == 0 {
		return nil, err
	}
	return jsontree.Literal(string(text)), nil
}

// appendJSON appends the fragment's value, or nothing if it has none.
func (f *Fragment) appendJSON(buf []byte, vars *expr.Vars) ([]byte, error) {
	if f.constant != nil {
		return f.constant.AppendJSON(buf), nil
	}
	if f.text != nil {
		value, err := f.text.Value(vars)
		if err == nil && value != nil {
			buf, err = f.shape.AppendValue(buf, value)
		}
		if err != nil {
			return nil, f.at(err)
		}
		return buf, nil
	}
	buf = append(buf, f.brackets[0])
	first := len(buf)
	for i, kid := range f.kids {
		start := len(buf)
		if start > first {
			buf = append(buf, ',')
		}
		var err error
		if f.keys != nil {
			if buf, err = f.appendKey(buf, f.keys[i], vars); err != nil {
				return nil, f.at(err)
			}
		}
		value := len(buf)
		if buf, err = kid.appendJSON(buf, vars); err != nil {
			return nil, err
		}
		if len(buf) == value {
			buf = buf[:start]
		}
	}
	return append(buf, f.brackets[1]), nil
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
