package dropins

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"atoll.dev/atoll/internal/health"
	"atoll.dev/atoll/internal/host/hosttest"
)

// standIn is a containerd that does not start with the word poison in a file, or with needs and without gives.
type standIn struct {
	Keeper
	has    string
	starts int
	down   bool
}

func newStandIn(dir string) *standIn {
	s := &standIn{}
	s.Keeper = Keeper{Dir: filepath.Join(dir, "etc"), WorkingDir: filepath.Join(dir, "working"), Run: func(_ context.Context, files []File) ([]string, error) {
		s.starts, s.has = s.starts+1, ""
		for _, f := range files {
			s.has += strings.TrimPrefix(f.content, "#")
		}
		if s.down || strings.Contains(s.has, "poison") || strings.Contains(s.has, "needs") && !strings.Contains(s.has, "gives") {
			return nil, errors.New("it exited")
		}
		return nil, nil
	}}
	return s
}

func (s *standIn) sync(t *testing.T, files map[string]string, wantHas string, wantSaid ...string) {
	t.Helper()
	for name, content := range files {
		hosttest.Write(t, filepath.Join(s.Dir, name), content)
	}
	said := s.Sync(t.Context())
	if s.has != wantHas || s.Works() == s.down || (said == nil) != (len(wantSaid) == 0) {
		t.Fatalf("containerd has %q, want %q; it works: %t; the verdict: %v", s.has, wantHas, s.Works(), said)
	}
	hosttest.WantText(t, fmt.Sprint(said), wantSaid...)
}

func TestOnlyWhatWorksIsInEffect(t *testing.T) {
	dir := t.TempDir()
	s := newStandIn(dir)
	s.sync(t, nil, "")
	s.sync(t, map[string]string{"a.toml": "# needs", "b.toml": "# gives", "notes.txt": "poison", ".b.toml": "poison"}, " needs gives")
	s.sync(t, map[string]string{"c.toml": "[broken"}, " needs gives", "c.toml is not in effect; correct", "line 1")
	if s.starts != 2 {
		t.Errorf("a file that does not parse, or no change, has restarted containerd: %d starts", s.starts)
	}
	s.sync(t, map[string]string{"b.toml": "# poison", "c.toml": "# new"}, " needs gives new", "b.toml is not in effect, and the version that last worked is", "it exited")
	starts := s.starts
	if s.sync(t, nil, " needs gives new", "b.toml"); s.starts != starts {
		t.Error("a rejected file was tried again")
	}

	s = newStandIn(dir)
	s.sync(t, nil, " needs gives new", "b.toml is not in effect")
	hosttest.Must(t, errors.Join(os.Remove(s.Dir+"/a.toml"), os.Remove(s.Dir+"/b.toml")))
	s.sync(t, nil, " new")
	s.sync(t, map[string]string{"b.toml": "# poison"}, " new", "b.toml is not in effect; correct or remove it")
}

func TestAnotherFaultIsNotPutDownToADropIn(t *testing.T) {
	s := newStandIn(t.TempDir())
	s.down = true
	s.sync(t, map[string]string{"a.toml": "# good"}, " good", "it exited")
	s.down = false
	s.sync(t, nil, " good")
}

func TestSettingsOfEachLayout(t *testing.T) {
	s := newStandIn(t.TempDir())
	hosttest.Write(t, s.Dir+"/a.toml", "version = 2\n[plugins.'io.containerd.grpc.v1.cri']\ncontainerd.snapshotter = 'native'\ncontainerd.runtimes.runc = {}\nregistry.mirrors.'docker.io'.endpoint = ['x']")
	hosttest.Write(t, s.Dir+"/b.toml", "imports = ['more/*.toml']\n[plugins.'io.containerd.cri.v1.images'.registry]\nconfig_path = '/a:/b'")
	if err := s.Sync(t.Context()); !health.IsWarning(err) || !strings.Contains(err.Error(), "a.toml has the layout of version 2") {
		t.Errorf("the verdict is %v", err)
	}
	hosttest.WantText(t, fmt.Sprint(Merged(s.running)), "{native /a:/b true []}")
	hosttest.WantText(t, s.has, s.Dir+"/more/*.toml")
}

func TestABadFileDoesNotSuspendTheOthers(t *testing.T) {
	s := newStandIn(t.TempDir())
	s.sync(t, map[string]string{"a.toml": "# sandboxed"}, " sandboxed")
	run := s.Run
	s.Run = func(ctx context.Context, files []File) ([]string, error) {
		if len(files) == 0 {
			t.Error("containerd was started without the file that works")
		}
		return run(ctx, files)
	}
	s.sync(t, map[string]string{"b.toml": "# poison"}, " sandboxed", "b.toml is not in effect")
}

func TestTheOldTableCountsAsInContainerd(t *testing.T) {
	const old, images = "\n[plugins.'io.containerd.grpc.v1.cri']\n", "\n[plugins.'io.containerd.cri.v1.images']\n"
	path := filepath.Join(t.TempDir(), "a.toml")
	for _, tt := range []struct{ content, want string }{
		{"version = 3" + old + "registry.config_path = '/a'", "{ /a false []}"},
		{"version = 3" + old + "registry.mirrors.'docker.io'.endpoint = ['x']", "{  true []}"},
		{"version = 4" + old + "registry.config_path = '/a'", "{  false []}"},
		{"[plugins.cri.registry.mirrors.'docker.io']\nendpoint = ['x']", "{  true []}"},
		{old + "stream_server_port = '1'" + images + "snapshotter = 'native'\nregistry.config_path = '/a'", "{native /a false []}"},
		{"version = 2" + old + "cni.bin_dir = '/plugins'", "{  false [/plugins]}"},
		{"version = 2" + old + "containerd.snapshotter = 'zfs'", "{  false []}"},
	} {
		hosttest.Write(t, path, tt.content)
		if f := ReadFile(path); f.fault != nil || fmt.Sprint(f.Settings) != tt.want {
			t.Errorf("%q gives %v (%v), want %s", tt.content, f.Settings, f.fault, tt.want)
		}
	}
}
