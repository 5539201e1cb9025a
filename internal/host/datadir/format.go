package datadir

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"strconv"
	"strings"

	"atoll.dev/atoll/internal/host/durable"
	"atoll.dev/atoll/internal/host/layout"
)

// firstFormat is also the layout in which a backup is restored.
const firstFormat = 1

// Migrations each raise the format by one. A migration may be run again, over its own result or a part of it.
// An executable must also work with the format that it migrates from, since it is on trial before it may migrate.
var Migrations []func(layout.Paths) error

// Format is the newest version of the data directory's layout that this executable knows.
func Format() int { return firstFormat + len(Migrations) }

// Migrate brings the claimed data directory to Format. There is no way back.
func (l *Lock) Migrate(p layout.Paths) error {
	for format := storedFormat(p); format < Format(); format++ {
		if err := Migrations[format-firstFormat](p); err != nil {
			return fmt.Errorf("cannot bring %s to format %d: %w", p.Data, format+1, err)
		}
		if err := writeFormat(p, format+1); err != nil {
			return err
		}
	}
	return nil
}

// storedFormat is for a directory that Inspect has accepted.
func storedFormat(p layout.Paths) int {
	content, err := os.ReadFile(p.FormatFile())
	if errors.Is(err, fs.ErrNotExist) {
		return Format()
	}
	format, _ := strconv.Atoi(trimFormat(string(content)))
	return max(format, firstFormat)
}

// trimFormat allows for a power cut, which can leave a file empty, or filled with zeros.
func trimFormat(content string) string { return strings.Trim(content, "\x00 \t\r\n") }

func writeFormat(p layout.Paths, format int) error {
	return durable.WriteFile(p.FormatFile(), []byte(strconv.Itoa(format)+"\n"), 0o644)
}
