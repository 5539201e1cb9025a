//go:build !go1.27

package leaninit

import (
	"runtime"
	_ "unsafe" // for go:linkname
)

// moduleData and initTask repeat the layouts of Go 1.26, in runtime/symtab.go and runtime/proc.go.
// Compare them before the build constraint is raised.
type moduleData struct {
	_           uintptr
	_           [6][]byte
	_           uintptr
	first, last uintptr
	_           [20]uintptr
	_           [4][]byte
	_           string
	_           []byte
	tasks       []*initTask
}

type initTask struct {
	state     uint32
	_         uint32
	firstCode uintptr
}

const (
	pending = 0
	done    = 2
)

//go:linkname module runtime.lastmoduledatap
var module *moduleData

func pendingTasks() (tasks []task) {
	// A last check of the layout: the module's code must hold this function.
	if here, _, _, _ := runtime.Caller(0); here < module.first || here >= module.last {
		return nil
	}
	for _, t := range module.tasks {
		if t.state == pending {
			tasks = append(tasks, task{runtime.FuncForPC(t.firstCode).Name(), func() { t.state = done }})
		}
	}
	return tasks
}
