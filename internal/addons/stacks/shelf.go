package stacks

import (
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"syscall"
	"time"

	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/apimachinery/pkg/util/validation"

	"atoll.dev/atoll/internal/host/durable"
)

// memory is this controller's proof of what its directories held. Without it, the controller deletes nothing.
type memory struct {
	ClusterID string `json:"clusterID"`
	// Root tells the manifests directory from another at its path, such as the mount point of a missing disk.
	Root   string              `json:"root"`
	Stacks map[string]*history `json:"stacks"`
}

// history is that of one stack's directory on this controller.
type history struct {
	// Digest is empty once the directory has been removed.
	Digest    string    `json:"digest"`
	ChangedAt time.Time `json:"changedAt"`
	// Edited is false while the directory is as it was first found.
	Edited bool `json:"edited,omitempty"`
	// Stated are the objects that the files state or once did.
	Stated   []ref          `json:"stated,omitempty"`
	Complete map[string]int `json:"complete,omitempty"`

	// noticedAt is when this process first saw the digest.
	noticedAt time.Time
}

func (h *history) removed() bool { return h.Digest == "" }

// stated allows for a file that gives a namespace to an object that has none.
func (h *history) stated(r ref) bool {
	return slices.ContainsFunc(h.Stated, func(s ref) bool {
		return s == r || r.Namespace == "" && s.groupKind() == r.groupKind() && s.Name == r.Name
	})
}

func (h *history) change(digest string, at time.Time) {
	if h.Digest != digest {
		h.Edited = !h.ChangedAt.IsZero()
		h.Digest, h.ChangedAt, h.noticedAt = digest, at, time.Now()
	}
}

// shelf is the manifests directory.
type shelf struct {
	dir, memoryFile string
	// reserved takes a path below dir.
	reserved func(name string) bool

	memory memory
	copies map[string]*stackCopy
	// unread are the files that do not parse, or whose directory cannot be a stack by its name.
	unread []string
}

func openShelf(dir, memoryFile, clusterID string, reserved func(string) bool) *shelf {
	s := &shelf{dir: dir, memoryFile: memoryFile, reserved: reserved}
	data, _ := os.ReadFile(memoryFile)
	if json.Unmarshal(data, &s.memory) != nil || s.memory.ClusterID != clusterID || s.memory.Stacks == nil {
		s.memory = memory{ClusterID: clusterID, Stacks: map[string]*history{}}
	}
	maps.DeleteFunc(s.memory.Stacks, func(_ string, h *history) bool { return h == nil })
	for _, h := range s.memory.Stacks {
		h.noticedAt = time.Now()
	}
	return s
}

// scan returns each stack that this controller has or has removed, and what is wrong with the files.
// A removed stack has no objects. One of which nothing can be said is left out.
func (s *shelf) scan() (map[string]*stackCopy, []error) {
	entries, root, err := s.entries()
	if err != nil {
		return nil, []error{err}
	}
	var problems []error
	s.unread = nil
	present, copies := sets.New[string](), map[string]*stackCopy{}
	for _, entry := range entries {
		if name := entry.Name(); !isHidden(name) {
			present.Insert(name)
			c, wrong := s.scanStack(name)
			if problems = append(problems, wrong...); c != nil {
				copies[name] = c
			}
		}
	}
	s.copies = maps.Clone(copies)
	maps.DeleteFunc(copies, func(_ string, c *stackCopy) bool { return len(c.objects) == 0 })
	for name, h := range s.memory.Stacks {
		switch {
		case present.Has(name):
		case root.identity != s.memory.Root && !h.removed():
			delete(s.memory.Stacks, name)
		default:
			h.change("", root.changedAt)
			h.Complete, copies[name] = nil, &stackCopy{}
		}
	}
	s.memory.Root = root.identity
	return copies, append(problems, s.save())
}

type rootInfo struct {
	identity  string
	changedAt time.Time
}

