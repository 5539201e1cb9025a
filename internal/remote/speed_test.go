package remote

import (
	"fmt"
	"io"
	"os"
	"testing"
)

// TestSpeed holds the benchmarks, as only a test can have a site. It uploads the file that ATOLL_SPEED_FILE names:
//
//	ATOLL_SPEED_FILE=$PWD/bin/atoll go test -v -run TestSpeed ./internal/remote
func TestSpeed(t *testing.T) {
	path := os.Getenv("ATOLL_SPEED_FILE")
	if path == "" {
		t.Skip("ATOLL_SPEED_FILE names no file to upload")
	}
	source, err := os.Open(path)
	must(t, err)
	defer source.Close()
	var report string
	onSite(t, func() {
		data, err := io.ReadAll(source)
		must(t, err)
		must(t, os.WriteFile("/srv/source", data, 0o644))
		port := sshd(t)
		addUser(t, "ops", "pw")
		write(t, "/etc/sudoers.d/ops", "ops ALL=(ALL) NOPASSWD: ALL\n")
		eachClient(t, func(t *testing.T, target func(string, int) Target) {
			measure := func(name string, operation func() error) {
				result := testing.Benchmark(func(b *testing.B) {
					for b.Loop() {
						must(t, operation())
					}
				})
				report += fmt.Sprintf("%s/%s\t%s\n", t.Name(), name, result)
			}
			h := dial(t, new(Dialer), target("ops", port))
			measure("dial", func() error { return dialAndClose(t, new(Dialer), target("ops", port)) })
			measure("run", func() error { return h.Run(t.Context(), Script(":")) })
			measure("sudo", func() error { return h.Run(t.Context(), Script(":").AsRoot()) })
			measure("put", func() error {
				must(t, os.RemoveAll("/srv/copy"))
				content, err := LocalFile("/srv/source")
				must(t, err)
				defer content.Close()
				_, err = h.Put(t.Context(), File{Path: "/srv/copy", Content: content}, nil)
				return err
			})
			measure("stat", func() error {
				_, err := h.Stat(t.Context(), "/srv/copy")
				return err
			})
		})
		// Only the output of a test that is skipped or fails is shown outside the site.
		t.Skip("\n" + report)
	})
}
