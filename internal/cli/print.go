package cli

import (
	"encoding/json"
	"fmt"
	"io"

	"sigs.k8s.io/yaml"
)

// format is the value of an output flag.
type format string

const (
	formatText format = "text"
	formatJSON format = "json"
	formatYAML format = "yaml"
)

func (f *format) String() string { return string(*f) }
func (*format) Type() string     { return "format" }

func (f *format) Set(name string) error {
	switch format(name) {
	case "":
		*f = formatText
	case formatText, formatJSON, formatYAML:
		*f = format(name)
	default:
		return fmt.Errorf("choose from %s, %s and %s", formatText, formatJSON, formatYAML)
	}
	return nil
}

// printAs writes value as JSON or YAML.
func printAs[T any](w io.Writer, f format, value T) error {
	if f == formatJSON {
		encoder := json.NewEncoder(w)
		encoder.SetIndent("", "   ")
		encoder.SetEscapeHTML(false)
		return encoder.Encode(value)
	}
	data, err := yaml.Marshal(value)
	if err == nil {
		_, err = w.Write(data)
	}
	return err
}
