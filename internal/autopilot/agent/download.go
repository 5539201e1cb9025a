package agent

import (
	"context"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"time"

	"atoll.dev/atoll/api/autopilot/v1beta2"
	"atoll.dev/atoll/internal/host/disk"
	"atoll.dev/atoll/internal/host/durable"
	"atoll.dev/atoll/internal/supervise"
)

const (
	partial = ".part"
	// A server that cannot be reached is tried so often, each time after twice the pause.
	attempts   = 6
	firstPause = time.Second
	// A transfer ends when nothing has arrived for this long.
	silenceLimit = time.Minute
)

// download fetches one file in the background. It gets its path only once it is whole and verified.
type download struct {
	path string
	stop func()

	mu      sync.Mutex
	done    bool
	message string
	err     error
}

func (d *download) state() (done bool, message string, err error) {
	d.mu.Lock()
	defer d.mu.Unlock()
	return d.done, d.message, d.err
}

func (d *download) set(done bool, message string, err error) {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.done, d.message, d.err = done, message, err
}

func startDownload(source v1beta2.Download, path string, verify func(context.Context, string) error, wake supervise.Trigger) *download {
	ctx, cancel := context.WithCancel(context.Background())
	var running sync.WaitGroup
	d := &download{path: path, stop: func() {
		cancel()
		running.Wait()
	}}
	running.Go(func() {
		defer wake.Pull()
		defer func() { _ = os.Remove(path + partial) }()
		err := d.run(ctx, source, verify)
		if err != nil {
			err = fmt.Errorf("%s: %w", shown(source.URL), err)
		}
		d.set(true, "", err)
	})
	return d
}

// shown leaves out what may be secret, as every node can read a report.
func shown(address string) string {
	parsed, err := url.Parse(address)
	if err != nil {
		return "the URL"
	}
	return (&url.URL{Scheme: parsed.Scheme, Host: parsed.Host, Path: parsed.Path}).String()
}

func (d *download) run(ctx context.Context, source v1beta2.Download, verify func(context.Context, string) error) error {
	err := fetch(ctx, source, d.path+partial)
	for attempt := 1; err != nil && !supervise.IsPermanent(err) && attempt < attempts && ctx.Err() == nil; attempt++ {
		d.set(false, fmt.Sprintf("%s: %v; trying again", shown(source.URL), err), nil)
		supervise.Trigger(nil).Await(ctx, firstPause<<(attempt-1))
		err = fetch(ctx, source, d.path+partial)
	}
	if err != nil {
		return err
	}
	if err := verify(ctx, d.path+partial); err != nil {
		return err
	}
	if err := os.Rename(d.path+partial, d.path); err != nil {
		return err
	}
	return durable.SyncDir(filepath.Dir(d.path))
}

func fetch(ctx context.Context, source v1beta2.Download, path string) error {
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	silence := time.AfterFunc(silenceLimit, func() { cancel(fmt.Errorf("nothing has arrived for %s", silenceLimit)) })
	defer silence.Stop()
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, source.URL, nil)
	if err != nil {
		return supervise.Permanent(errors.New("it cannot be read"))
	}
	transport := &http.Transport{Proxy: http.ProxyFromEnvironment, DisableKeepAlives: true, DisableCompression: true}
	response, err := (&http.Client{Transport: transport}).Do(request)
	if failure, ok := errors.AsType[*url.Error](err); ok {
		return failure.Err
	} else if err != nil {
		return err
	}
	defer response.Body.Close()
	if err = fmt.Errorf("the server says %s", response.Status); response.StatusCode >= 500 || response.StatusCode == http.StatusTooManyRequests {
		return err
	} else if response.StatusCode != http.StatusOK {
		return supervise.Permanent(err)
	}
	sum, err := save(path, response, func() { silence.Reset(silenceLimit) })
	if err == nil && source.SHA256 != "" && !strings.EqualFold(sum, source.SHA256) {
		return supervise.Permanent(fmt.Errorf("its sha256 is %s, and the plan says %s", sum, source.SHA256))
	}
	return err
}

// save never fills the disk, which the datastore and the pods may share.
func save(path string, response *http.Response, arrived func()) (string, error) {
	file, err := os.OpenFile(path, os.O_WRONLY|os.O_CREATE|os.O_TRUNC, 0o700)
	if err != nil {
		return "", supervise.Permanent(fmt.Errorf("it cannot be stored: %w", err))
	}
	defer file.Close()
	const piece = 16 << 20
	sum := sha256.New()
	for left := response.ContentLength; err == nil; left -= piece {
		if err := disk.CheckRoom(filepath.Dir(path), max(left, piece)); err != nil {
			return "", supervise.Permanent(err)
		}
		if err := disk.CheckEviction(filepath.Dir(path), max(left, piece)); err != nil {
			return "", supervise.Permanent(err)
		}
		_, err = io.CopyN(io.MultiWriter(file, sum, signal(arrived)), response.Body, piece)
	}
	if !errors.Is(err, io.EOF) {
		return "", err
	}
	return hex.EncodeToString(sum.Sum(nil)), errors.Join(file.Chmod(0o755), file.Sync(), file.Close())
}

type signal func()

func (s signal) Write(p []byte) (int, error) {
	s()
	return len(p), nil
}
