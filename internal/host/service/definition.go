// Package service runs the daemon under the host's init system: systemd or OpenRC.
package service

import (
	"errors"
	"fmt"
	"regexp"
	"strings"
	"unicode"
	"unicode/utf8"
)

// The names are k0s's. Every kind of controller has the first.
const (
	Controller = "k0scontroller"
	Worker     = "k0sworker"
)

// Init names an init system.
type Init string

// The supported init systems.
const (
	Systemd Init = "systemd"
	OpenRC  Init = "openrc"
)

// Definition says what a service runs.
type Definition struct {
	Name       string `json:"name"`
	Executable string `json:"executable"`
	// Args follow the executable.
	Args []string `json:"args"`
	// Environment holds NAME=VALUE pairs, in the order in which they were given. They may be secret.
	Environment []string `json:"environment"`
}

// State is what `atoll service show` prints.
type State struct {
	// Init is empty on a host that runs no supported init system.
	Init      Init `json:"init"`
	Installed bool `json:"installed"`
	Definition
	// Running means that the init system keeps the daemon going. It also holds between a crash and the restart.
	Running bool `json:"running"`
	// PID is 0 while the daemon has no process.
	PID int `json:"pid"`
	// Enabled means that the service starts at boot.
	Enabled bool `json:"enabled"`
	// Foreign means that atoll did not write the service.
	Foreign bool `json:"foreign"`
}

// Check refuses what an init system would not hand to the daemon unchanged.
func (d Definition) Check() error {
	var problems []error
	if strings.ContainsAny(d.Executable, `"'\$`) || strings.ContainsFunc(d.Executable, unicode.IsControl) || !isText(d.Executable) {
		problems = append(problems, fmt.Errorf("a service cannot run %q; move the file to a plain path, such as /usr/local/bin/atoll", d.Executable))
	}
	for _, arg := range d.Args {
		if flag, _, _ := strings.Cut(arg, "="); !isText(arg) {
			problems = append(problems, fmt.Errorf("%s: the value is not UTF-8 text", flag))
		}
	}
	return errors.Join(append(problems, checkEnvironment(d.Environment))...)
}

func isText(s string) bool { return utf8.ValidString(s) && !strings.Contains(s, "\x00") }

var variableName = regexp.MustCompile(`^[A-Za-z_][A-Za-z0-9_]*$`)

// checkEnvironment never quotes a value, nor what may be a mistyped one.
func checkEnvironment(pairs []string) error {
	var problems []error
	for i, pair := range pairs {
		if name, value, _ := strings.Cut(pair, "="); !variableName.MatchString(name) {
			problems = append(problems, fmt.Errorf("--env: variable number %d needs a name of letters, digits and _ that begins with no digit", i+1))
		} else if !isText(value) {
			problems = append(problems, fmt.Errorf("--env: the value of %s is not UTF-8 text", name))
		}
	}
	return errors.Join(problems...)
}
