package rollout

import (
	"fmt"
	"strings"

	"atoll.dev/atoll/api/k0sctl/v1beta1"
	"atoll.dev/atoll/api/yamldoc"
)

// Problem is a reason not to change anything.
type Problem struct {
	// Host is empty for the cluster as a whole.
	Host string `json:"host,omitempty"`
	// Field is the setting to correct, if the file can put it right.
	Field   yamldoc.Path `json:"field,omitempty"`
	Message string       `json:"message"`

	// where is Field with its file and line.
	where string
	// forcible marks a problem that Options.Force turns into a notice.
	forcible bool
}

// problem makes a Problem with a host, and with one of its fields unless that is empty.
func problem(h *HostFacts, field, format string, args ...any) *Problem {
	p := &Problem{Host: h.Label(), Message: fmt.Sprintf(format, args...)}
	if field != "" {
		p.Field = h.Path().Key(field)
	}
	return p
}

func (p *Problem) unlessForced() *Problem {
	p.forcible = true
	return p
}

func (p Problem) String() string {
	text := strings.ReplaceAll(p.Message, "\n", "\n    ")
	if p.Host != "" {
		text = p.Host + ": " + text
	}
	if p.where != "" {
		text += "\n    at " + p.where
	}
	return text
}

// Refusal is the error of a run that found problems.
type Refusal struct {
	Problems []Problem
	// Begun is set if some steps had run before they showed.
	Begun bool
}

func (r *Refusal) Error() string {
	text := "nothing was changed, because of this:"
	if r.Begun {
		text = "the run cannot go on, because of this:"
	}
	for _, p := range r.Problems {
		text += "\n  - " + p.String()
	}
	return text
}

// Notice is something that the operator should know, and that stops nothing.
type Notice struct {
	Host    string `json:"host,omitempty"`
	Message string `json:"message"`
}

// executableField is the field that says where a host's executable comes from, or would.
func executableField(h v1beta1.Host) yamldoc.Path {
	switch {
	case h.K0sDownloadURL != "":
		return h.Path().Key("k0sDownloadURL")
	case h.UseExistingK0s:
		return h.Path().Key("useExistingK0s")
	}
	return h.Path().Key("k0sBinaryPath")
}
