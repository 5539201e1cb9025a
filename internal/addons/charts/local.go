package charts

import (
	"archive/tar"
	"bytes"
	"compress/gzip"
	"errors"
	"fmt"
	"os"
	"path"

	"helm.sh/helm/v4/pkg/chart/v2/loader"
)

// ReadLocal returns an archive as it is, and packs a directory. It does not check an archive.
func ReadLocal(name string) ([]byte, error) {
	info, err := os.Stat(name)
	switch {
	case err != nil:
		return nil, err
	case info.IsDir():
		return pack(name)
	case !info.Mode().IsRegular():
		return nil, fmt.Errorf("%s is neither an archive nor a directory", name)
	}
	file, err := os.Open(name)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	return archiveLimit.Read("it", file)
}

// pack stores no times, unlike Helm's own packer, so that only a change of content counts as a change.
func pack(dir string) ([]byte, error) {
	if _, err := os.Stat(path.Join(dir, "Chart.yaml")); err != nil {
		return nil, fmt.Errorf("the directory is not a chart: %w", err)
	}
	chart, err := loader.LoadDir(dir)
	if err != nil {
		return nil, err
	}
	var archive bytes.Buffer
	zipper := gzip.NewWriter(&archive)
	files := tar.NewWriter(zipper)
	for _, file := range chart.Raw {
		if err := files.WriteHeader(&tar.Header{Name: path.Join(chart.Name(), file.Name), Mode: 0o644, Size: int64(len(file.Data))}); err != nil {
			return nil, err
		}
		if _, err := files.Write(file.Data); err != nil {
			return nil, err
		}
	}
	err = errors.Join(files.Close(), zipper.Close())
	return archive.Bytes(), err
}
