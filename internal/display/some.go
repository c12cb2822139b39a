package display

import (
	"fmt"
	"slices"
	"strings"
)

// Some lists the first few of some names, in order, and counts the rest.
func Some(names []string, most int) string {
	names = slices.Sorted(slices.Values(names))
	if len(names) > most {
		return fmt.Sprintf("%s and %d more", strings.Join(names[:most], ", "), len(names)-most)
	}
	return strings.Join(names, ", ")
}
