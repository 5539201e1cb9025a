package swap

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"runtime"
	"strings"
	"syscall"
	"time"

	"atoll.dev/atoll/internal/version"
)

// Prove checks that a file is atoll for this host and runs here, and returns its version. want may be empty for any.
func Prove(ctx context.Context, path, want string) (string, error) {
	file, err := os.Open(path)
	if err != nil {
		return "", err
	}
	defer file.Close()
	build, err := version.Identify(file)
	switch {
	case err != nil:
		return "", err
	case build.Arch != runtime.GOARCH:
		return "", fmt.Errorf("the executable is for %s, and the host is %s", build.Arch, runtime.GOARCH)
	case want != "" && build.Version != want:
		return "", fmt.Errorf("the executable is %s and not %s", build.Version, want)
	}
	ctx, cancel := context.WithTimeout(ctx, time.Minute)
	defer cancel()
	for {
		output, err := exec.CommandContext(ctx, path, "version").Output()
		said := strings.TrimSpace(string(output))
		switch {
		case errors.Is(err, syscall.ETXTBSY):
			// A child that was forked while the file was written has it open until its exec.
			time.Sleep(50 * time.Millisecond)
		case err != nil:
			return "", fmt.Errorf("the executable does not run here: %w", err)
		case said != build.Version:
			return "", fmt.Errorf("the executable calls itself %.60q and not %s", said, build.Version)
		default:
			return said, nil
		}
	}
}
