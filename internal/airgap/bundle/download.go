package bundle

import (
	"context"
	"errors"
	"fmt"
	"io"
	"sync"
	"syscall"

	"github.com/opencontainers/go-digest"
	ocispec "github.com/opencontainers/image-spec/specs-go/v1"
	"golang.org/x/sync/errgroup"

	"atoll.dev/atoll/internal/host/spool"
)

// A connection that breaks in the middle of a layer is tried this often. The library repeats only requests that got no answer.
const attempts = 3

// download puts all configs and layers side by side into one file.
func (s *Set) download(ctx context.Context, r Request, concurrency int, report Reporter) (err error) {
	if s.spool, err = spool.New(r.SpoolDir, ".atoll-layers-"); err != nil {
		return err
	}
	type job struct {
		of   *entry
		part ocispec.Descriptor
	}
	var jobs []job
	count := &counter{report: report}
	s.offsets = map[digest.Digest]int64{}
	for _, e := range s.entries {
		for _, c := range e.choices(r.Platforms) {
			for _, part := range c.parts {
				if _, planned := s.offsets[part.Digest]; !planned {
					s.offsets[part.Digest], jobs = count.total, append(jobs, job{e, part})
					count.total += part.Size
				}
			}
		}
	}
	group, ctx := errgroup.WithContext(ctx)
	group.SetLimit(concurrency)
	for _, j := range jobs {
		group.Go(func() error {
			for attempt := 1; ; attempt++ {
				to := &countingWriter{Writer: io.NewOffsetWriter(s.spool, s.offsets[j.part.Digest]), count: count}
				err := j.of.from.Copy(ctx, to, j.part)
				switch {
				case err == nil:
					return nil
				case errors.Is(err, syscall.ENOSPC):
					return fmt.Errorf("%s is full; it needs room for twice the images' %d MiB", r.SpoolDir, count.total>>20)
				case attempt == attempts || to.written == 0 || ctx.Err() != nil:
					return fmt.Errorf("%s: the part %s: %w", j.of.name, j.part.Digest, err)
				}
				count.add(-to.written)
			}
		})
	}
	return group.Wait()
}

type counter struct {
	mu          sync.Mutex
	done, total int64
	report      Reporter
}

func (c *counter) add(n int64) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.done += n
	c.report.Fetched(c.done, c.total)
}

type countingWriter struct {
	io.Writer
	count   *counter
	written int64
}

func (w *countingWriter) Write(p []byte) (int, error) {
	n, err := w.Writer.Write(p)
	w.written += int64(n)
	w.count.add(int64(n))
	return n, err
}
