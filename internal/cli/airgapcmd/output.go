package airgapcmd

import (
	"cmp"
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"

	"github.com/spf13/cobra"
	"golang.org/x/term"

	"atoll.dev/atoll/internal/host/durable"
	"atoll.dev/atoll/internal/rollout"
)

// output is a file that appears only when it is whole, or else a stream.
type output struct {
	path   string
	stream bool
}

func isTerminal[T any](stream T) bool {
	file, isFile := any(stream).(*os.File)
	return isFile && term.IsTerminal(int(file.Fd()))
}

// check fails now for what would otherwise fail after the download.
func (o *output) check(cmd *cobra.Command) error {
	if o.stream = o.path == "-"; o.stream && isTerminal(cmd.OutOrStdout()) {
		return errors.New("an archive is not written to a terminal; name a file with -o")
	} else if o.stream {
		return nil
	} else if o.path == "" {
		return errors.New("name the file to write with -o")
	}
	// A rename would replace a link, such as /dev/stdout.
	if target, err := filepath.EvalSymlinks(o.path); err == nil {
		o.path = target
	}
	info, err := os.Lstat(o.path)
	if err == nil && info.IsDir() {
		return fmt.Errorf("-o: %s is a directory; name a file in it", o.path)
	}
	if o.stream = err == nil && !info.Mode().IsRegular(); o.stream {
		return nil
	}
	if err := checkWritable(filepath.Dir(o.path)); err != nil {
		return fmt.Errorf("-o: cannot write in %s: %w", filepath.Dir(o.path), err)
	}
	return nil
}

func checkWritable(dir string) error {
	probe, err := os.CreateTemp(dir, ".atoll-")
	if err != nil {
		return errors.Unwrap(err)
	}
	return errors.Join(probe.Close(), os.Remove(probe.Name()))
}

// spoolDir avoids /tmp, which is often in memory.
func (o *output) spoolDir() string {
	usual := "/var/tmp"
	if !o.stream {
		usual = filepath.Dir(o.path)
	} else if checkWritable(usual) != nil {
		usual = os.TempDir()
	}
	return cmp.Or(os.Getenv("TMPDIR"), usual)
}

func (o *output) write(ctx context.Context, cmd *cobra.Command, shown *progress, fill func(io.Writer) error) error {
	content, pipe := io.Pipe()
	filled := make(chan struct{})
	go func() {
		defer close(filled)
		pipe.CloseWithError(fill(pipe))
	}()
	defer context.AfterFunc(ctx, func() { pipe.CloseWithError(ctx.Err()) })()
	sum, size := sha256.New(), byteCount(0)
	err := o.store(cmd, io.TeeReader(content, io.MultiWriter(sum, &size)))
	_ = content.Close()
	<-filled
	name := o.path
	if name == "-" {
		name = "standard output"
	}
	if err != nil {
		return fmt.Errorf("cannot write %s: %w", name, err)
	}
	shown.say("Wrote %s to %s, with the SHA-256 %x", rollout.Size(int64(size)), name, sum.Sum(nil))
	return nil
}

func (o *output) store(cmd *cobra.Command, content io.Reader) error {
	if !o.stream {
		return durable.Copy(o.path, content, 0o644)
	} else if o.path == "-" {
		_, err := io.Copy(cmd.OutOrStdout(), content)
		return err
	}
	device, err := os.OpenFile(o.path, os.O_WRONLY, 0)
	if err == nil {
		_, err = io.Copy(device, content)
		err = errors.Join(err, device.Close())
	}
	return err
}

type byteCount int64

func (c *byteCount) Write(p []byte) (int, error) {
	*c += byteCount(len(p))
	return len(p), nil
}
