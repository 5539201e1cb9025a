package remote

import (
	"context"
	"crypto/sha256"
	_ "embed"
	"encoding/hex"
	"errors"
	"fmt"
	"io/fs"
	"strconv"
	"strings"
	"syscall"
)

// CacheDir is where a host remembers the digests of large files. It can be removed at any time.
const CacheDir = "/var/cache/atoll"

//go:embed scripts/files.sh
var filesScript string

func fileCommand(function string, args ...string) Command {
	return Script(filesScript, append([]string{CacheDir, function}, args...)...).AsRoot()
}

// FileState is what a host has at a path, after following links.
type FileState struct {
	Exists bool
	// Digest is the SHA-256 of a regular file, in hexadecimal.
	Digest string
	Size   int64
	// Mode has fs.ModeDir set for a directory, and fs.ModeIrregular for any other than a regular file.
	Mode        fs.FileMode
	User, Group string
	UID, GID    int
}

// Stat describes files as root sees them, and changes nothing.
func (h *Host) Stat(ctx context.Context, paths ...string) ([]FileState, error) {
	if len(paths) == 0 {
		return nil, nil
	}
	operands := make([]string, len(paths))
	for i, path := range paths {
		if path == "" {
			return nil, errors.New("a file needs a path")
		}
		operands[i] = operand(path)
	}
	out, err := h.Output(ctx, fileCommand("describe", operands...))
	if err != nil {
		return nil, fmt.Errorf("inspect files: %w", err)
	}
	lines := strings.Split(strings.TrimSuffix(string(out), "\n"), "\n")
	if len(lines) != len(paths) {
		return nil, fmt.Errorf("inspect files: %d answers for %d files", len(lines), len(paths))
	}
	states := make([]FileState, len(paths))
	for i, line := range lines {
		if states[i], err = h.readState(ctx, operands[i], line); err != nil {
			return nil, fmt.Errorf("inspect %s: %w", paths[i], err)
		}
	}
	return states, nil
}

// operand makes a path one that has a directory and is no option.
func operand(path string) string {
	if strings.HasPrefix(path, "/") {
		return path
	}
	return "./" + path
}

func (h *Host) readState(ctx context.Context, path, line string) (FileState, error) {
	if line == "missing" {
		return FileState{}, nil
	}
	fields := strings.Split(line, "/")
	if len(fields) != 7 {
		return FileState{}, fmt.Errorf("stat printed %q", line)
	}
	size, err0 := strconv.ParseInt(fields[1], 10, 64)
	mode, err1 := strconv.ParseUint(fields[2], 16, 32)
	uid, err2 := strconv.Atoi(fields[3])
	gid, err3 := strconv.Atoi(fields[4])
	state := FileState{Exists: true, Digest: fields[0], Size: size, Mode: goMode(uint32(mode)), UID: uid, GID: gid, User: fields[5], Group: fields[6]}
	err := errors.Join(err0, err1, err2, err3)
	if err == nil && state.Digest == "-" {
		state.Digest, err = h.readBack(ctx, path)
	}
	return state, err
}

// readBack hashes a file here, for a host that cannot.
func (h *Host) readBack(ctx context.Context, path string) (string, error) {
	hash := sha256.New()
	err := h.Run(ctx, Command{Args: []string{"cat", path}, Root: true, Stdout: hash})
	return hex.EncodeToString(hash.Sum(nil)), err
}

var specialBits = map[fs.FileMode]uint32{fs.ModeSetuid: syscall.S_ISUID, fs.ModeSetgid: syscall.S_ISGID, fs.ModeSticky: syscall.S_ISVTX}

func goMode(raw uint32) fs.FileMode {
	mode := fs.FileMode(raw).Perm()
	for ours, theirs := range specialBits {
		if raw&theirs != 0 {
			mode |= ours
		}
	}
	switch raw & syscall.S_IFMT {
	case syscall.S_IFREG:
		return mode
	case syscall.S_IFDIR:
		return mode | fs.ModeDir
	}
	return mode | fs.ModeIrregular
}

// octal renders a mode for chmod. It takes both fs.ModeSetuid and 0o4000.
func octal(mode fs.FileMode) string {
	raw := uint32(mode) & 0o7777
	for ours, theirs := range specialBits {
		if mode&ours != 0 {
			raw |= theirs
		}
	}
	return fmt.Sprintf("%04o", raw)
}
