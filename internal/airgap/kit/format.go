// Package kit reads and writes the one file that carries all that a site needs across an air gap.
//
// A kit is a plain tar: kit.json, which lists the parts with their sizes and digests, its checksum, and then the parts.
// Nothing in it is compressed as a whole, so a part is read where it lies.
package kit

import (
	"path"
	"slices"
)

// Format is the newest that this version reads, and the one that it writes. A field or a
// kind of part may be added without raising it, if earlier versions can safely pass over it.
const Format = 1

const (
	contentsName = "kit.json"
	checksumName = "kit.json.sha256"
)

// ImagesFile is the name of a kit's images on a node. It is one for all kits, so that a newer one's take the place of the older one's.
const ImagesFile = "atoll-kit.tar"

// Kind says what a part is.
type Kind string

// The kinds of parts.
const (
	// Executable is atoll for one architecture.
	Executable Kind = "executable"
	// Images is an OCI archive for one architecture.
	Images Kind = "images"
	// Chart is the archive of a Helm chart that a cluster's config or manifests name.
	Chart Kind = "chart"
	// Template is the archive of a Helm chart for the fleet.
	Template Kind = "template"
	// K3s is its executable for one architecture, and K3sImages the archive that is released with it.
	K3s       Kind = "k3s"
	K3sImages Kind = "k3s-images"
)

// Contents is what kit.json holds.
type Contents struct {
	Format int `json:"format"`
	// Kubernetes is the version inside the executables.
	Kubernetes string `json:"kubernetes"`
	// Excluded are the full names of images that were left out on purpose.
	Excluded []string `json:"excluded,omitempty"`
	Parts    []Part   `json:"parts"`
}

// Part is one file in a kit.
type Part struct {
	Kind   Kind   `json:"kind"`
	Path   string `json:"path"`
	Size   int64  `json:"size"`
	SHA256 string `json:"sha256"`
	// Arch is set for an executable and for images, as Go names it.
	Arch string `json:"arch,omitempty"`
	// Name and Version are a chart's or template's own. K3s has a Version too.
	Name    string `json:"name,omitempty"`
	Version string `json:"version,omitempty"`
	// Images are the full names of those in an archive.
	Images []string `json:"images,omitempty"`
}

// FileName is the last element of Path. That of a chart is its name in a controller's directory of them.
func (p Part) FileName() string { return path.Base(p.Path) }

// All returns the parts of one kind.
func (c Contents) All(kind Kind) []Part {
	return slices.DeleteFunc(slices.Clone(c.Parts), func(p Part) bool { return p.Kind != kind })
}

// ForArch finds the executable or the images of an architecture.
func (c Contents) ForArch(kind Kind, arch string) (Part, bool) {
	return c.find(func(p Part) bool { return p.Kind == kind && p.Arch == arch })
}

// Chart finds one by its FileName.
func (c Contents) Chart(fileName string) (Part, bool) {
	return c.find(func(p Part) bool { return p.Kind == Chart && p.FileName() == fileName })
}

// Template finds one by its name and version.
func (c Contents) Template(name, version string) (Part, bool) {
	return c.find(func(p Part) bool { return p.Kind == Template && p.Name == name && p.Version == version })
}

// Archs lists the architectures that the kit serves.
func (c Contents) Archs() []string {
	var archs []string
	for _, p := range c.All(Executable) {
		archs = append(archs, p.Arch)
	}
	return archs
}

func (c Contents) find(is func(Part) bool) (Part, bool) {
	if i := slices.IndexFunc(c.Parts, is); i >= 0 {
		return c.Parts[i], true
	}
	return Part{}, false
}
