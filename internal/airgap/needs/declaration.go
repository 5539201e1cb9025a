// Package needs finds the images and charts that a config and its manifests call for.
package needs

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	utiljson "k8s.io/apimachinery/pkg/util/json"

	k0s "atoll.dev/atoll/api/k0s/v1beta1"
	"atoll.dev/atoll/api/k0sctl/v1beta1"
	"atoll.dev/atoll/api/yamldoc"
	"atoll.dev/atoll/internal/addons/documents"
	"atoll.dev/atoll/internal/clusterfile"
	"atoll.dev/atoll/internal/host/bounded"
)

// Declaration is what a user has written of a cluster.
type Declaration struct {
	Config *k0s.ClusterConfig
	// Dir is where the relative path of a chart starts on this machine.
	Dir string
	// Notices say what could not be looked into.
	Notices []string

	manifests []manifest
	// uploads are the files that the cluster file puts on controllers, by their path there.
	uploads map[string]clusterfile.Upload
}

type manifest struct {
	*unstructured.Unstructured
	// from names its file or chart.
	from string
}

func (m manifest) String() string {
	return fmt.Sprintf("%s %s in %s", m.GetKind(), m.GetName(), m.from)
}

// OfClusterFile takes the file's config, its other documents, and the stacks that it uploads to controllers.
func OfClusterFile(file *clusterfile.File) (*Declaration, error) {
	d := &Declaration{Config: file.K0sConfig(), uploads: map[string]clusterfile.Upload{}}
	for _, object := range file.Manifests {
		d.manifests = append(d.manifests, manifest{object, "the cluster file"})
	}
	var problems []error
	for _, host := range file.Cluster.Controllers() {
		if !host.Reset {
			problems = append(problems, d.addUploads(file, host))
		}
	}
	return d, errors.Join(problems...)
}

// addUploads takes the files one by one, as those that do not matter here need not be on this machine.
func (d *Declaration) addUploads(file *clusterfile.File, host v1beta1.Host) error {
	inStacks := func(destination string) bool {
		return strings.HasPrefix(path.Clean(destination)+"/", path.Join(host.DataDir, "manifests")+"/")
	}
	var problems []error
	for i, declared := range host.Files {
		alone := host
		alone.Files = []v1beta1.File{declared}
		uploads, err := file.Uploads(alone, v1beta1.Tokens{})
		if missing, ok := errors.AsType[*yamldoc.Error](err); ok && (inStacks(declared.Dst) || inStacks(declared.DstDir)) {
			problems = append(problems, fmt.Errorf("%s: %s", file.Where(host.Path().Key("files").Index(i)), missing.Problems[0].Message))
		}
		for _, upload := range uploads {
			earlier, seen := d.uploads[upload.Destination]
			d.uploads[upload.Destination] = upload
			switch {
			case seen && earlier.LocalPath == upload.LocalPath && earlier.URL == upload.URL && slices.Equal(earlier.Data, upload.Data):
			case !inStacks(upload.Destination) || !isManifest(upload.Destination):
			case upload.URL != "":
				d.Notices = append(d.Notices, upload.Destination+" comes from a URL, so its images are not known; name a copy of it with -f")
			case upload.LocalPath != "":
				problems = append(problems, d.addFile(upload.LocalPath))
			default:
				problems = append(problems, d.add(upload.Destination, upload.Data))
			}
		}
	}
	return errors.Join(problems...)
}

func isManifest(name string) bool {
	return slices.Contains([]string{".yaml", ".yml", ".json"}, strings.ToLower(path.Ext(name))) && !strings.HasPrefix(path.Base(name), ".")
}

const manifestLimit bounded.Limit = 128

// AddManifests reads a file, the manifests below a directory, or for "-" stdin.
func (d *Declaration) AddManifests(name string, stdin io.Reader) error {
	if name == "-" {
		data, err := manifestLimit.Read("standard input", stdin)
		if err != nil {
			return err
		}
		return d.add("standard input", data)
	}
	if info, err := os.Stat(name); err != nil || !info.IsDir() {
		return d.addFile(name)
	}
	var problems []error
	err := fs.WalkDir(os.DirFS(name), ".", func(below string, entry fs.DirEntry, err error) error {
		switch {
		case err != nil:
			return fmt.Errorf("%s: %w", name, err)
		case entry.IsDir() && below != "." && strings.HasPrefix(entry.Name(), "."):
			return fs.SkipDir
		case !entry.IsDir() && isManifest(below):
			problems = append(problems, d.addFile(filepath.Join(name, below)))
		}
		return nil
	})
	if err == nil && len(problems) == 0 {
		return fmt.Errorf("%s holds no .yaml, .yml or .json file; check the path", name)
	}
	return errors.Join(err, errors.Join(problems...))
}

func (d *Declaration) addFile(name string) error {
	data, err := manifestLimit.ReadFile(name)
	if err != nil {
		return err
	}
	return d.add(name, data)
}

func (d *Declaration) add(from string, data []byte) error {
	found, err := parse(from, data)
	if d.manifests = append(d.manifests, found...); err == nil && len(found) == 0 {
		d.Notices = append(d.Notices, from+" holds no object")
	}
	return err
}

// parse reads manifests as a controller reads those of a stack.
func parse(from string, data []byte) (found []manifest, err error) {
	var collect func(value any) bool
	collect = func(value any) bool {
		fields, _ := value.(map[string]any)
		object := &unstructured.Unstructured{Object: fields}
		items, isList := value.([]any)
		if strings.HasSuffix(object.GetKind(), "List") {
			items, isList = fields["items"].([]any)
		}
		if !isList {
			found = append(found, manifest{object, from})
			return object.GetKind() != ""
		}
		return !slices.ContainsFunc(items, func(item any) bool { return !collect(item) })
	}
	err = documents.Each(from, data, func(line int, document []byte) error {
		var value any
		if utiljson.Unmarshal(document, &value) != nil || value != nil && !collect(value) {
			return fmt.Errorf("%s:%d: this is no Kubernetes object with a kind; correct it, or leave the file out", from, line)
		}
		return nil
	})
	return found, err
}
