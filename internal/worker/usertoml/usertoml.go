// Package usertoml helps to read the TOML files that users write for containerd.
package usertoml

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"

	"github.com/pelletier/go-toml/v2"

	"atoll.dev/atoll/internal/host/bounded"
)

const fileLimit bounded.Limit = 16

// Read returns a file's content, and never waits on a FIFO or a device.
func Read(path string) ([]byte, error) {
	if info, err := os.Stat(path); err != nil {
		return nil, err
	} else if !info.Mode().IsRegular() {
		return nil, errors.New("it is no file")
	}
	return fileLimit.ReadFile(path)
}

// Explain gives a parser's error its line.
func Explain(err error) error {
	if at, ok := errors.AsType[*toml.DecodeError](err); ok {
		line, _ := at.Position()
		return fmt.Errorf("line %d: %s", line, strings.TrimPrefix(at.Error(), "toml: "))
	}
	return err
}

// Absolute makes a path, or those in lists of any depth, start at dir.
func Absolute(value any, dir string) any {
	switch value := value.(type) {
	case string:
		if value != "" && !filepath.IsAbs(value) {
			return filepath.Join(dir, value)
		}
	case []any:
		paths := make([]any, len(value))
		for i, item := range value {
			paths[i] = Absolute(item, dir)
		}
		return paths
	}
	return value
}
