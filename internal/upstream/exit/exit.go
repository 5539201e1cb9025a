// Package exit ends a program that reports by an error.
package exit

import (
	"fmt"
	"os"
)

// Code prints err, if there is one.
func Code(program string, err error) int {
	if err == nil {
		return 0
	}
	fmt.Fprintf(os.Stderr, "%s: %v\n", program, err)
	return 1
}
