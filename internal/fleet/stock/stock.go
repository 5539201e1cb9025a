// Package stock is the directory of kits from which the fleet takes executables, images and templates.
package stock

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"

	"atoll.dev/atoll/api/k0sctl/v1beta1"
	"atoll.dev/atoll/internal/airgap/kit"
	"atoll.dev/atoll/internal/version"
)

// Stock sees a new file at once, and verifies each file once.
type Stock struct {
	Dir string

	mu    sync.Mutex
	shelf map[string]shelved
}

type shelved struct {
	size, modified int64
	// kit is never closed here, as a run may still read it. It is collected with its last user.
	kit *kit.Kit
	err error
}

// kits returns those that are whole, the last name first, and what is wrong with the others.
func (s *Stock) kits() (whole []*kit.Kit, faults error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	entries, _ := os.ReadDir(s.Dir)
	shelf := map[string]shelved{}
	for _, entry := range slices.Backward(entries) {
		path := filepath.Join(s.Dir, entry.Name())
		info, err := os.Stat(path)
		if err != nil || !info.Mode().IsRegular() || strings.HasPrefix(entry.Name(), ".") {
			continue
		}
		now := s.shelf[path]
		if now.size != info.Size() || now.modified != info.ModTime().UnixNano() {
			now = shelved{size: info.Size(), modified: info.ModTime().UnixNano()}
			if now.kit, now.err = kit.Open(path); now.err == nil {
				// All callers wait for this, so no one's end may spoil it.
				now.err = now.kit.Verify(context.Background())
			}
		}
		if shelf[path] = now; now.err != nil {
			faults = errors.Join(faults, fmt.Errorf("%s is passed over: %w", entry.Name(), now.err))
		} else {
			whole = append(whole, now.kit)
		}
	}
	s.shelf = shelf
	return whole, faults
}

// Release finds the kit with a version of a distribution, or for "" the one with the newest.
func (s *Stock) Release(distribution v1beta1.Distribution, wanted string) (found *kit.Kit, is string, err error) {
	kind := kit.Executable
	if distribution == v1beta1.K3s {
		kind = kit.K3s
	}
	kits, faults := s.kits()
	var others []string
	for _, k := range kits {
		parts := k.All(kind)
		if len(parts) == 0 {
			continue
		}
		build, err := k.Identify(parts[0])
		if others = append(others, build.Version); err != nil || wanted != "" && build.Version != wanted {
			continue
		}
		if found == nil || version.OfAny(build.Version).Compare(version.OfAny(is)) > 0 {
			found, is = k, build.Version
		}
	}
	if found != nil {
		return found, is, nil
	}
	return nil, "", errors.Join(fmt.Errorf("no kit in %s has %s (they have %q); make one with `atoll airgap kit`, and put it there",
		s.Dir, strings.TrimSpace(string(distribution)+" "+wanted), others), faults)
}

// Template returns a chart's archive. An empty version takes any.
func (s *Stock) Template(name, wanted string) ([]byte, error) {
	kits, faults := s.kits()
	for _, k := range kits {
		for _, part := range k.All(kit.Template) {
			if part.Name == name && (wanted == "" || part.Version == wanted) {
				return k.ReadChart(part)
			}
		}
	}
	return nil, errors.Join(fmt.Errorf("no kit in %s has the chart %s; make one with --template, and put it there", s.Dir, strings.TrimSpace(name+" "+wanted)), faults)
}
