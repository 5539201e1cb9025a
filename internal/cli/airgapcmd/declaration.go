package airgapcmd

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"slices"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	k0s "atoll.dev/atoll/api/k0s/v1beta1"
	"atoll.dev/atoll/api/yamldoc"
	"atoll.dev/atoll/internal/airgap/needs"
	"atoll.dev/atoll/internal/clusterfile"
	"atoll.dev/atoll/internal/host/layout"
)

// hostConfig is read when no other is named or found.
var hostConfig = layout.DefaultConfigFile

// declarationFlags say where the config and the manifests are.
type declarationFlags struct {
	configs, manifests []string
	gates              string
	// usual are the files to look for without -c.
	usual []string
	// found says whether load had a config to read.
	found bool
}

func (f *declarationFlags) registerConfig(flags *pflag.FlagSet, usage string, usual ...string) {
	f.usual = append(slices.Clone(usual), hostConfig)
	flags.StringArrayVarP(&f.configs, "config", "c", nil, fmt.Sprintf("%s, or - for standard input (default %s, if it exists)", usage, f.usual[0]))
	flags.StringVar(&f.gates, "feature-gates", "", "k0s's own feature gates, as Name=true,...")
}

func (f *declarationFlags) registerManifests(flags *pflag.FlagSet) {
	flags.StringArrayVarP(&f.manifests, "filename", "f", nil, "file or directory of manifests, or - for standard input; repeatable")
}

func (f *declarationFlags) load(cmd *cobra.Command) (*needs.Declaration, error) {
	if slices.Contains(f.configs, "-") && slices.Contains(f.manifests, "-") {
		return nil, errors.New("-c and -f cannot both read standard input; name a file for one")
	}
	d, err := f.loadConfig(cmd)
	if err != nil {
		return nil, err
	}
	for _, name := range f.manifests {
		err = errors.Join(err, d.AddManifests(name, cmd.InOrStdin()))
	}
	for _, notice := range d.Notices {
		fmt.Fprintln(cmd.ErrOrStderr(), "Notice:", notice)
	}
	return d, err
}

func (f *declarationFlags) loadConfig(cmd *cobra.Command) (*needs.Declaration, error) {
	gates, err := k0s.ParseGates(f.gates)
	if err != nil {
		return nil, err
	}
	paths := f.configs
	for _, name := range f.usual {
		if _, err := os.Stat(name); len(paths) == 0 && !errors.Is(err, fs.ErrNotExist) {
			paths = []string{name}
		}
	}
	if f.found = len(paths) > 0; !f.found {
		return &needs.Declaration{Config: k0s.Default()}, nil
	}
	source := clusterfile.Source{Paths: paths, Stdin: cmd.InOrStdin(), LookupEnv: os.LookupEnv}
	info, err := os.Stat(paths[0])
	// Several files, a directory or a glob can only be a cluster file.
	if len(paths) > 1 || paths[0] != "-" && (err != nil || info.IsDir()) {
		return ofClusterFile(source, filepath.Dir(paths[0]))
	}
	name, data, err := readConfig(paths[0], cmd.InOrStdin())
	if err != nil {
		return nil, fmt.Errorf("cannot read the config; check the path given with -c: %w", err)
	}
	dir := filepath.Dir(paths[0])
	if info == nil || !info.Mode().IsRegular() {
		source.Paths, source.Stdin, dir = []string{"-"}, bytes.NewReader(data), "."
	}
	if isClusterFile(data) {
		return ofClusterFile(source, dir)
	}
	config, _, err := k0s.Parse(name, data, gates...)
	return &needs.Declaration{Config: config, Dir: dir}, err
}

func readConfig(path string, reader io.Reader) (name string, data []byte, err error) {
	if name = "standard input"; path != "-" {
		file, err := os.Open(path)
		if err != nil {
			return "", nil, err
		}
		defer file.Close()
		name, reader = path, file
	}
	// One byte more than is allowed, so that the parser can refuse it.
	data, err = io.ReadAll(io.LimitReader(reader, yamldoc.MaxSize+1))
	return name, data, err
}

// A cluster file need not be YAML before its variables are filled in.
var clusterVersion = regexp.MustCompile(`(?i)apiVersion["']?\s*:\s*["']?k0sctl`)

func isClusterFile(data []byte) bool {
	if text, _ := yamldoc.Text("", data); clusterVersion.MatchString(text) {
		return true
	}
	file, err := yamldoc.Load("", data)
	return err == nil && slices.ContainsFunc(file.Documents(), func(doc yamldoc.Node) bool { return doc.Get("spec").Get("hosts").Has("") })
}

func ofClusterFile(source clusterfile.Source, dir string) (*needs.Declaration, error) {
	file, err := clusterfile.Load(source)
	if err != nil {
		return nil, err
	}
	d, err := needs.OfClusterFile(file)
	d.Dir = dir
	return d, err
}
