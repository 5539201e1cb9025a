// Package backup reads and writes backup archives: k0s's layout, one entry of our own, and optional encryption.
package backup

import (
	"fmt"
	"path"
	"slices"
	"strings"
	"time"

	"atoll.dev/atoll/api/k0s/v1beta1"
)

// Format is the newest version of the archive that this executable reads, and the one it writes.
const Format = 1

// The entries at the top of an archive.
const (
	EtcdEntry    = "etcd-snapshot.db"
	SQLiteEntry  = "kine-state-backup.db"
	PKIDir       = "pki"
	ManifestsDir = "manifests"
	ImagesDir    = "images"
	HelmDir      = "helmhome"
	ConfigEntry  = "k0s.yaml"

	indexEntry = "atoll-backup.json"
)

// Dirs lists the directories that an archive holds, which have the same names in the data directory.
func Dirs() []string { return []string{PKIDir, ManifestsDir, ImagesDir, HelmDir} }

// index is the last entry of an archive that atoll wrote.
type index struct {
	Format    int       `json:"format"`
	ClusterID string    `json:"clusterID"`
	Created   time.Time `json:"created"`
	// SHA256 maps the name of every other file to its checksum.
	SHA256 map[string]string `json:"sha256"`
}

// Summary describes an archive that has been verified.
type Summary struct {
	// Format is 0 for an archive that k0s wrote.
	Format  int
	Storage v1beta1.StorageType
	// HasDatastore is false when the objects were on a database server or in an external etcd.
	HasDatastore bool
	// ClusterID is empty for an archive that k0s wrote.
	ClusterID string
	// CACert is in PEM form.
	CACert []byte
	// Config is the controller's k0s.yaml. It is empty if k0s ran without one.
	Config  []byte
	Created time.Time
	// Network holds the ranges in Config.
	Network Ranges
	// Digest is the same for two archives that hold the same files.
	Digest string
}

// Ranges are the settings that a restored cluster must keep.
type Ranges struct {
	PodCIDR     string `json:"podCIDR"`
	ServiceCIDR string `json:"serviceCIDR"`
	// DualStack follows from the whole of the config.
	DualStack v1beta1.DualShape `json:"-"`
}

// Stamp is a time as k0s writes it in file names: local, whatever the Z suggests.
func Stamp(t time.Time) string { return t.Local().Format("2006-01-02T15_04_05") + "_000Z" }

// FileName is k0s's name for an archive.
func FileName(created time.Time) string { return "k0s_backup_" + Stamp(created) + ".tar.gz" }

// The longest name that Linux's file systems take.
const maxNameLength = 255

// cleanName returns an entry's name in its shortest form, if it has a place in a backup.
func cleanName(name string, isDir bool) (string, error) {
	parts := strings.Split(name, "/")
	if path.IsAbs(name) || slices.Contains(parts, "..") {
		return "", fmt.Errorf("the entry %q leads out of the data directory", name)
	}
	clean := path.Clean(name)
	top, _, nested := strings.Cut(clean, "/")
	inDir := slices.Contains(Dirs(), top)
	switch {
	case slices.ContainsFunc(parts, func(part string) bool { return len(part) > maxNameLength }):
		return "", fmt.Errorf("the name of the entry %.60q is too long", name)
	case isDir && (inDir || clean == "."), !isDir && inDir == nested && clean != ".":
		return clean, nil
	}
	return "", fmt.Errorf("the entry %q has no place in a backup", name)
}
