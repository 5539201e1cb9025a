// Package standin makes an executable into a later release for the tests of updates. `make updates` links it in.
//
// That release raises the data directory's format. It misbehaves as a word at the very end of its file says.
package standin

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"atoll.dev/atoll/internal/component"
	"atoll.dev/atoll/internal/host/datadir"
	"atoll.dev/atoll/internal/host/layout"
)

func init() {
	datadir.Migrations = append(datadir.Migrations, func(p layout.Paths) error {
		by, err := os.Executable()
		if err != nil {
			return err
		}
		return os.WriteFile(filepath.Join(p.PKI(), "migrated-by"), []byte(by), 0o644)
	})
	switch word, program := lastWord(), filepath.Base(os.Args[0]); {
	case word == "dead",
		word == "exits" && len(os.Args) > 1 && slices.Contains([]string{"controller", "worker"}, os.Args[1]),
		word == "mute" && program == component.APIServer,
		word == "sick" && slices.Contains([]string{component.Scheduler, component.Kubelet}, program):
		fmt.Fprintln(os.Stderr, "Error: this build", word)
		os.Exit(1)
	}
}

func lastWord() string {
	file, err := os.Open("/proc/self/exe")
	if err != nil {
		return ""
	}
	defer file.Close()
	end := make([]byte, 16)
	if info, err := file.Stat(); err == nil {
		_, _ = file.ReadAt(end, info.Size()-int64(len(end)))
	}
	_, word, _ := strings.Cut(string(end), "standin:")
	return word
}
