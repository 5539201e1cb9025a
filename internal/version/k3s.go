package version

import (
	"debug/elf"
	"errors"
	"io"
	"regexp"
	"strconv"
	"strings"

	kubeversion "k8s.io/apimachinery/pkg/util/version"
)

const k3sMark = "+k3s"

// In a file, the next string may follow at once. No release of K3s has had a number of two digits.
var k3sInFile = regexp.MustCompile(`v1\.\d{1,3}\.\d{1,3}(?:-rc\d{1,2})?\+k3s\d`)

// IdentifyK3s looks for the version that K3s's linker has put in. The host confirms it before the file is used.
func IdentifyK3s(file io.ReaderAt) (Build, error) {
	notK3s := errors.New("the file is no executable of K3s")
	program, err := elf.NewFile(file)
	if err != nil {
		return Build{}, notK3s
	}
	match, err := search(file, k3sInFile)
	if match == nil {
		return Build{}, errors.Join(notK3s, err)
	}
	kubernetes, _, _ := strings.Cut(match[0], k3sMark)
	arch := map[elf.Machine]string{elf.EM_X86_64: "amd64", elf.EM_AARCH64: "arm64", elf.EM_ARM: "arm"}[program.Machine]
	return Build{Arch: arch, Kubernetes: kubernetes, Version: match[0]}, nil
}

// OfAny reads a version of atoll or of K3s. Any other is unknown.
func OfAny(text string) Number {
	if before, after, found := strings.Cut(text, k3sMark); found {
		kubernetes, versionErr := kubeversion.ParseSemantic(before)
		if release, err := strconv.Atoi(after); err == nil && versionErr == nil {
			return Number{kubernetes, release, k3sMark}
		}
	}
	number, _ := Parse(text)
	return number
}
