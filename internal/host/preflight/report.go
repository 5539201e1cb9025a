package preflight

import (
	"fmt"
	"io"
	"strings"
)

// Category is the outcome of a probe.
type Category string

// Only Rejected keeps a node from starting. Error means that the probe itself failed.
const (
	Pass     Category = "pass"
	Warning  Category = "warning"
	Rejected Category = "rejected"
	Error    Category = "error"
)

// Result is one probe's finding, with the field names of `k0s sysinfo`.
type Result struct {
	// Path identifies the probe for programs.
	Path        []string `json:"path" yaml:"path"`
	DisplayName string   `json:"displayName" yaml:"displayName"`
	// Prop is the value found.
	Prop string `json:"prop" yaml:"prop"`
	// Message says what is wrong and how to fix it.
	Message  string   `json:"message" yaml:"message"`
	Category Category `json:"category" yaml:"category"`
}

// String gives a line such as "Total memory: 3.8 GiB (pass)".
func (r Result) String() string {
	outcome := string(r.Category)
	if r.Message != "" {
		outcome += ": " + r.Message
	}
	return fmt.Sprintf("%s: %s (%s)", r.DisplayName, r.Prop, outcome)
}

// passed starts a Result. The levels of path are separated by slashes.
func passed(path, displayName, prop string) Result {
	return Result{Path: strings.Split(path, "/"), DisplayName: displayName, Prop: prop, Category: Pass}
}

func (r Result) as(category Category, message string) Result {
	r.Category, r.Message = category, message
	return r
}

func (r Result) failed(err error) Result {
	r.Prop = "unknown"
	return r.as(Error, strings.ReplaceAll(err.Error(), "\n", "; "))
}

// Report is all the probes' findings. It encodes to JSON and YAML as a list.
type Report []Result

// WriteText prints one line for each result.
func (r Report) WriteText(w io.Writer) error {
	for _, result := range r {
		if _, err := fmt.Fprintln(w, result); err != nil {
			return err
		}
	}
	return nil
}

// Err lists every rejection with its fix, and is nil if there is none.
func (r Report) Err() error {
	var lines []string
	for _, result := range r {
		if result.Category == Rejected {
			lines = append(lines, fmt.Sprintf("%s: %s: %s", result.DisplayName, result.Prop, result.Message))
		}
	}
	if lines == nil {
		return nil
	}
	return fmt.Errorf("this host failed the pre-flight checks:\n  %s", strings.Join(lines, "\n  "))
}

// Warnings returns the warnings, and the probes that could not be run.
func (r Report) Warnings() []Result {
	var warnings []Result
	for _, result := range r {
		if result.Category == Warning || result.Category == Error {
			warnings = append(warnings, result)
		}
	}
	return warnings
}
