// Package printable keeps users' text from acting on a terminal or a header.
package printable

import (
	"strings"
	"unicode"
)

// Line replaces each control character, line breaks included, by a space.
func Line(text string) string {
	return strings.Map(func(r rune) rune {
		if unicode.IsControl(r) {
			return ' '
		}
		return r
	}, text)
}
