package display

import (
	"fmt"
	"strings"
)

// Hint returns a clause to end an error with, naming the known word nearest to
// word. It is empty if none is near.
func Hint(word string, known []string) string {
	best, limit := "", min(len(word)/3+1, 3)
	for _, candidate := range known {
		if len(word) > len(candidate)+limit {
			continue // too far, and slow to measure
		}
		if d := distance(strings.ToLower(word), strings.ToLower(candidate)); d <= limit {
			best, limit = candidate, d-1
		}
	}
	if best == "" {
		return ""
	}
	return fmt.Sprintf("; did you mean %q?", best)
}

// IsSlip reports whether a word differs from another only in case, or in two of five or more letters.
func IsSlip(word, meant string) bool {
	return strings.EqualFold(word, meant) || (len(word) >= 5 && len(word) <= len(meant)+2 && distance(word, meant) <= 2)
}

// distance counts the insertions, deletions and changes that turn a into b.
func distance(a, b string) int {
	row := make([]int, len(b)+1)
	for j := range row {
		row[j] = j
	}
	for i := range len(a) {
		diagonal := row[0]
		row[0] = i + 1
		for j := range len(b) {
			change := diagonal
			if a[i] != b[j] {
				change++
			}
			diagonal, row[j+1] = row[j+1], min(change, row[j]+1, row[j+1]+1)
		}
	}
	return row[len(b)]
}
