// Package chaos judges what clients saw of a cluster while it was being broken.
package chaos

import (
	"errors"
	"fmt"
	"maps"
	"math"
	"slices"
	"sync"
	"time"

	"github.com/anishathalye/porcupine"
)

// Outcome is what a client learnt of a write.
type Outcome int

// The outcomes.
const (
	// Unknown is that of a write that timed out or lost its connection. It may take effect at any later time.
	Unknown Outcome = iota
	Done
	Refused
)

// Op is a read of a register, or a write that replaces one value with another that no other write has.
type Op struct {
	Client int
	Key    string
	Write  bool
	// Was is the value that was read, or that the write required. A register begins empty.
	Was, Now     string
	Outcome      Outcome
	Call, Return time.Duration
}

// History is safe for concurrent use.
type History struct {
	began time.Time
	mu    sync.Mutex
	ops   []Op
}

// NewHistory returns an empty one.
func NewHistory() *History { return &History{began: time.Now()} }

// Now is the time for Op.Call and Op.Return.
func (h *History) Now() time.Duration { return time.Since(h.began) }

// Add records an operation. A read that failed says nothing, and is not added.
func (h *History) Add(op Op) {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.ops = append(h.ops, op)
}

// Ops returns all so far.
func (h *History) Ops() []Op {
	h.mu.Lock()
	defer h.mu.Unlock()
	return slices.Clone(h.ops)
}

var register = porcupine.Model{
	Init: func() any { return "" },
	Step: func(state, input, _ any) (bool, any) {
		op, _ := input.(Op)
		if op.Write {
			return state == op.Was, op.Now
		}
		return state == op.Was, state
	},
}

// Check fails unless there is one order of the operations that agrees with their times and their results.
func Check(ops []Op, limit time.Duration) error {
	seen := map[string]bool{}
	for _, op := range ops {
		if !op.Write || op.Outcome == Done {
			seen[op.Was] = true
		}
	}
	// A write that built on a value has seen it, if that write took effect itself.
	for _, op := range slices.Backward(ops) {
		if op.Write && op.Outcome == Unknown && seen[op.Now] {
			seen[op.Was] = true
		}
	}
	byKey := map[string][]porcupine.Operation{}
	for _, op := range ops {
		end := int64(op.Return)
		switch {
		case op.Write && op.Outcome == Refused, op.Write && op.Outcome == Unknown && !seen[op.Now]:
			// Nobody can tell it from one that never happened. If a refused one's value was read, the check fails.
			continue
		case op.Write && op.Outcome == Unknown:
			end = math.MaxInt64
		}
		byKey[op.Key] = append(byKey[op.Key], porcupine.Operation{ClientId: op.Client, Input: op, Call: int64(op.Call), Return: end})
	}
	var problems []error
	for _, key := range slices.Sorted(maps.Keys(byKey)) {
		switch porcupine.CheckOperationsTimeout(register, byKey[key], limit) {
		case porcupine.Ok:
		case porcupine.Illegal:
			problems = append(problems, fmt.Errorf("the history of %s is not linearizable", key))
		default:
			problems = append(problems, fmt.Errorf("the check of %s did not end within %s", key, limit))
		}
	}
	return errors.Join(problems...)
}
