// Command payload packs the programs that atoll embeds, laid out as package payload expects them.
package main

import (
	"bytes"
	"flag"
	"log"
	"os"
	"path/filepath"
	"time"

	"atoll.dev/atoll/hack/debian"
	"atoll.dev/atoll/internal/host/durable"
	"atoll.dev/atoll/internal/payload/archive"
)

// built maps each place in the payload to the file that the Makefile built for it.
var built = map[string]string{
	"programs/runc":                    "runc",
	"programs/containerd-shim-runc-v2": "containerd-shim-runc-v2",
	"cni/atoll-policy":                 "atoll-policy",
	"cni/bandwidth":                    "bandwidth",
	"cni/bridge":                       "bridge",
	"cni/host-local":                   "host-local",
	"cni/loopback":                     "loopback",
	"cni/portmap":                      "portmap",
	"pause":                            "pause",
	"fallback/nft/nft":                 "launcher",
	"fallback/mount/mount":             "launcher",
	"fallback/umount/umount":           "launcher",
	"fallback/lib/protocols.so":        "protocols.so",
}

func main() {
	programs := flag.String("programs", "", "directory of the built programs")
	debs := flag.String("debs", "", "directory of the unpacked packages that hold nft, mount and umount")
	output := flag.String("o", "", "archive to write")
	flag.Parse()
	log.SetFlags(0)

	contents, err := collect(*programs, debian.Packages(*debs))
	if err != nil {
		log.Fatal(err)
	}
	if err := write(*output, contents); err != nil {
		log.Fatal(err)
	}
}

func collect(programs string, packages debian.Packages) (archive.Contents, error) {
	contents := archive.Contents{}
	for name, source := range built {
		content, err := os.ReadFile(filepath.Join(programs, source))
		if err != nil {
			return nil, err
		}
		contents[name] = content
	}
	for _, tool := range []string{"nft", "mount", "umount"} {
		program, err := packages.Program(tool)
		if err != nil {
			return nil, err
		}
		contents["fallback/libexec/"+tool] = program.Content
		contents["fallback/lib/ld.so"] = program.Loader
		for name, library := range program.Libraries {
			contents["fallback/lib/"+name] = library
		}
	}
	return contents, nil
}

func write(path string, contents archive.Contents) error {
	// Most edits of go.mod change none of the programs, and compressing them is slow.
	if holds(path, contents) {
		return os.Chtimes(path, time.Time{}, time.Now())
	}
	packed, err := contents.Pack()
	if err != nil {
		return err
	}
	return durable.Copy(path, bytes.NewReader(packed), 0o644)
}

func holds(path string, contents archive.Contents) bool {
	file, err := os.Open(path)
	if err != nil {
		return false
	}
	defer file.Close()
	old, err := archive.NewReader(file)
	return err == nil && old.ID == contents.Index().ID
}
