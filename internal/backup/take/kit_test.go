package take

import (
	"bytes"
	"compress/gzip"
	"io"
	"strings"
	"testing"

	"atoll.dev/atoll/internal/addons/charts"
	"atoll.dev/atoll/internal/host/hosttest"
)

func TestABackupWithoutImagesHasNothingOfAKit(t *testing.T) {
	o, _ := standIn(t, onPostgres)
	o.Warn = func(string) {}
	hosttest.Write(t, o.Paths.Images()+"/atoll-kit.tar", "the images of a kit")
	hosttest.Write(t, charts.KitDir(o.Paths.HelmHome())+"/shop.tgz", "a chart of a kit")
	hosttest.Write(t, o.Paths.HelmHome()+"/repositories.yaml", "the user's own")
	for noImages, want := range map[bool]int{false: 2, true: 0} {
		o.NoImages = noImages
		var archive bytes.Buffer
		must(t, To(t.Context(), o, &archive))
		unzipped, err := gzip.NewReader(&archive)
		must(t, err)
		content, err := io.ReadAll(unzipped)
		must(t, err)
		if got := strings.Count(string(content), " of a kit"); got != want || !strings.Contains(string(content), "the user's own") {
			t.Errorf("with NoImages %t, it has %d parts of a kit, or lacks the user's file", noImages, got)
		}
	}
}
