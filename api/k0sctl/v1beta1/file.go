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
	// Name is for logs only.
	Name string `json:"name,omitempty"`
	// Src is a local file, directory or glob, or a URL. Data is the content itself.
	Src  string `json:"src,omitempty"`
	Data string `json:"data,omitempty"`
	// DstDir is the login user's home when empty.
	DstDir string `json:"dstDir,omitempty"`
	// Dst names a single file: below DstDir, or by an absolute path.
	Dst     string `json:"dst,omitempty"`
	Perm    Perm   `json:"perm,omitempty"`
	DirPerm Perm   `json:"dirPerm,omitempty"`
	User    string `json:"user,omitempty"`
	Group   string `json:"group,omitempty"`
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
