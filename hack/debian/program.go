// Package debian finds programs and their libraries among the packages that hack/fetch-packages.sh unpacked.
// It never looks at the machine's own files, so a result does not depend on what is installed.
package debian

import (
	"bytes"
	"debug/elf"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
)

// Packages is a directory with one unpacked package in each subdirectory.
type Packages string

// Program is an executable with all that it needs to start.
type Program struct {
	Content []byte
	// LoaderPath is where the executable expects Loader. Both are empty for a static one.
	LoaderPath string
	Loader     []byte
	// Libraries holds the content of each shared library by the name that the loader looks for.
	Libraries map[string][]byte
}

// Releases differ in whether they have moved these under /usr.
var (
	programDirs = []string{"usr/lib/postgresql/*/bin", "usr/sbin", "usr/bin", "sbin", "bin"}
	libraryDirs = []string{"usr/lib/*-linux-*", "lib/*-linux-*"}
)

// Program finds the executable called name.
func (p Packages) Program(name string) (Program, error) {
	program := Program{Libraries: map[string][]byte{}}
	var err error
	if program.Content, err = p.read(programDirs, name); err != nil {
		return Program{}, err
	}
	if program.LoaderPath, err = loaderPath(program.Content); err != nil {
		return Program{}, fmt.Errorf("%s: %w", name, err)
	}
	if program.LoaderPath == "" {
		return program, nil
	}
	if err := p.addLibraries(program.Libraries, program.Content); err != nil {
		return Program{}, fmt.Errorf("libraries of %s: %w", name, err)
	}
	// libc names the loader as one of its libraries.
	loader := filepath.Base(program.LoaderPath)
	delete(program.Libraries, loader)
	program.Loader, err = p.read(libraryDirs, loader)
	return program, err
}

// Files returns the regular files that match a pattern such as usr/share/*.conf, by their absolute path once installed.
func (p Packages) Files(pattern string) (map[string][]byte, error) {
	packages := os.DirFS(string(p))
	matches, err := fs.Glob(packages, filepath.Join("*", pattern))
	if err != nil {
		return nil, err
	}
	files := map[string][]byte{}
	for _, match := range matches {
		if info, err := fs.Lstat(packages, match); err != nil || !info.Mode().IsRegular() {
			continue
		}
		_, installed, _ := strings.Cut(match, "/")
		if files["/"+installed], err = fs.ReadFile(packages, match); err != nil {
			return nil, err
		}
	}
	if len(files) == 0 {
		return nil, fmt.Errorf("no package in %s has %s", p, pattern)
	}
	return files, nil
}

// read returns the file called name from the first of dirs in which some package has it.
func (p Packages) read(dirs []string, name string) ([]byte, error) {
	// A Root refuses a link that leads to the machine's own files.
	root, err := os.OpenRoot(string(p))
	if err != nil {
		return nil, err
	}
	defer root.Close()
	for _, dir := range dirs {
		matches, err := fs.Glob(root.FS(), filepath.Join("*", dir, name))
		if err != nil {
			return nil, err
		}
		if len(matches) == 0 {
			continue
		}
		// Such a link is for the program's old place, and a later directory has the file.
		if target, _ := root.Readlink(matches[0]); !filepath.IsAbs(target) {
			return root.ReadFile(matches[0])
		}
	}
	return nil, fmt.Errorf("no package in %s has %s", p, name)
}

func (p Packages) addLibraries(found map[string][]byte, user []byte) error {
	file, err := elf.NewFile(bytes.NewReader(user))
	if err != nil {
		return err
	}
	names, err := file.ImportedLibraries()
	if err != nil {
		return err
	}
	for _, name := range names {
		if found[name] != nil {
			continue
		}
		if found[name], err = p.read(libraryDirs, name); err != nil {
			return err
		}
		if err := p.addLibraries(found, found[name]); err != nil {
			return err
		}
	}
	return nil
}

func loaderPath(executable []byte) (string, error) {
	file, err := elf.NewFile(bytes.NewReader(executable))
	if err != nil {
		return "", err
	}
	for _, segment := range file.Progs {
		if segment.Type == elf.PT_INTERP {
			path, err := io.ReadAll(segment.Open())
			return strings.TrimRight(string(path), "\x00"), err
		}
	}
	return "", nil
}
