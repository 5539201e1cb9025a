package charts

import (
	"bytes"
	"crypto/sha256"
	"fmt"
	"path"
	"slices"
	"strings"

	"github.com/Masterminds/semver/v3"
	"helm.sh/helm/v4/pkg/chart/loader/archive"

	"atoll.dev/atoll/api/k0s/v1beta1"
)

// Digest stands for the files in an archive, so packing them again leaves it as it is. It fits into a label.
func Digest(content []byte) (string, error) {
	files, err := archive.LoadArchiveFiles(bytes.NewReader(content))
	if err != nil {
		return "", fmt.Errorf("it is not a chart's archive: %w", err)
	}
	slices.SortStableFunc(files, func(a, b *archive.BufferedFile) int { return strings.Compare(a.Name, b.Name) })
	sum := sha256.New()
	for _, file := range files {
		fmt.Fprintf(sum, "%q %x\n", file.Name, sha256.Sum256(file.Data))
	}
	return fmt.Sprintf("%.16x", sum.Sum(nil)), nil
}

// Allows reports whether version is the source's, or in its range.
func (s Source) Allows(version string) bool {
	if s.Version == "" || s.Version == version {
		return true
	}
	wanted, rangeErr := semver.NewConstraint(s.Version)
	given, versionErr := semver.NewVersion(version)
	return rangeErr == nil && versionErr == nil && wanted.Check(given)
}

// CouldGive reports whether a chart may have come from the source, as far as names tell.
func (s Source) CouldGive(name, version string) bool {
	if form := s.Form(); form == v1beta1.ChartAtPath || form == v1beta1.ChartAtURL {
		return true
	}
	reference, _, _ := strings.Cut(path.Base(s.Chart), "@")
	named, tag, _ := strings.Cut(reference, ":")
	return named == name && s.Allows(version) && (tag == "" || tag == asTag(version))
}
