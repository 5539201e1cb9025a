package payload

import (
	"context"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"time"
)

var standardDirs = []string{"/usr/local/sbin", "/usr/local/bin", "/usr/sbin", "/usr/bin", "/sbin", "/bin"}

// versionTimeout keeps a tool that hangs from holding up the node.
const versionTimeout = 5 * time.Second

// SearchPath returns the PATH for the kubelet, containerd and kube-proxy.
//
// It starts with Programs, so that the bundled runc and shim are used. It has the absolute directories
// of hostPATH and the standard ones. The bundled nft, mount and umount each come before those
// if the host's own is missing or unfit, and after them otherwise.
func (d Dir) SearchPath(hostPATH string) string {
	return d.searchPath(append(filepath.SplitList(hostPATH), standardDirs...), "/etc/protocols")
}

func (d Dir) searchPath(hostDirs []string, protocolsFile string) string {
	hostDirs = slices.DeleteFunc(hostDirs, func(dir string) bool { return !filepath.IsAbs(dir) })
	tools := []struct {
		name string
		fit  func(version string) bool
	}{
		{"nft", func(version string) bool { return isRecentNft(version) && namesProtocols(protocolsFile) }},
		{"mount", isUtilLinux},
		{"umount", isUtilLinux},
	}
	before, after := []string{d.Programs()}, []string(nil)
	for _, tool := range tools {
		if tool.fit(versionOf(tool.name, hostDirs)) {
			after = append(after, d.fallback(tool.name))
		} else {
			before = append(before, d.fallback(tool.name))
		}
	}
	var dirs []string
	for _, dir := range slices.Concat(before, hostDirs, after) {
		if dir = filepath.Clean(dir); !slices.Contains(dirs, dir) {
			dirs = append(dirs, dir)
		}
	}
	return strings.Join(dirs, string(filepath.ListSeparator))
}

// versionOf returns what the first tool of that name in dirs says to --version, or nothing if it fails.
func versionOf(tool string, dirs []string) string {
	for _, dir := range dirs {
		path, err := exec.LookPath(filepath.Join(dir, tool))
		if err != nil {
			continue
		}
		ctx, cancel := context.WithTimeout(context.Background(), versionTimeout)
		cmd := exec.CommandContext(ctx, path, "--version")
		cmd.WaitDelay = time.Second
		output, err := cmd.Output()
		cancel()
		if err != nil {
			return ""
		}
		return string(output)
	}
	return ""
}

// isUtilLinux is strict because BusyBox's mount takes --no-canonicalize without honouring it,
// and the kubelet relies on that flag to keep a subPath inside its volume.
func isUtilLinux(version string) bool {
	firstLine, _, _ := strings.Cut(version, "\n")
	return strings.Contains(firstLine, " from util-linux ")
}

// isRecentNft applies kube-proxy's minimum.
func isRecentNft(version string) bool {
	var major, minor, patch int
	// A release without a patch number leaves it zero, and anything else fails the comparison.
	_, _ = fmt.Sscanf(version, "nftables v%d.%d.%d", &major, &minor, &patch)
	return slices.Compare([]int{major, minor, patch}, []int{1, 0, 1}) >= 0
}

// namesProtocols reports whether the host's nft can list protocols by name. Without the file it lists
// "tcp" as "6", and kube-proxy then deletes its own map elements as strangers.
func namesProtocols(protocolsFile string) bool {
	content, err := os.ReadFile(protocolsFile)
	if err != nil {
		return false
	}
	named := map[string]bool{}
	for line := range strings.Lines(string(content)) {
		if fields := strings.Fields(line); len(fields) > 0 {
			named[fields[0]] = true
		}
	}
	return named["tcp"] && named["udp"] && named["sctp"]
}
