package clusterfile

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"net/url"
	"os"
	"path"
	"path/filepath"
	"runtime"
	"slices"
	"strings"

	"github.com/bmatcuk/doublestar/v4"

	"atoll.dev/atoll/api/k0sctl/v1beta1"
	"atoll.dev/atoll/api/yamldoc"
)

// Upload is one file to put on a host. It comes from LocalPath, else URL, else Data.
type Upload struct {
	// Name is for logs, and holds no password.
	Name      string
	LocalPath string
	URL       string
	Data      []byte
	// Destination is the file's path. A relative one starts at the login user's home.
	Destination string
	// Mode and DirMode are the numbers that chmod takes, so setuid is 0o4000.
	Mode, DirMode fs.FileMode
	User, Group   string
}

// Uploads lists the single files that a host's "files" stand for. An error is
// a *yamldoc.Error with every source that is missing.
func (f *File) Uploads(host v1beta1.Host, tokens v1beta1.Tokens) ([]Upload, error) {
	var uploads []Upload
	var problems []yamldoc.Finding
	writers := map[string]yamldoc.Path{}
	for i, file := range host.Files {
		at := host.Path().Key("files").Index(i)
		found, err := expand(file, tokens)
		if err != nil {
			problems = append(problems, f.problem(at.Key("src"), err))
		}
		for _, upload := range found {
			if first, taken := writers[upload.Destination]; taken {
				problems = append(problems, f.problem(at, fmt.Errorf("%s also writes %s; keep one of them", first, upload.Destination)))
			}
			writers[upload.Destination] = at
		}
		uploads = append(uploads, found...)
	}
	if len(problems) > 0 {
		return nil, &yamldoc.Error{Problems: problems}
	}
	return uploads, nil
}

// MissingSources lists the local files that the hosts which stay need, and that cannot be used as they are.
func (f *File) MissingSources() []yamldoc.Finding {
	var missing []yamldoc.Finding
	for _, host := range f.Cluster.Spec.Hosts {
		if host.Reset {
			continue
		}
		if host.K0sBinaryPath != "" {
			if _, err := readableFile(host.K0sBinaryPath); err != nil {
				missing = append(missing, f.problem(host.Path().Key("k0sBinaryPath"), err))
			}
		}
		for i, file := range host.Files {
			// What a token stands for is known only once the host has been reached.
			if strings.Contains(file.Src, "%v") || strings.Contains(file.Src, "%p") {
				continue
			}
			if _, err := expand(file, v1beta1.Tokens{}); err != nil {
				missing = append(missing, f.problem(host.Path().Key("files").Index(i).Key("src"), err))
			}
		}
	}
	return missing
}

func (f *File) problem(at yamldoc.Path, err error) yamldoc.Finding {
	finding := f.locate(at)
	finding.Kind, finding.Message = yamldoc.Invalid, err.Error()
	return finding
}

func expand(file v1beta1.File, tokens v1beta1.Tokens) ([]Upload, error) {
	uploadOf := func(name string, mode fs.FileMode) Upload {
		destination := destinationOf(file, name)
		return Upload{
			Name: cmp.Or(file.Name, path.Base(destination)), Destination: destination,
			Mode: file.Perm.Or(mode), DirMode: file.DirPerm.Or(defaultDirMode), User: file.User, Group: file.Group,
		}
	}
	source := tokens.Expand(file.Src)
	if source == "" {
		upload := uploadOf("", defaultMode)
		upload.Data = []byte(file.Data)
		return []Upload{upload}, nil
	}
	if file.IsURL() {
		u, err := url.Parse(source)
		if err != nil {
			return nil, errors.New("is not a URL once its tokens are filled in; correct it")
		}
		upload := uploadOf(path.Base(u.Path), defaultMode)
		upload.URL = source
		return []Upload{upload}, nil
	}
	dir, names, err := localFiles(source)
	if err != nil {
		return nil, err
	}
	if file.Dst != "" && len(names) > 1 {
		return nil, fmt.Errorf(`stands for %d files, but dst names one; write "dstDir" instead`, len(names))
	}
	var uploads []Upload
	for _, name := range names {
		local := filepath.Join(dir, name)
		mode, err := readableFile(local)
		if err != nil {
			return nil, err
		}
		upload := uploadOf(name, mode)
		if upload.LocalPath = local; len(names) > 1 {
			upload.Name = path.Join(file.Name, name)
		}
		uploads = append(uploads, upload)
	}
	return uploads, nil
}

func destinationOf(file v1beta1.File, name string) string {
	name = cmp.Or(file.Dst, name)
	if path.IsAbs(name) {
		return path.Clean(name)
	}
	return strings.TrimPrefix(path.Join(file.DstDir, name), "~/")
}

const defaultMode, defaultDirMode = 0o644, 0o755

// localFiles returns the files of a path, directory or glob, as names below dir.
func localFiles(source string) (dir string, names []string, err error) {
	dir, pattern := source, "**"
	if info, err := os.Stat(source); err == nil && !info.IsDir() || err != nil && !isGlob(source) {
		return filepath.Dir(source), []string{filepath.Base(source)}, nil
	}
	// The pattern starts below what exists, so the name of a real directory is never taken for one.
	for !exists(dir) && dir != filepath.Dir(dir) {
		dir = filepath.Dir(dir)
		pattern = strings.TrimPrefix(filepath.ToSlash(source[len(dir):]), "/")
	}
	names, err = doublestar.Glob(os.DirFS(dir), pattern, doublestar.WithFilesOnly(), doublestar.WithNoFollow(), doublestar.WithFailOnIOErrors())
	if err != nil {
		return "", nil, fmt.Errorf("cannot list %s: %w", source, err)
	}
	if len(names) == 0 {
		return "", nil, fmt.Errorf("%s holds or matches no file; correct the path, or remove the entry", source)
	}
	slices.Sort(names)
	return dir, slices.Compact(names), nil
}

func readableFile(name string) (fs.FileMode, error) {
	info, err := os.Stat(name)
	switch {
	case errors.Is(err, fs.ErrNotExist):
		return 0, fmt.Errorf("%s does not exist; put the file there, or correct the path", name)
	case err != nil:
		return 0, err
	case !info.Mode().IsRegular():
		return 0, fmt.Errorf("%s is not a regular file; name only files and directories of files", name)
	}
	file, err := os.Open(name)
	if err != nil {
		return 0, err
	}
	// There every file shows as writable by all.
	if runtime.GOOS == "windows" {
		return defaultMode, file.Close()
	}
	return info.Mode().Perm(), file.Close()
}
