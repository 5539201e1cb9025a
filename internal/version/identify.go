package version

import (
	"debug/buildinfo"
	"errors"
	"fmt"
	"io"
)

const mainPackage = "atoll.dev/atoll/cmd/atoll"

// Build describes an atoll executable.
type Build struct {
	Arch string
	// Kubernetes is the version inside it, such as v1.37.2.
	Kubernetes string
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
	return build, nil
}
