package payload

import (
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
)

func TestSearchPathDecidesEachToolOnItsOwn(t *testing.T) {
	const (
		protocols = "# comment\ntcp\t6\tTCP\nudp 17 UDP\n\nsctp 132 SCTP\n"
		nft       = "echo 'nftables v1.0.1 (Fearless Fosdick #3)'"
		utilLinux = "echo 'mount from util-linux 2.38.1 (libmount 2.38.1: selinux)'"
		busyBox   = "echo 'proc on /proc type proc (rw)'"
	)
	for _, test := range []struct {
		name, nft, mount, umount, protocols string
		wantBundled                         string
	}{
		{"all fit", nft, utilLinux, utilLinux, protocols, ""},
		{"none there", "", "", "", protocols, "nft mount umount"},
		{"nft 1.0.0", "echo 'nftables v1.0.0 (F)'", utilLinux, utilLinux, protocols, "nft"},
		{"nft 0.9.8", "echo 'nftables v0.9.8 (E)'", utilLinux, utilLinux, protocols, "nft"},
		{"nft 1.0.10", "echo 'nftables v1.0.10 (O)'", utilLinux, utilLinux, protocols, ""},
		{"nft 1.1", "echo 'nftables v1.1 (C)'", utilLinux, utilLinux, protocols, ""},
		{"nft fails", nft + "; exit 1", utilLinux, utilLinux, protocols, "nft"},
		{"no protocol names", nft, utilLinux, utilLinux, "", "nft"},
		{"no name for sctp", nft, utilLinux, utilLinux, "tcp 6\nudp 17\n", "nft"},
		{"BusyBox's mount", nft, busyBox, utilLinux, protocols, "mount"},
		{"BusyBox's umount", nft, utilLinux, "exit 1", protocols, "umount"},
	} {
		t.Run(test.name, func(t *testing.T) {
			host, dir := t.TempDir(), Dir("/payload")
			for name, script := range map[string]string{"nft": test.nft, "mount": test.mount, "umount": test.umount} {
				if script != "" {
					must(t, os.WriteFile(filepath.Join(host, name), []byte("#!/bin/sh\n"+script), 0o755))
				}
			}
			protocolsFile := filepath.Join(host, "protocols")
			if test.protocols != "" {
				must(t, os.WriteFile(protocolsFile, []byte(test.protocols), 0o644))
			}

			dirs := filepath.SplitList(dir.searchPath([]string{host}, protocolsFile))
			want := []string{dir.Programs()}
			for tool := range strings.FieldsSeq(test.wantBundled) {
				want = append(want, dir.fallback(tool))
			}
			if got := dirs[:slices.Index(dirs, host)]; !slices.Equal(got, want) {
				t.Errorf("before the host's directory: got %q, want %q", got, want)
			}
		})
	}
}

func TestSearchPathJudgesTheToolThatWouldRun(t *testing.T) {
	first, second, dir := t.TempDir(), t.TempDir(), Dir("/payload")
	must(t, os.WriteFile(filepath.Join(first, "mount"), []byte("#!/bin/sh\nexit 1"), 0o755))
	must(t, os.WriteFile(filepath.Join(second, "mount"), []byte("#!/bin/sh\necho mount from util-linux 2.40"), 0o755))
	dirs := filepath.SplitList(dir.SearchPath(first + ":" + second))
	if slices.Index(dirs, dir.fallback("mount")) > slices.Index(dirs, first) {
		t.Errorf("the unfit mount wins in %q", dirs)
	}
}

func TestSearchPathCompletesTheHostsDirectories(t *testing.T) {
	dirs := filepath.SplitList(Dir("/payload").SearchPath("/opt/tools::.:bin:/usr/bin/:/opt/tools"))
	got := slices.DeleteFunc(dirs, func(dir string) bool { return strings.HasPrefix(dir, "/payload/") })
	want := []string{"/opt/tools", "/usr/bin", "/usr/local/sbin", "/usr/local/bin", "/usr/sbin", "/sbin", "/bin"}
	if !slices.Equal(got, want) {
		t.Errorf("got %q, want %q", got, want)
	}
}
