package worker

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"

	"atoll.dev/atoll/internal/component"
	"atoll.dev/atoll/internal/supervise"
)

// preferIPTables puts the variant that --iptables-mode names first on the search path.
func preferIPTables(runDir, mode, searchPath string) (string, error) {
	if mode == "" {
		return searchPath, nil
	}
	dir := filepath.Join(runDir, "iptables")
	if err := errors.Join(os.RemoveAll(dir), os.MkdirAll(dir, 0o755)); err != nil {
		return "", err
	}
	for _, family := range []string{"iptables", "ip6tables"} {
		for _, suffix := range []string{"", "-save", "-restore"} {
			variant := family + "-" + mode + suffix
			target := lookPath(searchPath, variant)
			if target == "" {
				return "", fmt.Errorf("--iptables-mode=%s needs the host's %s; install it, or leave the flag out", mode, variant)
			}
			if err := os.Symlink(target, filepath.Join(dir, family+suffix)); err != nil {
				return "", err
			}
		}
	}
	return dir + string(filepath.ListSeparator) + searchPath, nil
}

// lookPath returns where a program is, or nothing.
func lookPath(searchPath, name string) string {
	for _, dir := range filepath.SplitList(searchPath) {
		path := filepath.Join(dir, name)
		if info, err := os.Stat(path); err == nil && info.Mode().IsRegular() && info.Mode().Perm()&0o111 != 0 {
			return path
		}
	}
	return ""
}

// CleanKubeProxy has kube-proxy take out the rules of its iptables and IPVS modes, in whichever variant of iptables has them.
func CleanKubeProxy(ctx context.Context, runDir string) error {
	var problems []error
	for _, mode := range []string{"", "nft", "legacy"} {
		searchPath, err := preferIPTables(runDir, mode, os.Getenv("PATH")+":/usr/sbin:/sbin")
		if err != nil {
			continue
		}
		save := &exec.Cmd{Path: lookPath(searchPath, "iptables-save"), Args: []string{"iptables-save"}}
		if rules, err := save.Output(); err != nil || !bytes.Contains(rules, []byte("KUBE-SERVICES")) {
			continue
		}
		// After IPVS it takes two runs: the first fails on chains that it frees only later.
		if cleanKubeProxy(ctx, searchPath) != nil {
			problems = append(problems, cleanKubeProxy(ctx, searchPath))
		}
	}
	return errors.Join(problems...)
}

func cleanKubeProxy(ctx context.Context, searchPath string) error {
	cleanup := exec.CommandContext(ctx, supervise.Self, component.KubeProxy, "--cleanup")
	cleanup.Args[0], cleanup.Env = component.NodeServices, []string{"PATH=" + searchPath}
	if output, err := cleanup.CombinedOutput(); err != nil {
		return fmt.Errorf("kube-proxy --cleanup: %w: %s", err, output)
	}
	return nil
}
