package cmdline

import (
	"fmt"
	"strings"
)

// List returns the value of a flag that takes several, with commas between them.
func List[T fmt.Stringer](items []T) string {
	texts := make([]string, len(items))
	for i, item := range items {
		texts[i] = item.String()
	}
	return strings.Join(texts, ",")
}
