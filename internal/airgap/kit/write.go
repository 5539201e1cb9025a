package kit

import (
	"archive/tar"
	"crypto/sha256"
	"encoding/hex"
	"encoding/json"
	"errors"
	"fmt"
	"hash"
	"io"
	"maps"
	"slices"
	"strings"
	"time"

	"atoll.dev/atoll/internal/version"
)

// Draft is a kit that is still to be written. The order in which parts are added makes no difference.
type Draft struct {
	// Excluded is as in Contents.
	Excluded []string
	build    version.Build
	parts    map[string]Part
	// fill writes a part. It is called twice, as the list of digests comes first.
	fill map[string]func(io.Writer) error
}

// AddExecutable proves that file is atoll, and returns its architecture.
func (d *Draft) AddExecutable(file *io.SectionReader) (arch string, err error) {
	build, err := version.Identify(file)
	if err != nil {
		return "", err
	}
	if d.build.Version != "" && d.build.Version != build.Version {
		return "", fmt.Errorf("it is %s, and the one before it %s; give executables of one version", build.Version, d.build.Version)
	}
	d.build = build
	return build.Arch, d.add(Part{Kind: Executable, Path: "executables/linux-" + build.Arch + "/atoll", Arch: build.Arch}, copying(file))
}

// AddK3s adds an executable of K3s, and the images of its release.
func (d *Draft) AddK3s(file, images *io.SectionReader) error {
	build, err := version.IdentifyK3s(file)
	if err != nil {
		return err
	}
	if others := d.Contents().All(K3s); len(others) > 0 && others[0].Version != build.Version {
		return fmt.Errorf("it is %s, and the one before it %s; give executables of one version", build.Version, others[0].Version)
	}
	return errors.Join(
		d.add(Part{Kind: K3s, Path: "executables/linux-" + build.Arch + "/k3s", Arch: build.Arch, Version: build.Version}, copying(file)),
		d.add(Part{Kind: K3sImages, Path: "images/k3s-linux-" + build.Arch + ".tar.zst", Arch: build.Arch}, copying(images)),
	)
}

func copying(file *io.SectionReader) func(io.Writer) error {
	return func(w io.Writer) error {
		_, err := io.Copy(w, io.NewSectionReader(file, 0, file.Size()))
		return err
	}
}

// AddImages adds the OCI archive of an architecture. write must give the same bytes each time.
func (d *Draft) AddImages(arch string, names []string, write func(io.Writer) error) error {
	return d.add(Part{Kind: Images, Path: "images/linux-" + arch + ".tar", Arch: arch, Images: slices.Sorted(slices.Values(names))}, write)
}

// AddChart adds a chart's archive under the name by which controllers look for it.
func (d *Draft) AddChart(fileName, name, version string, archive []byte) error {
	return d.add(Part{Kind: Chart, Path: "charts/" + fileName, Name: name, Version: version}, writing(archive))
}

// AddTemplate adds the archive of a chart for the fleet.
func (d *Draft) AddTemplate(name, version string, archive []byte) error {
	return d.add(Part{Kind: Template, Path: "templates/" + name + "-" + version + ".tgz", Name: name, Version: version}, writing(archive))
}

func writing(data []byte) func(io.Writer) error {
	return func(w io.Writer) error {
		_, err := w.Write(data)
		return err
	}
}

func (d *Draft) add(part Part, fill func(io.Writer) error) error {
	if d.parts == nil {
		d.parts, d.fill = map[string]Part{}, map[string]func(io.Writer) error{}
	}
	sum := &measure{Hash: sha256.New()}
	if err := errors.Join(checkPath(part.Path), fill(sum)); err != nil {
		return err
	}
	part.Size, part.SHA256 = sum.size, sum.hex()
	if earlier, taken := d.parts[part.Path]; taken && earlier.SHA256 != part.SHA256 {
		return fmt.Errorf("the kit has another %s already, as %s; give only one of them", part.Kind, part.Path)
	}
	d.parts[part.Path], d.fill[part.Path] = part, fill
	return nil
}

// Contents lists what has been added.
func (d *Draft) Contents() Contents {
	return Contents{
		Format: Format, Kubernetes: d.build.Kubernetes, Excluded: slices.Compact(slices.Sorted(slices.Values(d.Excluded))),
		Parts: slices.SortedFunc(maps.Values(d.parts), func(a, b Part) int { return strings.Compare(a.Path, b.Path) }),
	}
}

// Write writes the kit. The same parts always give the same bytes.
func (d *Draft) Write(w io.Writer) error {
	contents := d.Contents()
	listing, err := json.MarshalIndent(contents, "", "  ")
	if err != nil {
		return err
	}
	listing = append(listing, '\n')
	archive := tar.NewWriter(w)
	put := func(name string, mode, size int64, fill func(io.Writer) error) error {
		if err := archive.WriteHeader(&tar.Header{Name: name, Mode: mode, Size: size, ModTime: time.Unix(0, 0)}); err != nil {
			return err
		}
		return fill(archive)
	}
	checksum := checksumOf(listing)
	if err := errors.Join(put(contentsName, 0o644, int64(len(listing)), writing(listing)), put(checksumName, 0o644, int64(len(checksum)), writing(checksum))); err != nil {
		return err
	}
	for _, part := range contents.Parts {
		mode, sum := int64(0o644), &measure{Hash: sha256.New()}
		if part.Kind == Executable || part.Kind == K3s {
			mode = 0o755
		}
		if err := put(part.Path, mode, part.Size, func(w io.Writer) error { return d.fill[part.Path](io.MultiWriter(w, sum)) }); err != nil {
			return err
		}
		if sum.hex() != part.SHA256 {
			return fmt.Errorf("the source of %s changed while the kit was made; make it again", part.Path)
		}
	}
	return archive.Close()
}

// checksumOf is in the form that sha256sum checks.
func checksumOf(listing []byte) []byte {
	return fmt.Appendf(nil, "%x  %s\n", sha256.Sum256(listing), contentsName)
}

type measure struct {
	hash.Hash
	size int64
}

func (m *measure) Write(p []byte) (int, error) {
	m.size += int64(len(p))
	return m.Hash.Write(p)
}

func (m *measure) hex() string { return hex.EncodeToString(m.Sum(nil)) }
