package stacks

import (
	"errors"
	"os"
	"path/filepath"
	"syscall"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"

	"atoll.dev/atoll/internal/host/hosttest"
)

// site is a data directory whose stack "s" has been seen with the objects a and b.
type site struct {
	*testing.T
	data, clusterID string
}

func newSite(t *testing.T) *site {
	s := &site{t, t.TempDir(), "one"}
	hosttest.Write(t, s.path("s/a.yaml"), asYAML("a")+"---\n"+asYAML("b"))
	if c, _, err := s.start(); err != nil || len(c.objects) != 2 {
		t.Fatalf("the first scan gives %v, %v", c, err)
	}
	return s
}

func (s *site) path(name string) string { return filepath.Join(s.data, "manifests", name) }

// start scans as a daemon that has just started.
func (s *site) start() (*stackCopy, *history, error) {
	shelf := openShelf(s.path(""), filepath.Join(s.data, "stacks.json"), s.clusterID, func(name string) bool { return name == "helm" || name == "s/k0s.yaml" })
	must(s.T, shelf.ensureDir())
	copies, problems := shelf.scan()
	return copies["s"], shelf.memory.Stacks["s"], errors.Join(problems...)
}

func TestOnlyARemovedDirectoryCountsAsRemoved(t *testing.T) {
	remove := func(s *site) error { return os.RemoveAll(s.path("s")) }
	for name, c := range map[string]struct {
		change  func(*site) error
		removed bool
	}{
		"removed":         {remove, true},
		"emptied":         {func(s *site) error { return os.Remove(s.path("s/a.yaml")) }, false},
		"a dangling link": {func(s *site) error { return errors.Join(remove(s), os.Symlink("nowhere", s.path("s"))) }, false},
		"manifests lost":  {func(s *site) error { return os.RemoveAll(s.path("")) }, false},
		"another in place": {func(s *site) error {
			return errors.Join(os.Rename(s.path(""), s.path("../old")), os.Mkdir(s.path(""), 0o755))
		}, false},
		"another cluster": {func(s *site) error { s.clusterID = "two"; return remove(s) }, false},
		"damaged memory":  {func(s *site) error { return errors.Join(remove(s), os.Truncate(s.path("../stacks.json"), 30)) }, false},
	} {
		t.Run(name, func(t *testing.T) {
			s := newSite(t)
			must(t, c.change(s))
			for range 2 {
				if held, h, _ := s.start(); (held != nil) != c.removed || c.removed && !h.removed() {
					t.Fatalf("got the copy %v with the history %v", held, h)
				}
			}
		})
	}
}

func TestAFileThatIsOpenForWritingIsNotRead(t *testing.T) {
	s := newSite(t)
	file, err := os.Create(s.path("s/b.yaml"))
	must(t, err)
	_, err = file.WriteString(asYAML("c"))
	must(t, err)
	c, _, err := s.start()
	hosttest.WantError(t, err, "b.yaml is still being written")
	if len(c.objects) != 2 || len(c.doubts) != 1 {
		t.Errorf("got %d objects and %d doubts", len(c.objects), len(c.doubts))
	}
	must(t, file.Close())
	if c, _, err = s.start(); err != nil || len(c.objects) != 3 {
		t.Errorf("once it is closed: %v, %v", c, err)
	}
}

func TestAFileThatWasCutOffStaysInDoubt(t *testing.T) {
	s := newSite(t)
	hosttest.Write(t, s.path("s/b.yaml"), "kind: A\napiVersion: v1\nmetadata: {name: never-ended}")
	must(t, os.Truncate(s.path("s/a.yaml"), int64(len(asYAML("a"))-1)))
	for range 2 {
		c, h, err := s.start()
		hosttest.WantError(t, err, "a.yaml:4: the file has shrunk")
		if len(c.objects) != 1 || len(h.Stated) != 3 {
			t.Errorf("got %v of %v", refs(c.objects), h.Stated)
		}
	}
}

func TestWhatDoesNotCountIsNamed(t *testing.T) {
	s := newSite(t)
	hosttest.Touch(t, s.path(""), "stray.yaml", "s/deep/er/a.json", "s/.hidden.yaml", "s/k0s.yaml", "helm/a.yaml", "my stack/a.yaml")
	must(t, errors.Join(syscall.Mkfifo(s.path("s/pipe.yaml"), 0o600), os.Symlink("nowhere", s.path("s/link.yaml"))))
	_, _, err := s.start()
	hosttest.WantError(t, err, "stray.yaml is not applied", "deep is not applied", ".hidden.yaml is not", "k0s.yaml is not", "helm is not applied",
		"my stack is not applied", "pipe.yaml is no plain file", "link.yaml: no such file")

	s = newSite(t)
	hosttest.Touch(t, s.path(""), ".git/a.json", "lost+found/", "new/", "s/README.md", "s/.a.yaml.swp", "s/docs/a.txt")
	_, _, err = s.start()
	must(t, err)
}

func TestWhichCopyIsTheNewer(t *testing.T) {
	noon := time.Unix(1e9, 0)
	before, after := noon.Add(-time.Hour), noon.Add(time.Hour)
	r := record{Digest: "old", ChangedAt: before, stored: &corev1.ConfigMap{}}.succeededBy(&history{Digest: "now", ChangedAt: noon}, "c1")
	for name, c := range map[string]struct {
		history
		controller string
		outdated   bool
	}{
		"the same":                  {history{Digest: "now", ChangedAt: before}, "c2", false},
		"changed earlier":           {history{Digest: "other", ChangedAt: before, Edited: true}, "c2", true},
		"changed later":             {history{Digest: "other", ChangedAt: after, Edited: true}, "c2", false},
		"removed earlier":           {history{ChangedAt: before, Edited: true}, "c2", true},
		"removed later":             {history{ChangedAt: after, Edited: true}, "c2", false},
		"an old one, newly copied":  {history{Digest: "old", ChangedAt: after}, "c2", true},
		"rolled back on purpose":    {history{Digest: "old", ChangedAt: after, Edited: true}, "c2", false},
		"its own clock was stepped": {history{Digest: "other", ChangedAt: before, Edited: true}, "c1", false},
	} {
		if got := r.outdates(&c.history, c.controller); got != c.outdated {
			t.Errorf("%s: outdated is %t", name, got)
		}
	}
}
