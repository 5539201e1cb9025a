package main

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
)

// suppliedDir takes, under a module's path, the licence of one that ships none.
const suppliedDir = "hack/licenses/supplied"

var (
	licenceName = regexp.MustCompile(`(?i)^(licen[cs]e|copying|unlicense)([-._].*)?$`)
	noticeName  = regexp.MustCompile(`(?i)^(notice|patents|copyright)([-._].*)?$`)
)

type module struct {
	Path, Version, Dir string
	// Replace has the real version of those that Kubernetes requires at v0.0.0.
	Replace struct{ Path, Version string }
}

// moduleNotices reads the output of go list, and returns the notices of the modules that those packages are in.
func moduleNotices(packageList io.Reader, supplied string) ([]notice, error) {
	linked, err := linkedDirs(packageList)
	if err != nil {
		return nil, err
	}
	modules := slices.SortedFunc(maps.Keys(linked), func(a, b module) int { return strings.Compare(a.Path, b.Path) })
	var notices []notice
	var problems []error
	for _, m := range modules {
		found, err := m.notices(slices.Sorted(maps.Keys(linked[m])), filepath.Join(supplied, m.Path))
		notices, problems = append(notices, found...), append(problems, err)
	}
	return notices, errors.Join(problems...)
}

// linkedDirs returns each module's directories that hold a linked package or lie above one.
// Code that a module copied from elsewhere has its licence in one of them.
func linkedDirs(packageList io.Reader) (map[module]map[string]bool, error) {
	linked := map[module]map[string]bool{}
	for decoder := json.NewDecoder(packageList); decoder.More(); {
		var pkg struct {
			Dir    string
			Module *module
		}
		if err := decoder.Decode(&pkg); err != nil {
			return nil, fmt.Errorf("read the list of packages: %w", err)
		}
		if pkg.Module == nil {
			continue // the standard library
		}
		m := *pkg.Module
		if linked[m] == nil {
			linked[m] = map[string]bool{m.Dir: true}
		}
		for dir := pkg.Dir; len(dir) > len(m.Dir); dir = filepath.Dir(dir) {
			linked[m][dir] = true
		}
	}
	return linked, nil
}

func (m module) notices(dirs []string, supplied string) ([]notice, error) {
	var notices []notice
	licensed := false
	for _, dir := range append(dirs, supplied) {
		files, err := noticeFiles(dir)
		if err != nil {
			return nil, err
		}
		for _, path := range files {
			text, err := os.ReadFile(path)
			if err != nil {
				return nil, err
			}
			subject := strings.TrimSpace(m.Path+" "+m.Version) + ": " + strings.TrimPrefix(path, m.Dir+"/")
			notices = append(notices, notice{subject, string(text), m.part()})
			// A licence further down covers only the code beside it.
			if (dir == m.Dir || dir == supplied) && licenceName.MatchString(filepath.Base(path)) {
				licensed = true
			}
		}
	}
	if !licensed {
		return nil, fmt.Errorf("module %s has no licence file: find its terms and put them in %s/LICENSE, or stop using it", m.Path, supplied)
	}
	return notices, nil
}

func noticeFiles(dir string) ([]string, error) {
	entries, err := os.ReadDir(dir)
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return nil, err
	}
	var paths []string
	for _, entry := range entries {
		name := entry.Name()
		if !entry.IsDir() && filepath.Ext(name) != ".go" && (licenceName.MatchString(name) || noticeName.MatchString(name)) {
			paths = append(paths, filepath.Join(dir, name))
		}
	}
	return paths, nil
}

// runtimeNotices returns those of Go's runtime and standard library.
func runtimeNotices() ([]notice, error) {
	env, err := ask("go", "env", "GOVERSION", "GOROOT")
	if err != nil {
		return nil, fmt.Errorf("go env: %w", err)
	}
	version, root, _ := strings.Cut(env, "\n")
	// Debian's packages of Go move the licence out of GOROOT. The golang.org/x modules carry the same text.
	if _, err := os.Stat(filepath.Join(root, "LICENSE")); errors.Is(err, fs.ErrNotExist) {
		if root, err = ask("go", "list", "-m", "-f", "{{.Dir}}", "golang.org/x/sys"); err != nil {
			return nil, fmt.Errorf("find Go's licence: %w", err)
		}
	}
	return module{Path: "Go", Version: version, Dir: root}.notices([]string{root}, filepath.Join(suppliedDir, "Go"))
}
