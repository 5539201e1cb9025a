package airgapcmd

import (
	"archive/tar"
	"bytes"
	"errors"
	"io"
	"os"
	"strings"
	"testing"

	"github.com/opencontainers/go-digest"

	"atoll.dev/atoll/internal/airgap/airgaptest"
	"atoll.dev/atoll/internal/host/hosttest"
	"atoll.dev/atoll/test/images"
)

// without copies a tar but for the files whose names end so.
func without(t *testing.T, archive, suffix string) string {
	var out bytes.Buffer
	from, to := tar.NewReader(strings.NewReader(archive)), tar.NewWriter(&out)
	for {
		header, err := from.Next()
		if errors.Is(err, io.EOF) {
			must(t, to.Close())
			return out.String()
		}
		must(t, err)
		if !strings.HasSuffix(header.Name, suffix) {
			must(t, to.WriteHeader(header))
			_, err = io.Copy(to, from)
			must(t, err)
		}
	}
}

func TestVerifyNamesWhatIsDamagedOrMissing(t *testing.T) {
	isolate(t)
	r := airgaptest.NewRegistry(t, nil)
	app, pinned := pushApp(t, r, "app:1", amd64, arm64)
	other, _ := pushApp(t, r, "other:1", amd64, arm64)
	whole := succeeds(t, "bundle-artifacts", plain, "--platform", amd64+","+arm64, app, other).stdout
	layer := airgaptest.Layer("app:1", arm64)
	sum := digest.FromString(layer)
	manifest, err := airgaptest.Image(t, "app:1", arm64).Digest()
	must(t, err)
	_, index, _ := strings.Cut(pinned, "@sha256:")

	for name, tt := range map[string]struct{ content, want string }{
		"a changed layer": {strings.Replace(whole, layer, strings.ToUpper(layer), 1), app + " for linux/arm64: the part " + sum.String() + " is damaged"},
		"a lost layer":    {without(t, whole, sum.Encoded()), app + " for linux/arm64: the part " + sum.String() + " is missing"},
		"a lost platform": {without(t, whole, manifest.Hex), app + " for linux/arm64: the part " + manifest.String() + " is missing"},
		"a lost index":    {without(t, whole, index), app + ": the part sha256:" + index + " is missing"},
	} {
		hosttest.Write(t, "a.tar", tt.content)
		got := runIn(t.Context(), "", "verify", "a.tar")
		if got.err == nil || !strings.Contains(got.err.Error(), tt.want) || strings.Contains(got.err.Error(), other) || !strings.Contains(got.stdout, other) {
			t.Errorf("%s: %v\n%s", name, got.err, got.stdout)
		}
	}
	// The two blocks at the end hold nothing.
	for size := 0; size < len(strings.TrimRight(whole, "\x00")); size += 256 {
		hosttest.Write(t, "a.tar", whole[:size])
		fails(t, []string{"verify", "a.tar"}, "a.tar cannot be used")
	}
	hosttest.Write(t, "notes.txt", strings.Repeat("no archive\n", 99))
	fails(t, []string{"verify", "notes.txt", "none.tar", "."}, "no image archive and no kit", "none.tar: no such file", ". cannot be used")
}

func TestVerifyReadsAllThatANodeImports(t *testing.T) {
	isolate(t)
	must(t, os.WriteFile("program", airgaptest.Atoll("amd64"), 0o755))
	image, err := images.FromProgram("atoll.test/program:1", "program")
	must(t, err)
	for _, format := range []images.Format{images.OCI, images.Docker} {
		for _, compression := range []images.Compression{images.Plain, images.Gzip, images.Zstd} {
			must(t, images.WriteFile("a", format, compression, image))
			has(t, succeeds(t, "verify", "a").stdout, "atoll.test/program:1 sha256:")
			whole := read(t, "a")
			at := strings.LastIndex(whole, "\x1f\x8b\x08") + 40
			if compression != images.Plain {
				at = len(whole) / 2
			}
			for _, broken := range []string{whole[:len(whole)/2], whole[:at] + string([]byte{^whole[at]}) + whole[at+1:]} {
				hosttest.Write(t, "a", broken)
				fails(t, []string{"verify", "a"}, "a cannot be used")
			}
		}
	}
}

// Docker before version 25 names a layer's file by no digest of it.
func TestVerifyOfAnOldDockerArchive(t *testing.T) {
	isolate(t)
	save := func(layer string) {
		var out bytes.Buffer
		archive := tar.NewWriter(&out)
		for name, content := range map[string]string{
			"1/layer.tar":   layer,
			"config.json":   `{"os": "linux", "architecture": "amd64", "rootfs": {"diff_ids": ["` + digest.FromString("files").String() + `"]}}`,
			"manifest.json": `[{"Config": "config.json", "RepoTags": ["old:1"], "Layers": ["2/layer.tar"]}]`,
		} {
			must(t, archive.WriteHeader(&tar.Header{Name: name, Size: int64(len(content))}))
			_, err := archive.Write([]byte(content))
			must(t, err)
		}
		must(t, errors.Join(archive.WriteHeader(&tar.Header{Name: "2/layer.tar", Typeflag: tar.TypeSymlink, Linkname: "../1/layer.tar"}), archive.Close()))
		hosttest.Write(t, "a.tar", out.String())
	}
	save("files")
	has(t, succeeds(t, "verify", "a.tar").stdout, "old:1")
	save("flies")
	fails(t, []string{"verify", "a.tar"}, "old:1: 2/layer.tar is damaged")
}
