// Command licenses writes the compressed licence notices of everything in the executable.
package main

import (
	"bytes"
	"flag"
	"log"
	"os"
	"os/exec"
	"slices"
	"strings"

	"github.com/klauspost/compress/zstd"

	"atoll.dev/atoll/internal/host/durable"
)

func main() {
	packages := flag.String("packages", "", "output of go list -deps -json=Dir,Module for every program")
	debs := flag.String("debs", "", "directory of the unpacked packages that the payload takes files from")
	output := flag.String("o", "", "file to write")
	flag.Parse()
	log.SetFlags(0)

	if err := run(*packages, *debs, *output); err != nil {
		log.Fatal(err)
	}
}

func run(packageList, debs, output string) error {
	list, err := os.ReadFile(packageList)
	if err != nil {
		return err
	}
	modules, err := moduleNotices(bytes.NewReader(list), suppliedDir)
	if err != nil {
		return err
	}
	runtime, err := runtimeNotices()
	if err != nil {
		return err
	}
	packages, err := packageNotices(debs)
	if err != nil {
		return err
	}
	encoder, err := zstd.NewWriter(nil, zstd.WithEncoderLevel(zstd.SpeedBestCompression))
	if err != nil {
		return err
	}
	text := render(slices.Concat(modules, runtime, packages))
	return durable.Copy(output, bytes.NewReader(encoder.EncodeAll([]byte(text), nil)), 0o644)
}

// ask returns what a command prints.
func ask(name string, args ...string) (string, error) {
	cmd := exec.Command(name, args...)
	cmd.Stderr = os.Stderr
	output, err := cmd.Output()
	return strings.TrimSpace(string(output)), err
}
