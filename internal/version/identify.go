package version

import (
	"debug/buildinfo"
	"debug/elf"
	"errors"
	"fmt"
	"io"
	"regexp"
)

const mainPackage = "atoll.dev/atoll/cmd/atoll"

// Build describes an atoll executable.
type Build struct {
	Arch string
	// Kubernetes is the version inside it, such as v1.37.2.
	Kubernetes string
	// Version is what `atoll version` prints, such as v1.37.2+atoll.0.
	Version string
}

// Identify proves that a file is atoll. It reads what the Go linker has noted, and so works for any architecture.
func Identify(file io.ReaderAt) (Build, error) {
	info, err := buildinfo.Read(file)
	if err != nil {
		return Build{}, errors.New("the file is not atoll")
	}
	if info.Path != mainPackage {
		return Build{}, fmt.Errorf("the file is %s and not atoll", info.Path)
	}
	var build Build
	for _, setting := range info.Settings {
		if setting.Key == "GOARCH" {
			build.Arch = setting.Value
		}
	}
	for _, dependency := range info.Deps {
		if dependency.Path == "k8s.io/kubernetes" {
			build.Kubernetes = dependency.Version
		}
	}
	release, err := findRelease(file)
	build.Version = build.Kubernetes + releaseMark + release
	return build, err
}

// findRelease returns 0 for a file from before the stamp.
func findRelease(file io.ReaderAt) (string, error) {
	match, err := search(file, regexp.MustCompile(regexp.QuoteMeta(stampKey)+`(\d{1,9});`))
	if match == nil {
		return "0", err
	}
	return match[1], nil
}

// search returns the first match among a program's constants, or nil.
func search(file io.ReaderAt, pattern *regexp.Regexp) ([]string, error) {
	if program, err := elf.NewFile(file); err == nil && program.Section(".rodata") != nil {
		section := program.Section(".rodata")
		file = io.NewSectionReader(file, int64(section.Offset), int64(section.FileSize))
	}
	const step, overlap = 1 << 20, 64
	window := make([]byte, step+overlap)
	for offset := int64(0); ; offset += step {
		n, err := file.ReadAt(window, offset)
		if match := pattern.Find(window[:n]); match != nil {
			return pattern.FindStringSubmatch(string(match)), nil
		} else if errors.Is(err, io.EOF) {
			return nil, nil
		} else if err != nil {
			return nil, err
		}
	}
}
