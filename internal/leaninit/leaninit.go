// Package leaninit gives each program in the executable the start that it would have as a file of its own.
//
// Go initialises every linked package before main: here that takes 0.1 s and keeps 10 MiB, in each of a node's processes.
// This package comes early in that order, and marks those as done that the program does not import, even indirectly.
// A build without the table, or with another release of Go, initialises them all.
package leaninit

import (
	"os"
	"strings"

	"atoll.dev/atoll/internal/leaninit/table"
)

// needs is a table.Table. The Makefile sets it at each link.
var needs string

// task is one package's initialisation.
type task struct {
	// function is the name of its first one, such as "gopkg.in/yaml%2ev3.init.0".
	function string
	skip     func()
}

func init() {
	if own, ok := table.Table(needs).Of(program(os.Args)); ok {
		for _, t := range unneeded(pendingTasks(), own) {
			t.skip()
		}
	}
}

func program(args []string) string {
	if len(args) == 0 {
		return ""
	}
	name := args[0][strings.LastIndexByte(args[0], '/')+1:]
	if (name == "atoll" || name == "k0s") && len(args) > 1 && (args[1] == "controller" || args[1] == "worker") {
		return table.Daemon
	} else if name == table.Daemon {
		return ""
	}
	return name
}

// unneeded returns none if one task is of an unknown package, as that might use any other.
func unneeded(tasks []task, own table.Needs) (spared []task) {
	for _, t := range tasks {
		needed, known := own.Has(importPath(t.function))
		if !known {
			return nil
		} else if !needed {
			spared = append(spared, t)
		}
	}
	return spared
}

func importPath(function string) string {
	dir := strings.LastIndexByte(function, '/') + 1
	name, _, _ := strings.Cut(function[dir:], ".")
	return function[:dir] + strings.ReplaceAll(name, "%2e", ".")
}
