package agent

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"

	"atoll.dev/atoll/api/autopilot/v1beta2"
	"atoll.dev/atoll/internal/host/hosttest"
	"atoll.dev/atoll/internal/supervise"
)

func TestAFileGetsItsPathOnlyWhenItIsRight(t *testing.T) {
	var requests atomic.Int32
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		switch first := requests.Add(1) == 1; {
		case r.URL.Path == "/gone":
			http.NotFound(w, r)
			return
		case r.URL.Path == "/cut" && first:
			w.Header().Set("Content-Length", "100")
		case r.URL.Path == "/huge":
			w.Header().Set("Content-Length", fmt.Sprint(int64(1)<<50))
		}
		fmt.Fprint(w, "atoll")
	}))
	defer server.Close()
	right := fmt.Sprintf("%X", sha256.Sum256([]byte("atoll")))
	for _, c := range []struct {
		path, sum, want string
		verdict         error
		requests        int32
	}{
		{path: "/a", sum: right, requests: 1},
		{path: "/cut", requests: 2},
		{path: "/a", sum: strings.Repeat("0", 64), want: "its sha256 is " + strings.ToLower(right), requests: 1},
		{path: "/gone", want: "404", requests: 1},
		{path: "/huge", want: "too full", requests: 1},
		{path: "/a", verdict: errors.New("it is k0s"), want: "it is k0s", requests: 1},
	} {
		requests.Store(0)
		dir, ended := t.TempDir(), supervise.NewTrigger()
		address := strings.Replace(server.URL, "//", "//me:secret@", 1) + c.path + "?key=secret"
		d := startDownload(v1beta2.Download{URL: address, SHA256: c.sum}, filepath.Join(dir, "file"), func(context.Context, string) error { return c.verdict }, ended)
		<-ended
		_, _, err := d.state()
		left, _ := os.ReadDir(dir)
		content, _ := os.ReadFile(d.path)
		if c.want == "" {
			hosttest.Must(t, err)
		} else if hosttest.WantError(t, err, server.URL+c.path, c.want); len(left) > 0 || strings.Contains(err.Error(), "secret") {
			t.Errorf("%v has left %v", err, left)
		}
		if requests.Load() != c.requests || c.want == "" && string(content) != "atoll" {
			t.Errorf("%s: %d requests have brought %q", c.path, requests.Load(), content)
		}
	}
}
