// Command licenses writes the compressed licence notices of everything in the executable, and the list of its parts.
package main

import (
	"bytes"
	"errors"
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
	sbom := flag.String("sbom", "", "also write the parts as CycloneDX to this file")
	version := flag.String("version", "", "atoll's, for that")
	flag.Parse()
	log.SetFlags(0)

	notices, err := gather(*packages, *debs)
	if err == nil {
		err = write(*output, notices)
	}
	if err == nil && *sbom != "" {
		err = writeSBOM(*sbom, *version, notices)
	}
	if err != nil {
		log.Fatal(err)
	}
}

func gather(packageList, debs string) ([]notice, error) {
	list, err := os.ReadFile(packageList)
	if err != nil {
		return nil, err
	}
	modules, modulesErr := moduleNotices(bytes.NewReader(list), suppliedDir)
	runtime, runtimeErr := runtimeNotices()
	packages, packagesErr := packageNotices(debs)
	return slices.Concat(modules, runtime, packages), errors.Join(modulesErr, runtimeErr, packagesErr)
}

func write(output string, notices []notice) error {
	encoder, err := zstd.NewWriter(nil, zstd.WithEncoderLevel(zstd.SpeedBestCompression))
	if err != nil {
		return err
	}
	return durable.Copy(output, bytes.NewReader(encoder.EncodeAll([]byte(render(notices)), nil)), 0o644)
}

// ask returns what a command prints.
func ask(name string, args ...string) (string, error) {
	cmd := exec.Command(name, args...)
	cmd.Stderr = os.Stderr
	output, err := cmd.Output()
	return strings.TrimSpace(string(output)), err
}
