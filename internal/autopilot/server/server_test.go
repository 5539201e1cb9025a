package server

import (
	"bytes"
	"crypto/sha256"
	"fmt"
	"io"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"path/filepath"
	"testing"

	"atoll.dev/atoll/api/autopilot/v1beta2"
	"atoll.dev/atoll/internal/airgap/airgaptest"
	"atoll.dev/atoll/internal/airgap/kit"
	"atoll.dev/atoll/internal/autopilot/channel"
	"atoll.dev/atoll/internal/host/hosttest"
)

func kitOf(t *testing.T, version string) string {
	var draft kit.Draft
	for _, arch := range []string{"amd64", "arm64"} {
		executable := airgaptest.Release(arch, version)
		_, err := draft.AddExecutable(io.NewSectionReader(bytes.NewReader(executable), 0, int64(len(executable))))
		hosttest.Must(t, err)
		hosttest.Must(t, draft.AddImages(arch, nil, func(w io.Writer) error { _, err := io.WriteString(w, "images for "+arch); return err }))
	}
	var file bytes.Buffer
	hosttest.Must(t, draft.Write(&file))
	return file.String()
}

func TestTheServerOffersTheNextStep(t *testing.T) {
	release := func(version string) string { return string(airgaptest.Release("amd64", version)) }
	whole := kitOf(t, "v1.38.1+atoll.0")
	s := &Server{Log: slog.New(slog.DiscardHandler), Dir: airgaptest.Files(t, map[string]string{
		"a": release("v1.37.2+atoll.10"), "b": release("v1.37.2+atoll.9"), "c": release("v1.39.0+atoll.0"), "edge/v1/my atoll": release("v1.37.3+atoll.0"),
		"cut.kit": whole[:len(whole)-2000], "admin.conf": "secret", ".hidden": release("v1.37.9+atoll.0"),
		"k0s": string(airgaptest.Executable("github.com/k0sproject/k0s", "amd64", "v1.37.9")),
	})}
	get := func(address, current string) (int, string) {
		request, answer := httptest.NewRequest(http.MethodGet, address, nil), httptest.NewRecorder()
		request.Header.Set(channel.VersionHeader, current)
		s.ServeHTTP(answer, request)
		return answer.Code, answer.Body.String()
	}
	offers := func(address, strategy, current, want string, files int) {
		t.Helper()
		_, body := get(address, current)
		latest, err := channel.ReadAnswer([]byte(body), strategy)
		if err != nil || latest.Version != want || len(latest.DownloadURLs.K0s)+len(latest.DownloadURLs.Airgap) != files {
			t.Fatalf("%s for %q: %s (%v)", address, current, body, err)
		}
		for _, kind := range [][2]map[string]string{{latest.DownloadURLs.K0s, latest.SHA256.K0s}, {latest.DownloadURLs.Airgap, latest.SHA256.Airgap}} {
			for platform, url := range kind[0] {
				if _, content := get(url, ""); fmt.Sprintf("%x", sha256.Sum256([]byte(content))) != kind[1][platform] {
					t.Errorf("%s is not as offered: %.100q", url, content)
				}
			}
		}
	}
	offers("/stable/index.yaml", v1beta2.Periodic, "v1.37.2+atoll.0", "v1.37.2+atoll.10", 1)
	offers("/stable/index.yaml", v1beta2.Periodic, "", "v1.39.0+atoll.0", 1)
	offers("/edge/v1", v1beta2.Cron, "", "v1.37.3+atoll.0", 1)
	hosttest.Write(t, filepath.Join(s.Dir, "cut.kit"), whole)
	offers("/stable?currentVersion=v1.37.2%2Batoll.10", v1beta2.Cron, "", "v1.38.1+atoll.0", 4)
	for _, address := range []string{"/-/admin.conf", "/admin.conf", "/-/k0s", "/-/.hidden", "/-/cut.kit", "/-/edge/../a", "/nightly/index.yaml"} {
		if code, body := get(address, ""); code != http.StatusNotFound {
			t.Errorf("%s: %d %.100q", address, code, body)
		}
	}
}
