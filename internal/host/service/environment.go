//go:build linux

package service

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"atoll.dev/atoll/internal/host/durable"
	"atoll.dev/atoll/internal/host/layout"
)

// The environment has a file of its own, because every user can read a unit and ask systemd about it.

// doubleQuoted escapes as both systemd and a shell expect in such a file.
var doubleQuoted = strings.NewReplacer(`\`, `\\`, `"`, `\"`, `$`, `\$`, "`", "\\`")

// environmentFiles lists the two files that take turns. A new environment is written beside
// the one in use, so that replacing the service's file switches arguments and environment together.
func environmentFiles(name string) []string {
	base := filepath.Join(filepath.Dir(layout.DefaultConfigFile), name)
	return []string{base + ".a.env", base + ".b.env"}
}

func renderEnvironment(pairs []string) string {
	var text strings.Builder
	for _, pair := range pairs {
		name, value, _ := strings.Cut(pair, "=")
		fmt.Fprintf(&text, "%s=\"%s\"\n", name, doubleQuoted.Replace(value))
	}
	return text.String()
}

// writeEnvironment returns the file that holds the environment, or "" if there is none.
func writeEnvironment(d Definition, inUse []string) (string, error) {
	if len(d.Environment) == 0 {
		return "", nil
	}
	text := renderEnvironment(d.Environment)
	files := environmentFiles(d.Name)
	current, spare := files[1], files[0]
	if slices.Contains(inUse, spare) {
		current, spare = spare, current
	}
	if old, err := os.ReadFile(current); err == nil && string(old) == text {
		return current, os.Chmod(current, 0o600)
	}
	if dir := filepath.Dir(spare); !exists(dir) {
		if err := durable.MkdirAll(dir, 0o755); err != nil {
			return "", err
		}
	}
	return spare, durable.WriteFile(spare, []byte(text), 0o600)
}

// readEnvironment takes a missing file for an empty one, so that the loss shows as a difference.
func readEnvironment(files []string) ([]string, error) {
	var pairs []string
	for _, file := range files {
		text, err := os.ReadFile(file)
		if errors.Is(err, fs.ErrNotExist) {
			continue
		} else if err != nil {
			return nil, fmt.Errorf("cannot read the service's environment, which is for root alone: %w", err)
		}
		lines, err := shellLines(string(text))
		if err != nil {
			return nil, fmt.Errorf("%s: %w; correct it, or run `atoll install` with --force", file, err)
		}
		for _, words := range lines {
			if pair := strings.Join(words, " "); strings.Contains(pair, "=") {
				pairs = append(pairs, pair)
			}
		}
	}
	return pairs, nil
}
