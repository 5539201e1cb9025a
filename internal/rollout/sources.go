package rollout

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/url"
	"os"
	"path"
	"runtime"
	"strings"
	"sync"
	"time"

	"atoll.dev/atoll/api/k0sctl/v1beta1"
	"atoll.dev/atoll/internal/clusterfile"
	"atoll.dev/atoll/internal/remote"
)

// sources holds the content to upload, so that each file is fetched, hashed and compressed once for all hosts.
type sources struct {
	mu    sync.Mutex
	known map[string]*source
}

type source struct {
	once    sync.Once
	path    string
	content *remote.Content
	err     error
	// download keeps a file that has no name, so that not even a killed run leaves it behind.
	download *os.File
}

func newSources() *sources { return &sources{known: map[string]*source{}} }

func (all *sources) get(key string, locate func(*source) error) (*source, error) {
	all.mu.Lock()
	if all.known[key] == nil {
		all.known[key] = &source{}
	}
	s := all.known[key]
	all.mu.Unlock()
	s.once.Do(func() {
		if s.err = locate(s); s.err == nil {
			s.content, s.err = remote.LocalFile(s.path)
		}
	})
	return s, s.err
}

func (all *sources) local(file string) (*source, error) {
	return all.get(file, func(s *source) error {
		s.path = file
		return nil
	})
}

// fetch downloads a URL. via is the host to go through, whose network may have a server that this machine's lacks.
func (all *sources) fetch(ctx context.Context, address string, via *remote.Host) (*source, error) {
	return all.get(address, func(s *source) (err error) {
		if runtime.GOOS != "linux" {
			if s.download, err = os.CreateTemp("", "atoll-download-"); err != nil {
				return err
			}
			s.path = s.download.Name()
			return download(ctx, address, via, s.download)
		}
		// Not /tmp, which is often in memory.
		if s.download, err = os.CreateTemp(cmp.Or(os.Getenv("TMPDIR"), "/var/tmp"), "atoll-download-"); err != nil {
			return err
		}
		s.path = fmt.Sprintf("/proc/self/fd/%d", s.download.Fd())
		if err := os.Remove(s.download.Name()); err != nil {
			return err
		}
		return download(ctx, address, via, s.download)
	})
}

func (all *sources) close() {
	for _, s := range all.known {
		if s.content != nil {
			_ = s.content.Close()
		}
		if s.download != nil {
			_ = s.download.Close()
			if s.path == s.download.Name() {
				_ = os.Remove(s.path)
			}
		}
	}
}

func download(ctx context.Context, address string, via *remote.Host, to io.Writer) error {
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, address, nil)
	if err != nil {
		return errors.New("a URL cannot be read; correct it")
	}
	shown := (&url.URL{Scheme: request.URL.Scheme, Host: request.URL.Host, Path: request.URL.Path}).String()
	transport := &http.Transport{
		Proxy: http.ProxyFromEnvironment, DisableKeepAlives: true, DisableCompression: true, TLSHandshakeTimeout: 30 * time.Second, ResponseHeaderTimeout: time.Minute,
		DialContext: func(ctx context.Context, network, address string) (net.Conn, error) {
			if via != nil {
				attempt, cancel := context.WithTimeout(ctx, dialLimit)
				defer cancel()
				if conn, err := via.DialContext(attempt, network, address); err == nil {
					return conn, nil
				}
			}
			return (&net.Dialer{Timeout: 2 * dialLimit}).DialContext(ctx, network, address)
		},
	}
	response, err := (&http.Client{Transport: transport}).Do(request)
	if failure := (*url.Error)(nil); errors.As(err, &failure) {
		// Its text would repeat the query, which may hold a signature.
		return fmt.Errorf("cannot fetch %s: %w", shown, failure.Err)
	} else if err != nil {
		return err
	}
	defer response.Body.Close()
	if response.StatusCode != http.StatusOK {
		return fmt.Errorf("cannot fetch %s: the server says %s", shown, response.Status)
	}
	if _, err := io.Copy(to, response.Body); err != nil {
		return fmt.Errorf("cannot fetch %s: %w", shown, err)
	}
	return nil
}

// gatherSources finds the content that a host should have.
func (s *session) gatherSources(ctx context.Context, h *HostFacts) error {
	tokens := v1beta1.Tokens{Version: cmp.Or(s.cluster().Spec.K0s.Version, s.Driver.Version()), Arch: h.Machine.Arch}
	if h.Reset {
		if h.Installed.State && h.Installed.Version == "" {
			return s.gatherExecutable(ctx, h, tokens) // Only it can wipe the host.
		}
		return nil
	}
	executableErr := s.gatherExecutable(ctx, h, tokens)
	uploads, err := s.File.Uploads(h.Host, tokens)
	problems := []error{executableErr, err, s.gatherHelper(h)}
	home := sync.OnceValues(func() ([]byte, error) { return s.link(h).conn.Output(ctx, remote.Script(`cd && pwd`)) })
	for _, upload := range uploads {
		file := remote.File{Path: upload.Destination, Mode: upload.Mode, DirMode: upload.DirMode, User: upload.User, Group: upload.Group}
		if file.Content, err = s.content(ctx, h, upload); err == nil && !path.IsAbs(file.Path) {
			var dir []byte
			dir, err = home()
			file.Path = path.Join(strings.TrimSuffix(string(dir), "\n"), file.Path)
		}
		if err != nil {
			problems = append(problems, fmt.Errorf("%s: %w", s.File.Where(h.Path().Key("files")), err))
			continue
		}
		h.Files = append(h.Files, File{File: file})
	}
	if s.Kit != nil {
		problems = append(problems, s.gatherKitFiles(ctx, h))
	}
	return errors.Join(problems...)
}

func (s *session) content(ctx context.Context, h *HostFacts, upload clusterfile.Upload) (*remote.Content, error) {
	var found *source
	var err error
	switch {
	case upload.LocalPath != "":
		found, err = s.sources.local(upload.LocalPath)
	case upload.URL != "":
		found, err = s.sources.fetch(ctx, upload.URL, s.link(h).conn)
	default:
		return remote.Bytes(upload.Data), nil
	}
	return found.content, err
}

func (s *session) gatherExecutable(ctx context.Context, h *HostFacts, tokens v1beta1.Tokens) error {
	if h.UseExistingK0s {
		return nil
	} else if s.Kit != nil {
		return s.gatherKitExecutable(h)
	}
	var found *source
	var err error
	switch via := s.link(h).conn; {
	case h.K0sDownloadURL+h.K0sBinaryPath+s.Driver.DefaultExecutable() == "":
		err = errors.New("name the executable to upload, or give a --kit that has it")
	case h.K0sDownloadURL == "":
		found, err = s.sources.local(cmp.Or(h.K0sBinaryPath, s.Driver.DefaultExecutable()))
	case h.UploadBinary:
		via = nil
		fallthrough
	default:
		found, err = s.sources.fetch(ctx, tokens.Expand(h.K0sDownloadURL), via)
	}
	if err == nil {
		h.Executable.Build, err = s.Driver.Identify(found.path)
	}
	if err != nil {
		return fmt.Errorf("%s: %w", s.File.Where(executableField(h.Host)), err)
	}
	h.Executable.Content = found.content
	return nil
}
