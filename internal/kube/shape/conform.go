package shape

import (
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"k8s.io/apimachinery/pkg/api/resource"

	"graft.sh/graft/internal/display"
	"graft.sh/graft/internal/jsontree"
)

// Member describes the member key of a map, or says why there can be none.
func (s *Shape) Member(key string) (*Shape, error) {
	field := s.Field(key)
	switch {
	case field == nil && s.Kind != Struct:
		return nil, fmt.Errorf("expected %s, not a map", s.Kind)
	case field == nil:
		return nil, unknownField{s, key}
	case s.checkKey != nil:
		if problems := s.checkKey(key); len(problems) > 0 {
			return nil, fmt.Errorf("%q is not a legal key: %s", key, brief(problems))
		}
	}
	return field, nil
}

type unknownField struct {
	holder *Shape
	name   string
}

func (u unknownField) Error() string {
	return fmt.Sprintf("%s has no field %q%s", u.holder.Type, u.name, display.Hint(u.name, u.holder.FieldNames()))
}

// MayBeNewer reports whether an error of [Shape.Member] is about a field that a later Kubernetes could have.
// That may lengthen a name, as it did for clusterIPs, but would not add one that looks like a slip of the hand.
func MayBeNewer(err error) bool {
	u, isUnknown := errors.AsType[unknownField](err)
	return isUnknown && !slices.ContainsFunc(u.holder.FieldNames(), func(known string) bool {
		return !strings.HasPrefix(u.name, known) && display.IsSlip(u.name, known)
	})
}

// Accepts says why s cannot hold a map or a list, if it cannot.
func (s *Shape) Accepts(kind jsontree.Kind) error {
	if s.Kind == Any || (kind == jsontree.Array && s.Kind == List) || (kind == jsontree.Object && (s.Kind == Struct || s.Kind == Map)) {
		return nil
	}
	return fmt.Errorf("expected %s, not %s", s.Kind, kind)
}

// AppendScalar appends a scalar to buf in the form that the API server stores.
// The text is JSON, or a string's plain value. Where a field wants text, a
// number or boolean is written as text.
func (s *Shape) AppendScalar(buf []byte, kind jsontree.Kind, text string) ([]byte, error) {
	isInt := false
	if kind == jsontree.Number {
		_, err := strconv.ParseInt(text, 10, 64)
		isInt = err == nil
	}
	switch {
	case s.Kind == Quantity && kind != jsontree.Bool:
		quantity, err := resource.ParseQuantity(text)
		if err != nil {
			return nil, fmt.Errorf("%s is not a quantity, such as 100m or 64Mi", excerpt(text))
		}
		return jsontree.AppendQuoted(buf, quantity.String()), nil
	case s.Kind == String, kind == jsontree.String && (s.Kind == Any || s.Kind == IntOrString):
		if problems := s.checkValue(text); len(problems) > 0 {
			return nil, fmt.Errorf("%s is not a legal value: %s", excerpt(text), brief(problems))
		}
		return jsontree.AppendQuoted(buf, text), nil
	case s.Kind == Any, s.Kind == Bool && kind == jsontree.Bool, isInt && (s.Kind == Int || s.Kind == IntOrString):
		return append(buf, text...), nil
	default:
		return nil, fmt.Errorf("expected %s, not %s", s.Kind, kind)
	}
}

// AppendValue appends value to buf as [Shape.AppendScalar] does, at every
// depth. Members that are null are left out.
func (s *Shape) AppendValue(buf []byte, value *jsontree.Node) ([]byte, error) {
	kind := value.Kind()
	switch {
	case kind == jsontree.String:
		return s.AppendScalar(buf, kind, value.Str())
	case kind != jsontree.Array && kind != jsontree.Object:
		return s.AppendScalar(buf, kind, value.JSON())
	}
	if err := s.Accepts(kind); err != nil {
		return nil, err
	}
	brackets := "{}"
	if kind == jsontree.Array {
		brackets = "[]"
	}
	buf = append(buf, brackets[0])
	start := len(buf)
	for _, kid := range value.Children() {
		if !kid.Exists() {
			continue
		}
		if len(buf) > start {
			buf = append(buf, ',')
		}
		var err error
		field := s.Item()
		if kind == jsontree.Object {
			if field, err = s.Member(kid.Key()); err != nil {
				return nil, err
			}
			buf = append(jsontree.AppendQuoted(buf, kid.Key()), ':')
		}
		if buf, err = field.AppendValue(buf, kid); err != nil {
			return nil, err
		}
	}
	return append(buf, brackets[1]), nil
}

// brief drops the examples and regular expression from a validation message.
func brief(problems []string) string {
	message, _, _ := strings.Cut(problems[0], " (e.g.")
	return message
}

func excerpt(text string) string {
	const limit = 70
	if len(text) > limit {
		return strconv.Quote(text[:limit]) + "..."
	}
	return strconv.Quote(text)
}
