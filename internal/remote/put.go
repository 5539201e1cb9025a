package remote

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io/fs"
	"path"
	"strconv"
	"strings"
)

// File is what a host is to have at a path.
type File struct {
	// Path may be relative to the directory in which commands start. A link there is replaced, not written through.
	Path    string
	Content *Content
	// Mode is 0644 if zero. DirMode, 0755 if zero, is for the directories that are missing.
	Mode, DirMode fs.FileMode
	// User and Group are names or numbers. They also get the file's directory, if that is missing.
	// If they are empty, any owner will do, and a new file is root's.
	User, Group string
}

func (f File) mode() string { return octal(cmp.Or(f.Mode, 0o644)) }

// Matches reports whether Put would leave a file in this state as it is.
func (f File) Matches(state FileState) bool {
	is := func(wanted, name string, id int) bool {
		return wanted == "" || wanted == name || wanted == strconv.Itoa(id)
	}
	return state.Exists && state.Digest == f.Content.Digest() && octal(state.Mode) == f.mode() &&
		is(f.User, state.User, state.UID) && is(f.Group, state.Group, state.GID)
}

// Put makes the host have the file, as root. At every moment the path holds either all of the old content or all of the new.
// changed is also true if only the mode or the owner had to be corrected. progress may be nil; it counts bytes before compression.
func (h *Host) Put(ctx context.Context, f File, progress func(sent, total int64)) (changed bool, err error) {
	if changed, err = h.put(ctx, f, progress); err == nil {
		return changed, nil
	}
	var exit *ExitError
	if errors.As(err, &exit) && (strings.Contains(exit.Stderr, "No space left") || strings.Contains(strings.ToLower(exit.Stderr), "quota exceeded")) {
		return false, fmt.Errorf("upload %s: the disk is full: make room for %.1f MB in %s (%w)", f.Path, float64(f.Content.Size())/1e6, path.Dir(f.Path), err)
	}
	return false, fmt.Errorf("upload %s: %w", f.Path, err)
}

func (h *Host) put(ctx context.Context, f File, progress func(sent, total int64)) (changed bool, err error) {
	target := operand(f.Path)
	dir, name := path.Split(target)
	if name == "" || name == "." || name == ".." || f.Content == nil {
		return false, errors.New("a file needs a name and content")
	}
	// The name itself may be too long to add to.
	prefix := dir + ".atoll-" + Bytes([]byte(name)).Digest()[:12] + "-"
	out, err := h.Output(ctx, fileCommand("survey", target, strconv.FormatInt(f.Content.Size(), 10), f.Content.Digest(), prefix))
	if err != nil {
		return false, err
	}
	encoding, line, _ := strings.Cut(strings.TrimSpace(string(out)), "\n")
	state, err := h.readState(ctx, target, line)
	switch {
	case err != nil:
		return false, err
	case !state.Mode.IsRegular():
		return false, errors.New("the host has a directory or a special file there: remove it, or choose another path")
	case f.Matches(state):
		return false, nil
	case state.Digest == f.Content.Digest():
		return true, h.Run(ctx, fileCommand("correct", target, state.Digest, f.mode(), f.User, f.Group))
	}
	// Within one machine, compressing only costs time.
	_, nearby := h.via.(local)
	return true, h.send(ctx, f, prefix+rand.Text()[:8], encoding == "gzip" && !nearby, progress)
}

func (h *Host) send(ctx context.Context, f File, temporary string, mayCompress bool, progress func(sent, total int64)) error {
	var reports gate
	defer reports.shut()
	content, encoding := f.Content, "plain"
	stream := &upload{content: content, piece: content.piece, sent: func(n int64) {
		if progress != nil {
			reports.pass(func() { progress(n, content.Size()) })
		}
	}}
	if mayCompress {
		if packed := content.compressed(); packed != nil {
			stream.piece, encoding = packed.piece, "gzip"
		}
	}
	commit := []string{temporary, operand(f.Path), content.Digest(), f.mode()}
	cmd := fileCommand("receive", append(commit, f.User, f.Group, octal(cmp.Or(f.DirMode, 0o755)), strconv.FormatInt(content.Size(), 10), encoding)...)
	cmd.Stdin = stream
	out, err := h.Output(ctx, cmd)
	if err != nil || string(out) != "unverified\n" {
		return err
	}
	digest, err := h.readBack(ctx, temporary)
	if err == nil && digest != content.Digest() {
		err = fmt.Errorf("what arrived has the SHA-256 %s, not %s: did the local file change?", digest, content.Digest())
	}
	if err != nil {
		// If this fails too, the next Put clears up.
		_ = h.Run(ctx, Command{Args: []string{"rm", "-f", temporary}, Root: true})
		return err
	}
	return h.Run(ctx, fileCommand("commit", commit...))
}

// Rename moves a file as root, so that it survives a power cut and keeps its remembered digest. Within a file system it is atomic.
func (h *Host) Rename(ctx context.Context, from, to string) error {
	if err := h.Run(ctx, fileCommand("rename", operand(from), operand(to))); err != nil {
		return fmt.Errorf("rename %s to %s: %w", from, to, err)
	}
	return nil
}
