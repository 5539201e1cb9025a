package e2e

import (
	"bytes"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"

	"atoll.dev/atoll/test/images"
)

// probeArchive returns an archive of the probe under another name. The name is also part of
// the program, so that containerd cannot make up for a missing layer with one that it has.
func probeArchive(t *testing.T, name string, format images.Format, compression images.Compression) []byte {
	t.Helper()
	program, err := os.ReadFile(filepath.Join(setting(t, "ATOLL_IMAGES"), "probe"))
	must(t, err)
	unique := filepath.Join(t.TempDir(), "probe")
	must(t, os.WriteFile(unique, append(program, name...), 0o755))
	image, err := images.FromProgram(name, unique)
	must(t, err)
	var archive bytes.Buffer
	must(t, images.Write(&archive, format, compression, image))
	return archive.Bytes()
}

func image(name string) func(*corev1.Pod) {
	return func(pod *corev1.Pod) { pod.Spec.Containers[0].Image = name }
}

func (h host) awaitImage(t *testing.T, name string) {
	t.Helper()
	eventually(t, func() error {
		return containing(h.atoll(t, "ctr", "images", "list", "name=="+name), name, "io.cri-containerd.pinned=pinned")
	})
}

func (a airgap) importsEveryArchiveFormat(t *testing.T) {
	var pods []*corev1.Pod
	for _, format := range []images.Format{images.OCI, images.Docker} {
		for _, compression := range []images.Compression{images.Plain, images.Gzip, images.Zstd} {
			name := fmt.Sprintf("%s-%s", format, compression)
			// In place and with no telling extension, as scp or a careless hand would leave it.
			must(t, os.WriteFile(a.w2.Path(dataDir+"/images/"+name), probeArchive(t, "atoll.test/"+name+":1", format, compression), 0o644))
			pods = append(pods, probePod(name, a.w2, image("atoll.test/"+name+":1")))
		}
	}
	for _, pod := range pods {
		a.w2.awaitImage(t, pod.Spec.Containers[0].Image)
	}
	a.run(t, pods...)
	for _, pod := range pods {
		a.kubectl(t, "delete", "pod", pod.Name)
	}

	a.w2.atoll(t, "ctr", "images", "remove", "--sync", "atoll.test/oci-zstd:1")
	a.w2.awaitImage(t, "atoll.test/oci-zstd:1")
	awaitHealthy(t, a.w2)
}

func (a airgap) truncatedArchive(t *testing.T) {
	const file, name = dataDir + "/images/cut.tar", "atoll.test/cut:1"
	for _, compression := range []images.Compression{images.Plain, images.Gzip, images.Zstd} {
		archive := probeArchive(t, name, images.OCI, compression)
		// At a block's edge, where a tar may seem to end properly.
		must(t, a.w1.WriteFile(file+"."+string(compression), archive[:len(archive)/2/512*512], 0o644))
	}
	a.w1.write(t, dataDir+"/images/notes.txt", strings.Repeat("not an archive\n", 100))
	a.w1.awaitStatus(t, "cut.tar.plain is truncated", "cut.tar.gzip is truncated", "cut.tar.zstd is truncated", "copy it again", "notes.txt was not imported")
	if list := a.w1.atoll(t, "ctr", "images", "list", "--quiet"); strings.Contains(list, "cut") || !strings.Contains(list, probeImage) {
		t.Fatalf("the images are now:\n%s", list)
	}

	for _, stale := range []string{file + ".gzip", file + ".zstd", dataDir + "/images/notes.txt"} {
		must(t, os.Remove(a.w1.Path(stale)))
	}
	must(t, a.w1.WriteFile(file+".plain", probeArchive(t, name, images.OCI, images.Plain), 0o644))
	a.w1.awaitImage(t, name)
	a.run(t, probePod("mended", a.w1, image(name)))
	awaitHealthy(t, a.w1)
}
