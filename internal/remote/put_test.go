package remote

import (
	"bytes"
	"context"
	"crypto/rand"
	"fmt"
	"io/fs"
	"os"
	"strings"
	"testing"

	"golang.org/x/sys/unix"
)

// text is content that shrinks.
func text(size int) []byte {
	var out bytes.Buffer
	for out.Len() < size {
		out.WriteString(rand.Text() + " and so on, and so forth\n")
	}
	return out.Bytes()[:size]
}

func put(t *testing.T, h *Host, f File, wantChanged bool) (sent int64) {
	t.Helper()
	changed, err := h.Put(t.Context(), f, func(n, _ int64) { sent = n })
	must(t, err)
	wantEqual(t, changed, wantChanged)
	wantEqual(t, Bytes([]byte(read(t, f.Path))).Digest(), f.Content.Digest())
	wantEqual(t, f.Matches(stat(t, h, f.Path)), true)
	return sent
}

func putError(t *testing.T, h *Host, f File, parts ...string) {
	t.Helper()
	_, err := h.Put(t.Context(), f, nil)
	wantError(t, err, parts...)
}

func stat(t *testing.T, h *Host, path string) FileState {
	t.Helper()
	states, err := h.Stat(t.Context(), "/missing", path)
	must(t, err)
	wantEqual(t, states[0], FileState{})
	return states[1]
}

// temporaries lists their modes, while the host may be removing them.
func temporaries(t *testing.T) string {
	return shell(t, `find /srv -ignore_readdir_race -name '.atoll-*' -printf '%m\n'`)
}

func TestPut(t *testing.T) {
	onSite(t, func() {
		port := sshd(t)
		addUser(t, "ops", "pw")
		write(t, "/etc/sudoers.d/ops", "ops ALL=(ALL) NOPASSWD: ALL\n")
		for name, target := range map[string]Target{"ssh": builtInTarget("ops", port), "openSSH": systemTarget("ops", port), "localhost": {Local: true}} {
			t.Run(name, func(t *testing.T) { testFiles(t, dial(t, new(Dialer), target), "/srv/"+name) })
		}
		h := dial(t, new(Dialer), builtInTarget("ops", port))

		t.Run("awkward names", func(t *testing.T) {
			for _, name := range []string{strings.Join(awkward, ""), "-rf", strings.Repeat("n", 255)} {
				put(t, h, File{Path: "/srv/" + name + "/" + name, Content: Bytes(nil)}, true)
			}
			_, err := h.Put(t.Context(), File{Path: "-f", Content: Bytes([]byte("home"))}, nil)
			must(t, err)
			wantEqual(t, read(t, "/home/ops/-f"), "home")
		})

		t.Run("a link is replaced", func(t *testing.T) {
			write(t, "/srv/theirs", "same")
			must(t, os.Symlink("theirs", "/srv/link"))
			before := stat(t, h, "/srv/theirs")
			put(t, h, File{Path: "/srv/link", Content: Bytes([]byte("same")), Mode: 0o777}, true)
			wantEqual(t, stat(t, h, "/srv/theirs"), before)
		})

		t.Run("refusals leave the old file", func(t *testing.T) {
			write(t, "/srv/kept", "old")
			putError(t, h, File{Path: "/srv/kept", Content: Bytes(text(9 << 20)), User: "nobody-at-all"}, "invalid user")
			putError(t, h, File{Path: "/srv/ssh", Content: Bytes(nil)}, "a directory")
			putError(t, h, File{Path: "/srv/kept/below", Content: Bytes(nil)}, "/srv/kept")
			write(t, "/tmp/source", "before")
			content, err := LocalFile("/tmp/source")
			must(t, err)
			defer content.Close()
			write(t, "/tmp/source", "behind")
			putError(t, h, File{Path: "/srv/kept", Content: content}, "did the local file change?")
			write(t, "/tmp/source", "")
			putError(t, h, File{Path: "/srv/kept", Content: content}, "has shrunk")
			wantEqual(t, read(t, "/srv/kept")+temporaries(t), "old")
		})

		t.Run("full disks", func(t *testing.T) {
			must(t, os.Mkdir("/srv/small", 0o755))
			for _, dir := range []string{"/srv/small", "/tmp"} {
				must(t, unix.Mount("tmpfs", dir, "tmpfs", 0, "size=1m"))
				defer func() { must(t, unix.Unmount(dir, unix.MNT_DETACH)) }()
			}
			content := Bytes(text(8 << 20))
			defer content.Close()
			putError(t, h, File{Path: "/srv/small/big", Content: content}, "the disk is full", "8.4 MB in /srv/small")
			wantEqual(t, temporaries(t), "")
			put(t, h, File{Path: "/srv/big", Content: content}, true)
		})

		t.Run("a cut upload", func(t *testing.T) {
			cutPort, pull := cable(t, port)
			doomed := dial(t, new(Dialer), builtInTarget("ops", cutPort))
			f := File{Path: "/srv/kept", Content: Bytes(text(24 << 20))}
			_, err := doomed.Put(t.Context(), f, func(sent, total int64) {
				if sent >= total/2 {
					pull()
					_ = doomed.Close()
				}
			})
			wantIs(t, err, errClosed)
			wantEqual(t, read(t, "/srv/kept")+temporaries(t), "old600\n")
			put(t, h, f, true)
			wantEqual(t, temporaries(t), "")
		})

		t.Run("a cancelled upload", func(t *testing.T) {
			ctx, cancel := context.WithCancel(t.Context())
			defer cancel()
			_, err := h.Put(ctx, File{Path: "/srv/never", Content: Bytes(text(24 << 20))}, func(sent, total int64) {
				if sent >= total/2 {
					cancel()
					eventually(t, "the host clears up", func() bool { return temporaries(t) == "" })
				}
			})
			wantIs(t, err, context.Canceled)
			wantEqual(t, stat(t, h, "/srv/never").Exists, false)
		})

		t.Run("compressed once and only if it helps", func(t *testing.T) {
			noise := make([]byte, 2<<20)
			_, _ = rand.Read(noise)
			dense, loose := Bytes(noise), Bytes(text(2<<20))
			put(t, h, File{Path: "/srv/dense", Content: dense}, true)
			together(t, 4, func(i int) error {
				_, err := h.Put(t.Context(), File{Path: fmt.Sprint("/srv/shared/dir/", i), Content: loose}, nil)
				return err
			})
			wantEqual(t, dense.packed, nil)
			wantEqual(t, loose.packed.end.Load() < loose.Size()*2/3, true)
			again := Bytes([]byte(read(t, "/srv/shared/dir/3")))
			put(t, h, File{Path: "/srv/shared/dir/0", Content: again}, false)
			wantEqual(t, again.sampled, false)
		})
	})
}

