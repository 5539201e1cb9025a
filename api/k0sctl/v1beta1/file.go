package v1beta1

import (
	"cmp"
	"io/fs"
	"net/url"
	"strconv"
	"strings"
)

// File is something to put on a host.
type File struct {
	// Name is a name for logs.
	Name string `json:"name,omitempty"`
	// Src is a local file, directory or glob (`**` works), or an http(s) URL. Files keep their path below the directory.
	Src string `json:"src,omitempty"`
	// Data is the content itself, instead of `src`. It needs `dst`.
	Data string `json:"data,omitempty"`
	// DstDir is where the files go. Empty means the login user's home.
	DstDir string `json:"dstDir,omitempty"`
	// Dst is the name below `dstDir`, or the absolute path, of a single file. Empty means the source's name.
	Dst string `json:"dst,omitempty"`
	// Perm is the file's mode. Empty means the local mode, or 0644.
	Perm Perm `json:"perm,omitempty"`
	// DirPerm is the mode of directories that are made for it. Empty means 0755.
	DirPerm Perm `json:"dirPerm,omitempty"`
	// User is the file's owner.
	User string `json:"user,omitempty"`
	// Group is the file's group.
	Group string `json:"group,omitempty"`
}

// IsURL reports whether Src is fetched and not read from the operator's disk.
func (f File) IsURL() bool { return strings.Contains(f.Src, "://") }

// Perm is a file mode. Once decoded it is octal with a leading zero, or empty.
type Perm string

// Or returns the number that chmod takes, or fallback if p is empty.
func (p Perm) Or(fallback fs.FileMode) fs.FileMode {
	mode, err := strconv.ParseUint(string(p), 8, 12)
	if err != nil {
		return fallback
	}
	return fs.FileMode(mode)
}

// Tokens are what %v and %p stand for in k0sDownloadURL and in a file's src.
type Tokens struct {
	Version string
	// Arch is the host's architecture as Go names it, such as amd64.
	Arch string
}

// Expand fills in %v, %p, %x and %%. Other uses of "%" stay, and so does a token whose value is empty.
func (t Tokens) Expand(source string) string {
	version := t.Version
	if strings.Contains(source, "://") {
		// Some servers read the "+" of a version as a space.
		version = url.QueryEscape(version)
	}
	return strings.NewReplacer("%%", "%", "%v", cmp.Or(version, "%v"), "%p", cmp.Or(t.Arch, "%p"), "%x", "").Replace(source)
}
