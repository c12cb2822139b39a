package jsontree

import (
	"cmp"
	"fmt"
	"math/bits"
	"slices"
	"strings"
)

const (
	// maxDepth bounds recursion. The deepest real objects, CRDs with large
	// schemas and their managedFields, nest well under a hundred levels.
	maxDepth = 512
	// Skipping a value shorter than minSpan costs less than looking it up.
	minSpan = 96
	// maxSpans bounds the index. Values past it are skipped by scanning.
	maxSpans = 1 << 15
)

// CountValues returns at least the number of nodes that reading all of a text would make.
func CountValues(text string) (count int) {
	for i := 0; i < len(text); i++ {
		switch text[i] {
		case ',', '[', '{':
			count++
		case '"':
			i = closingQuote(text, i)
		}
	}
	return count
}

// closingQuote takes text that has not been checked, and gives its length if there is none.
func closingQuote(text string, opening int) int {
	for i := opening + 1; ; i++ {
		next := strings.IndexByte(text[i:], '"')
		if next < 0 {
			return len(text)
		}
		i += next
		if backslashes := i - len(strings.TrimRight(text[:i], `\`)); backslashes%2 == 0 {
			return i
		}
	}
}

// A span is the extent of one large value.
type span struct{ start, end int }

// A scanner checks JSON text and indexes its large values. Its methods take the
// offset of a value and return the offset after it, or -1 once err is set.
type scanner struct {
	text  string
	spans []span // ordered by start
	err   error
}

func (s *scanner) fail(at int, want string) int {
	if at >= len(s.text) {
		s.err = fmt.Errorf("JSON ends early: expected %s", want)
	} else {
		s.err = fmt.Errorf("invalid JSON at byte %d: expected %s", at, want)
	}
	return -1
}

// at returns the byte at offset i, or 0 past the end.
func (s *scanner) at(i int) byte {
	if i < len(s.text) {
		return s.text[i]
	}
	return 0
}

func (s *scanner) value(i, depth int) int {
	switch s.at(i) {
	case '"':
		end := s.quoted(i)
		if end-i >= minSpan && len(s.spans) < maxSpans {
			s.spans = append(s.spans, span{i, end})
		}
		return end
	case '{', '[':
		return s.container(i, depth+1)
	case 't':
		return s.word(i, "true")
	case 'f':
		return s.word(i, "false")
	case 'n':
		return s.word(i, "null")
	default:
		return s.number(i)
	}
}

func (s *scanner) container(start, depth int) int {
	if depth > maxDepth {
		s.err = fmt.Errorf("JSON is nested more than %d levels deep", maxDepth)
		return -1
	}
	slot := len(s.spans)
	if slot == maxSpans {
		return s.members(start, depth)
	}
	s.spans = append(s.spans, span{start: start})
	end := s.members(start, depth)
	if end-start < minSpan {
		s.spans = s.spans[:slot]
	} else {
		s.spans[slot].end = end
	}
	return end
}

func (s *scanner) members(i, depth int) int {
	closer := s.text[i] + 2 // in ASCII, '}' is two after '{', and ']' is two after '['
	i = skipSpace(s.text, i+1)
	if s.at(i) == closer {
		return i + 1
	}
	for {
		if closer == '}' {
			if s.at(i) != '"' {
				return s.fail(i, "a quoted key")
			}
			i = s.quoted(i)
			if i < 0 {
				return -1
			}
			i = skipSpace(s.text, i)
			if s.at(i) != ':' {
				return s.fail(i, "a colon")
			}
			i = skipSpace(s.text, i+1)
		}
		i = s.value(i, depth)
		if i < 0 {
			return -1
		}
		i = skipSpace(s.text, i)
		switch s.at(i) {
		case ',':
			i = skipSpace(s.text, i+1)
		case closer:
			return i + 1
		default:
			return s.fail(i, "a comma or "+string(closer))
		}
	}
}

func (s *scanner) quoted(i int) int {
	i++ // the opening quote
	for {
		i = skipPlain(s.text, i)
		switch s.at(i) {
		case '"':
			return i + 1
		case '\\':
			switch s.at(i + 1) {
			case '"', '\\', '/', 'b', 'f', 'n', 'r', 't':
				i += 2
			case 'u':
				if i+6 > len(s.text) || strings.Trim(s.text[i+2:i+6], "0123456789abcdefABCDEF") != "" {
					return s.fail(i+2, "four hexadecimal digits")
				}
				i += 6
			default:
				return s.fail(i+1, "an escape")
			}
		default:
			return s.fail(i, "a closing quote")
		}
	}
}

func (s *scanner) word(i int, word string) int {
	if !strings.HasPrefix(s.text[i:], word) {
		return s.fail(i, word)
	}
	return i + len(word)
}

func (s *scanner) number(i int) int {
	if s.at(i) == '-' {
		i++
	}
	if s.at(i) == '0' {
		i++
	} else {
		i = s.digits(i, "a value")
		if i < 0 {
			return -1
		}
	}
	if s.at(i) == '.' {
		i = s.digits(i+1, "a digit")
		if i < 0 {
			return -1
		}
	}
	if s.at(i) == 'e' || s.at(i) == 'E' {
		i++
		if s.at(i) == '+' || s.at(i) == '-' {
			i++
		}
		return s.digits(i, "a digit")
	}
	return i
}

func (s *scanner) digits(start int, want string) int {
	i := start
	for s.at(i)-'0' <= 9 {
		i++
	}
	if i == start {
		return s.fail(i, want)
	}
	return i
}

func skipSpace(text string, i int) int {
	for i < len(text) && text[i] <= ' ' && (text[i] == ' ' || text[i] == '\n' || text[i] == '\t' || text[i] == '\r') {
		i++
	}
	return i
}

// skipPlain returns the offset of the first quote, backslash or control
// character at or after i. It tests eight bytes at a time.
func skipPlain(text string, i int) int {
	const ones, highs = 0x0101010101010101, 0x8080808080808080
	for ; i+8 <= len(text); i += 8 {
		b := text[i : i+8]
		w := uint64(b[0]) | uint64(b[1])<<8 | uint64(b[2])<<16 | uint64(b[3])<<24 |
			uint64(b[4])<<32 | uint64(b[5])<<40 | uint64(b[6])<<48 | uint64(b[7])<<56
		// XOR turns each quote or backslash into zero. Subtracting 1 from a zero byte, or a space from
		// a control character, wraps around and sets that byte's high bit. Masking with ^w then leaves
		// out the bytes whose high bit was already set.
		found := ((w ^ ones*'"') - ones) | ((w ^ ones*'\\') - ones) | (w - ones*' ')
		found &= ^w & highs
		if found != 0 {
			return i + bits.TrailingZeros64(found)/8
		}
	}
	for i < len(text) && text[i] >= ' ' && text[i] != '"' && text[i] != '\\' {
		i++
	}
	return i
}

// skipString returns the offset after the string at i, in checked text.
func skipString(text string, i int) int {
	for i = skipPlain(text, i+1); text[i] == '\\'; {
		i = skipPlain(text, i+2)
	}
	return i + 1
}

// skipValue returns the offset after the value at i, in checked text.
func skipValue(text string, i int) int {
	switch text[i] {
	case '"':
		return skipString(text, i)
	case '{', '[':
		for depth := 0; ; {
			switch text[i] {
			case '"':
				i = skipString(text, i)
				continue
			case '{', '[':
				depth++
			case '}', ']':
				depth--
				if depth == 0 {
					return i + 1
				}
			}
			i++
		}
	default:
		for i < len(text) && text[i] > ' ' && text[i] != ',' && text[i] != '}' && text[i] != ']' {
			i++
		}
		return i
	}
}

// spansFrom returns the spans that start at or after offset.
func spansFrom(spans []span, offset int) []span {
	i, _ := slices.BinarySearchFunc(spans, offset, func(s span, offset int) int { return cmp.Compare(s.start, offset) })
	return spans[i:]
}
