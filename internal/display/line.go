// Package display prepares text that is shown to people: in a terminal, a header or an error.
package display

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
