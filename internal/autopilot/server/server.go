// Package server is an update server for a directory of executables and kits.
package server

import (
	"cmp"
	"context"
	"fmt"
	"io"
	"log/slog"
	"net/http"
	"net/url"
	"os"
	"slices"
	"strings"
	"sync"
	"time"

	"sigs.k8s.io/yaml"

	"atoll.dev/atoll/internal/airgap/kit"
	"atoll.dev/atoll/internal/autopilot/channel"
	"atoll.dev/atoll/internal/version"
)

// filesPath can be no channel's, unless a directory has that odd name.
const filesPath = "/-/"

// Server offers the files directly in Dir as the channel stable, and those of each directory below it under that one's path.
type Server struct {
	Dir string
	Log *slog.Logger

	mu    sync.Mutex
	shelf map[string]shelved
}

func (s *Server) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	if r.Method != http.MethodGet && r.Method != http.MethodHead {
		http.Error(w, "this server only gives", http.StatusMethodNotAllowed)
		return
	}
	// A large kit may take longer to verify than its first caller waits.
	items, err := s.Items(context.WithoutCancel(r.Context()))
	if err != nil {
		s.Log.Warn(err.Error())
		http.Error(w, "the server cannot read its directory", http.StatusServiceUnavailable)
		return
	}
	s.Log.Info("request", "from", r.RemoteAddr, "path", r.URL.Path)
	if i := slices.IndexFunc(items, func(item Item) bool { return item.Path == r.URL.Path }); i >= 0 {
		serveItem(w, r, items[i])
		return
	}
	name, wantsIndex := strings.CutSuffix(strings.Trim(r.URL.Path, "/"), "/"+channel.IndexFile)
	current, _ := version.Parse(cmp.Or(r.Header.Get(channel.VersionHeader), r.URL.Query().Get(channel.VersionQuery)))
	base := url.URL{Scheme: "http", Host: r.Host}
	if r.TLS != nil {
		base.Scheme = "https"
	}
	index, found := indexOf(items, name, current, base)
	if !found {
		http.Error(w, fmt.Sprintf("there is no such file, and no channel %q with an executable or a kit", name), http.StatusNotFound)
		return
	}
	answer, _ := yaml.Marshal(index) // These types cannot fail.
	if !wantsIndex {
		answer, _ = yaml.Marshal(index.Latest())
	}
	w.Header().Set("Content-Type", "application/yaml")
	_, _ = w.Write(answer)
}

// indexOf offers the newest version that skips no minor one, if there is such a one that is newer than the caller's.
func indexOf(items []Item, name string, current version.Number, base url.URL) (index channel.Index, found bool) {
	items = slices.DeleteFunc(slices.Clone(items), func(item Item) bool { return item.Channel != name })
	if len(items) == 0 {
		return index, false
	}
	next := slices.IndexFunc(items, func(item Item) bool {
		return item.Version.Compare(current) > 0 && version.CheckStep(current, item.Version) == nil
	})
	offered := items[max(0, next)].Version
	index = channel.Index{Channel: name, Version: offered.String()}
	for _, item := range items {
		if item.Version.Compare(offered) != 0 {
			continue
		}
		if n := len(index.DownloadURLs); n == 0 || index.DownloadURLs[n-1].Arch != item.Arch {
			index.DownloadURLs = append(index.DownloadURLs, channel.IndexURLs{OS: "linux", Arch: item.Arch})
		}
		base.Path = item.Path
		if urls := &index.DownloadURLs[len(index.DownloadURLs)-1]; item.Images && urls.AirgapBundle == "" {
			urls.AirgapBundle, urls.AirgapSHA256 = base.String(), item.SHA256
		} else if !item.Images && urls.K0s == "" {
			urls.K0s, urls.K0sSHA256 = base.String(), item.SHA256
		}
	}
	return index, true
}

func serveItem(w http.ResponseWriter, r *http.Request, item Item) {
	content, closer, err := item.open()
	if err != nil {
		http.Error(w, "the file is being replaced", http.StatusServiceUnavailable)
		return
	}
	defer closer.Close()
	w.Header().Set("Content-Type", "application/octet-stream")
	http.ServeContent(w, r, "", time.Time{}, content)
}

func (i Item) open() (io.ReadSeeker, io.Closer, error) {
	if i.part == nil {
		file, err := os.Open(i.file)
		return file, file, err
	}
	k, err := kit.Open(i.file)
	if err != nil {
		return nil, nil, err
	}
	return k.Open(*i.part), k, nil
}
