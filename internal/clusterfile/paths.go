package clusterfile

import (
	"cmp"
	"errors"
	"os"
	"os/user"
	"path/filepath"
	"strings"

	"atoll.dev/atoll/api/yamldoc"
)

// resolvePaths makes every path on the operator's machine absolute.
func (f *File) resolvePaths(dir string, lookupEnv func(string) (string, bool)) {
	resolve := func(at yamldoc.Path, path *string, dir string) {
		resolved, err := localPath(*path, dir, lookupEnv)
		if err != nil {
			f.root.Report(yamldoc.Invalid, at, "cannot be resolved (%v); write an absolute path", err)
		}
		*path = resolved
	}
	// k0sctl looks for these in the working directory.
	resolveKey := func(at yamldoc.Path, path *string) {
		if !exists(filepath.Join(dir, *path)) && exists(*path) {
			resolve(at, path, ".")
		} else {
			resolve(at, path, dir)
		}
	}
	for i := range f.Cluster.Spec.Hosts {
		h := &f.Cluster.Spec.Hosts[i]
		resolve(h.Path().Key("k0sBinaryPath"), &h.K0sBinaryPath, dir)
		for j := range h.Files {
			if !h.Files[j].IsURL() {
				resolve(h.Path().Key("files").Index(j).Key("src"), &h.Files[j].Src, dir)
			}
		}
		for at, hop := h.Path().Key("ssh"), h.SSH; hop != nil; at, hop = at.Key("bastion"), hop.Bastion {
			resolveKey(at.Key("keyPath"), &hop.KeyPath)
		}
		if ssh := h.OpenSSH; ssh != nil {
			resolveKey(h.Path()+".openSSH.keyPath", &ssh.KeyPath)
			resolveKey(h.Path()+".openSSH.configPath", &ssh.ConfigPath)
		}
	}
}

func exists(path string) bool {
	_, err := os.Stat(path)
	return err == nil
}

func localPath(path, dir string, lookupEnv func(string) (string, bool)) (string, error) {
	if path == "" {
		return "", nil
	}
	if rest, tilde := strings.CutPrefix(path, "~"); tilde {
		name, below, _ := strings.Cut(rest, "/")
		home, err := homeOf(name, lookupEnv)
		if err != nil {
			return "", err
		}
		path, dir = "./"+below, home
	}
	if !filepath.IsAbs(path) {
		path = filepath.Join(dir, path)
	}
	return filepath.Abs(path)
}

func homeOf(name string, lookupEnv func(string) (string, bool)) (string, error) {
	if home, _ := lookupEnv("HOME"); name == "" && home != "" {
		return home, nil
	}
	lookup := user.Current
	if name != "" {
		lookup = func() (*user.User, error) { return user.Lookup(name) }
	}
	account, err := lookup()
	if err != nil || account.HomeDir == "" {
		return "", cmp.Or(err, errors.New("the user has no home directory"))
	}
	return account.HomeDir, nil
}