func testFiles(t *testing.T, h *Host, dir string) {
	f := File{Path: dir + "/a/file", Content: Bytes(text(3<<20 + 1)), Mode: 0o640, DirMode: 0o750, User: "ops", Group: "1"}
	defer f.Content.Close()
	wantEqual(t, put(t, h, f, true), f.Content.Size())
	wantEqual(t, shell(t, "stat -c '%a %U:%G' /srv "+quote(dir, dir+"/a", f.Path)), "755 root:root\n750 root:root\n750 ops:daemon\n640 ops:daemon\n")
	wantEqual(t, put(t, h, f, false), 0)

	f.Mode, f.User = 0o755|fs.ModeSetuid, "root"
	wantEqual(t, put(t, h, f, true), 0)
	wantEqual(t, shell(t, "stat -c '%a %U' "+f.Path), "4755 root\n")
	wantEqual(t, stat(t, h, dir).Mode, fs.ModeDir|0o750)

	f.Content = Bytes([]byte("small"))
	wantEqual(t, f.Matches(stat(t, h, f.Path)), false)
	put(t, h, f, true)
	wantEqual(t, temporaries(t)+shell(t, "ls "+CacheDir+"/digests"), "")
}

func TestDigestsAreRemembered(t *testing.T) {
	onSite(t, func() {
		h := dial(t, new(Dialer), builtInTarget("root", sshd(t)))
		shell(t, `rm -f /usr/bin/openssl; cd /usr/local/bin; : >/run/hashed; mv /usr/bin/sha256sum real
			printf '#!/bin/sh\necho >>/run/hashed; exec real' >sha256sum; chmod +x sha256sum`)
		wantHashed := func(times int) {
			t.Helper()
			wantEqual(t, len(read(t, "/run/hashed")), times)
		}
		f := File{Path: "/srv/staged", Content: Bytes(text(2 << 20))}
		put(t, h, f, true)
		f.Mode = 0o755
		put(t, h, f, true)
		must(t, h.Rename(t.Context(), f.Path, "/srv/final"))
		f.Path = "/srv/final"
		put(t, h, f, false)
		wantHashed(1)
		wantError(t, h.Rename(t.Context(), f.Path, "/srv"), "is a directory")
		wantError(t, h.Rename(t.Context(), "/srv/staged", f.Path), "No such file")

		shell(t, "rm -r "+CacheDir)
		wantEqual(t, f.Matches(stat(t, h, f.Path)), true)
		wantEqual(t, stat(t, h, CacheDir).Exists, false)
		put(t, h, f, false)
		wantHashed(3)

		shell(t, "touch -r /srv/final /tmp/time; printf '\\0' | dd of=/srv/final conv=notrunc; touch -r /tmp/time /srv/final")
		wantEqual(t, f.Matches(stat(t, h, f.Path)), false)
	})
}

func TestBareHosts(t *testing.T) {
	onSite(t, func() {
		port := sshd(t)
		addUser(t, "ops", "pw")
		shell(t, `cd /usr/bin; rm -f openssl shasum; mv busybox /usr/lib/busybox
			for applet in sh stat sync gzip sha256sum cat mv rm mkdir chmod chown chgrp id env sleep date touch; do
				ln -sf /usr/lib/busybox $applet
			done`)
		h := dial(t, new(Dialer), builtInTarget("root", port))
		t.Run("busybox", func(t *testing.T) {
			wantVerbatim(t, h, strings.Join(awkward, ""), true)
			testFiles(t, h, "/srv/busybox")
			testCancellation(t, h)
			testHandOver(t, h, h, "/run/lock/k0sctl")
		})
		t.Run("no gzip and nothing that hashes", func(t *testing.T) {
			shell(t, `cd /usr/bin; rm gzip sha256sum; ln -sf dash sh`)
			testFiles(t, h, "/srv/bare")
		})
	})
}
