package server

import (
	"cmp"
	"context"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"

	"atoll.dev/atoll/internal/airgap/kit"
	"atoll.dev/atoll/internal/autopilot/channel"
	"atoll.dev/atoll/internal/version"
)

// Item is an executable, or the images that go with one.
type Item struct {
	Channel string
	Version version.Number
	Arch    string
	Images  bool
	// Path is the URL's.
	Path   string
	SHA256 string

	file string
	// part is nil unless file is a kit.
	part *kit.Part
}

type stamp struct{ size, modified int64 }

// shelved is what a file was found to be.
type shelved struct {
	stamp
	items []Item
}

// Items reads the directory again, and each file that has changed. Only atoll's executables and whole kits count.
func (s *Server) Items(ctx context.Context) ([]Item, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	var items []Item
	shelf := map[string]shelved{}
	err := fs.WalkDir(os.DirFS(s.Dir), ".", func(name string, entry fs.DirEntry, err error) error {
		switch {
		case name == ".":
			return err
		case err != nil:
			return nil //nolint:nilerr // One closed directory, such as lost+found, must not end all channels.
		case strings.HasPrefix(entry.Name(), ".") && entry.IsDir():
			return fs.SkipDir
		}
		file := filepath.Join(s.Dir, name)
		info, statErr := os.Stat(file)
		if statErr != nil || !info.Mode().IsRegular() || strings.HasPrefix(entry.Name(), ".") {
			return nil //nolint:nilerr // It is gone, or a link to nothing.
		}
		now := shelved{stamp: stamp{info.Size(), info.ModTime().UnixNano()}}
		if known, ok := s.shelf[name]; ok && known.stamp == now.stamp {
			now = known
		} else if now.items, err = examine(ctx, file, name); ctx.Err() != nil {
			return context.Cause(ctx)
		} else if err != nil {
			s.Log.Warn("not served", "file", file, "because", err)
		}
		shelf[name], items = now, append(items, now.items...)
		return nil
	})
	if err != nil {
		return nil, fmt.Errorf("cannot read %s: %w", s.Dir, err)
	}
	s.shelf = shelf
	// Of a kit and an executable that are one version, the kit has more to give.
	slices.SortStableFunc(items, func(a, b Item) int {
		inKit := func(i Item) int { return strings.Count(i.Path, "/") }
		return cmp.Or(cmp.Compare(a.Channel, b.Channel), b.Version.Compare(a.Version), cmp.Compare(a.Arch, b.Arch), inKit(b)-inKit(a))
	})
	return items, nil
}

func examine(ctx context.Context, file, name string) ([]Item, error) {
	item := Item{Channel: path.Dir(name), Path: filesPath + name, file: file}
	if item.Channel == "." {
		item.Channel = channel.DefaultName
	}
	k, err := kit.Open(file)
	if errors.Is(err, kit.ErrNotKit) {
		return examineExecutable(item)
	} else if err != nil {
		return nil, err
	}
	defer k.Close()
	if err := k.Verify(ctx); err != nil {
		return nil, err
	}
	var items []Item
	for _, executable := range k.All(kit.Executable) {
		build, identifyErr := k.Identify(executable)
		number, err := version.Parse(build.Version)
		if err := cmp.Or(identifyErr, err); err != nil {
			return nil, err
		}
		add := func(part kit.Part, as string) {
			one := item
			one.Version, one.Arch, one.Images, one.SHA256, one.part = number, part.Arch, part.Kind == kit.Images, part.SHA256, &part
			one.Path += "/linux-" + part.Arch + "/" + as
			items = append(items, one)
		}
		add(executable, "atoll")
		if images, found := k.ForArch(kit.Images, executable.Arch); found {
			// Not the name that `cluster apply` gives them: the site's charts stay as they are, and may need the images that it has.
			add(images, "atoll-"+number.String()+".tar")
		}
	}
	return items, nil
}

func examineExecutable(item Item) ([]Item, error) {
	file, err := os.Open(item.file)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	build, err := version.Identify(file)
	if err != nil {
		return nil, fmt.Errorf("%w, nor a kit", err)
	}
	if item.Version, err = version.Parse(build.Version); err != nil {
		return nil, err
	}
	sum := sha256.New()
	if _, err := io.Copy(sum, file); err != nil {
		return nil, err
	}
	item.Arch, item.SHA256 = build.Arch, hex.EncodeToString(sum.Sum(nil))
	return []Item{item}, nil
}
