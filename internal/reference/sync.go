package reference

import (
	"fmt"
	"os"
	"path/filepath"
)

// Sync writes the file under root if update is set, and otherwise fails unless it is there as it should be.
func (f File) Sync(root string, update bool) error {
	path := filepath.Join(root, f.Path)
	if update {
		return os.WriteFile(path, []byte(f.Content), 0o644)
	}
	committed, err := os.ReadFile(path)
	if err == nil && string(committed) != f.Content {
		return fmt.Errorf("%s is stale; run `make reference`", f.Path)
	}
	return err
}