func (s *shelf) ensureDir() error {
	if _, err := os.Lstat(s.dir); !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	// The new one may get the inode of the old.
	s.memory.Root = ""
	if err := s.save(); err != nil {
		return err
	}
	return durable.MkdirAll(s.dir, 0o755)
}

func (s *shelf) entries() ([]fs.DirEntry, rootInfo, error) {
	// The entries and the identity must be of one directory, though a disk be mounted meanwhile.
	dir, err := os.Open(s.dir)
	if err != nil {
		return nil, rootInfo{}, err
	}
	defer dir.Close()
	entries, err := dir.ReadDir(-1)
	var own, parent syscall.Stat_t
	if err := errors.Join(err, syscall.Fstat(int(dir.Fd()), &own), syscall.Stat(filepath.Dir(s.dir), &parent)); err != nil {
		return nil, rootInfo{}, fmt.Errorf("read %s: %w", s.dir, err)
	}
	// A device's number may change at a reboot.
	return entries, rootInfo{fmt.Sprintf("inode %d, mounted %t", own.Ino, own.Dev != parent.Dev), time.Unix(own.Ctim.Unix())}, nil
}

func (s *shelf) scanStack(name string) (*stackCopy, []error) {
	dir := filepath.Join(s.dir, name)
	l, err := list(dir, func(file string) bool { return s.reserved(name + "/" + file) })
	h := s.memory.Stacks[name]
	switch {
	case errors.Is(err, syscall.ENOTDIR):
		return nil, []error{fmt.Errorf("%s is not applied, as a stack is a directory; move it into one, such as %s", dir, filepath.Join(s.dir, "site"))}
	case err != nil:
		return nil, []error{err}
	case s.reserved(name) && holdsManifests(dir):
		s.unread = append(s.unread, l.paths(dir)...)
		return nil, []error{fmt.Errorf("%s is not applied, as k0s keeps a stack of its own under that name; remove it, or rename it if it is yours", dir)}
	case len(l.files) == 0 && h != nil && !h.removed():
		return nil, append(l.strays, fmt.Errorf("%s holds no manifest, so its objects are kept; remove the directory to delete them", dir))
	case len(l.files) == 0:
		return nil, l.strays
	case len(validation.IsValidLabelValue(name)) > 0:
		s.unread = append(s.unread, l.paths(dir)...)
		return nil, []error{fmt.Errorf(`%s is not applied, as its name must do as a label; use at most 63 letters and digits, with "-", "_" or "." between them`, dir)}
	}
	if h == nil {
		h = &history{}
	}
	c := s.copies[name]
	if c == nil || c.stamp != l.stamp {
		c = l.read(dir, h.Complete)
	}
	s.unread = append(s.unread, c.unread...)
	if len(c.objects) > 0 {
		h.change(c.digest, c.changedAt)
		h.Complete, s.memory.Stacks[name] = c.complete, h
		h.Stated = union(h.Stated, refs(c.objects))
	}
	return c, slices.Concat(c.doubts, l.strays)
}

// forget drops from a history what is neither in the files nor in the cluster any more.
func (s *shelf) forget(name string, c *stackCopy, r record) {
	if h := s.memory.Stacks[name]; r.Digest == h.Digest {
		h.Stated = union(refs(c.objects), slices.DeleteFunc(slices.Clone(r.Objects), func(o ref) bool { return !h.stated(o) }))
	}
}

func (s *shelf) save() error {
	if len(s.memory.Stacks) == 0 {
		return durable.Remove(s.memoryFile)
	}
	data, err := json.Marshal(s.memory)
	if err != nil {
		return err
	}
	return durable.WriteFile(s.memoryFile, data, 0o600)
}

func refs(objects []object) (list []ref) {
	for _, o := range objects {
		list = append(list, o.ref)
	}
	return list
}

// union keeps the order, so that an unchanged list is not written again.
func union(list, more []ref) []ref {
	list, has := slices.Clone(list), sets.New(list...)
	for _, r := range more {
		if !has.Has(r) {
			list = append(list, r)
			has.Insert(r)
		}
	}
	return list
}
