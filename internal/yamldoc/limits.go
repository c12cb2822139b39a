package yamldoc

import "errors"

// Limits bound the memory and time that a file takes to read.
type Limits struct {
	Bytes int
	// Values is the number of fields and list items.
	Values int
}

// ErrTooLarge means that a file may well be sound, but is beyond a limit.
var ErrTooLarge = errors.New("too large")

// aliasBytes is how much text aliases may add to a file.
const aliasBytes = 4 << 20

// countValues estimates the number of fields and list items from the marks that introduce them.
// The parser takes some 300 bytes for each, and has no limit of its own. Marks within strings
// count too, so the estimate errs upward.
func countValues(text []byte) (count int) {
	for i, c := range text {
		switch c {
		case ',', '[', '{':
			count++
		case ':', '-', '?', '!':
			// What ends a line or is white space to YAML is a control character, a space, or not ASCII.
			if i+1 == len(text) || text[i+1] <= ' ' || text[i+1] > '~' {
				count++
			}
		}
	}
	return count
}
