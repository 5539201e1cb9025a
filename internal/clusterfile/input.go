package clusterfile

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/bmatcuk/doublestar/v4"

	"atoll.dev/atoll/api/yamldoc"
)

// input is one file as it was read.
type input struct {
	name string
	// dir is where its relative paths start.
	dir  string
	data []byte
}

func indexOf(inputs []input, name string) int {
	return slices.IndexFunc(inputs, func(in input) bool { return in.name == name })
}

const stdinPath = "-"

func readInputs(source Source) ([]input, error) {
	names, err := listFiles(source.Paths)
	if err != nil {
		return nil, err
	}
	var inputs []input
	for _, name := range names {
		in, err := readInput(name, source.Stdin)
		if err != nil {
			return nil, fmt.Errorf("cannot read the cluster file: %w", err)
		}
		inputs = append(inputs, in)
	}
	return inputs, nil
}

func readInput(name string, reader io.Reader) (input, error) {
	in := input{name: "standard input", dir: "."}
	if name != stdinPath {
		file, err := os.Open(name)
		if err != nil {
			return in, err
		}
		defer file.Close()
		in.name, reader = name, file
		// A pipe, as in -c <(envsubst ...), has no directory of its own.
		if info, err := file.Stat(); err == nil && info.Mode().IsRegular() && !strings.HasPrefix(name, "/dev/") {
			in.dir = filepath.Dir(name)
		}
	} else if reader == nil {
		return in, errors.New("there is no standard input; name a file")
	}
	var err error
	// One byte more than is allowed, so that the parser can refuse it.
	in.data, err = io.ReadAll(io.LimitReader(reader, yamldoc.MaxSize+1))
	return in, err
}

// listFiles names each file once, in the order of the paths.
func listFiles(paths []string) ([]string, error) {
	if len(paths) == 0 {
		for _, name := range []string{"k0sctl.yaml", "k0sctl.yml"} {
			if _, err := os.Lstat(name); !errors.Is(err, fs.ErrNotExist) {
				return []string{name}, nil
			}
		}
		return nil, errors.New("there is no k0sctl.yaml in this directory; name the cluster file with -c, or write one with `atoll cluster init`")
	}
	var names []string
	var problems []error
	seen := map[string]bool{}
	for _, path := range paths {
		found, err := filesAt(path)
		problems = append(problems, err)
		for _, name := range found {
			if identity := canonical(name); !seen[identity] {
				names, seen[identity] = append(names, name), true
			}
		}
	}
	return names, errors.Join(problems...)
}

func canonical(name string) string {
	if target, err := filepath.EvalSymlinks(name); err == nil {
		name = target
	}
	if absolute, err := filepath.Abs(name); err == nil {
		return absolute
	}
	return name
}

func filesAt(path string) ([]string, error) {
	var found []string
	info, err := os.Stat(path)
	switch {
	case path == stdinPath, err == nil && !info.IsDir():
		return []string{path}, nil
	case err == nil:
		found, err = yamlFilesBelow(path)
	case isGlob(path):
		found, err = doublestar.FilepathGlob(path, doublestar.WithFilesOnly(), doublestar.WithFailOnIOErrors())
		slices.Sort(found)
	}
	if err != nil {
		return nil, fmt.Errorf("cannot read the cluster file; check the path given with -c: %w", err)
	}
	if len(found) == 0 {
		return nil, fmt.Errorf("%s holds or matches no YAML file; check the path given with -c", path)
	}
	return found, nil
}

func isGlob(path string) bool { return strings.ContainsAny(path, "*?[{") }

// yamlFilesBelow passes over hidden names: editors and version control keep other things there.
func yamlFilesBelow(dir string) ([]string, error) {
	var found []string
	err := fs.WalkDir(os.DirFS(dir), ".", func(path string, entry fs.DirEntry, err error) error {
		if err != nil {
			return fmt.Errorf("%s: %w", dir, err)
		}
		hidden, extension := path != "." && strings.HasPrefix(entry.Name(), "."), strings.ToLower(filepath.Ext(path))
		if hidden && entry.IsDir() {
			return fs.SkipDir
		}
		if !hidden && !entry.IsDir() && (extension == ".yaml" || extension == ".yml") {
			found = append(found, filepath.Join(dir, path))
		}
		return nil
	})
	return found, err
}
