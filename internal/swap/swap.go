// Package swap replaces the executable of a host. Its files lie beside that executable, so that each step is one rename,
// and a host that dies between two steps starts the old file or the new one.
package swap

import (
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"io"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"

	"golang.org/x/sys/unix"

	"atoll.dev/atoll/internal/host/durable"
)

// Executable is the path that a host's daemon is started by.
type Executable string

// StartedBy is the path that this program was started by. It follows no link, since that may be what an update changes.
func StartedBy() (string, error) {
	if path, err := exec.LookPath(os.Args[0]); err == nil {
		named, namedErr := os.Stat(path)
		running, runningErr := os.Stat("/proc/self/exe")
		if namedErr == nil && runningErr == nil && os.SameFile(named, running) {
			return filepath.Abs(path)
		}
	}
	return os.Executable()
}

// At follows links within the directory of path, so that k0s and atoll stay one program. A link to elsewhere is replaced.
func At(path string) Executable {
	const mostLinks = 8
	for range mostLinks {
		target, err := os.Readlink(path)
		if !filepath.IsAbs(target) {
			target = filepath.Join(filepath.Dir(path), target)
		}
		if err != nil || filepath.Dir(target) != filepath.Dir(path) {
			break
		}
		path = target
	}
	return Executable(path)
}

// Beside is a hidden file in the executable's directory.
func (e Executable) Beside(suffix string) string {
	dir, name := filepath.Split(string(e))
	return dir + "." + name + "." + suffix
}

// Candidate is the new file while it is on trial.
func (e Executable) Candidate() string { return e.Beside("trial") }

// Previous is the file that the last update replaced.
func (e Executable) Previous() string { return e.Beside("previous") }

// RecordFile tells of the last update.
func (e Executable) RecordFile() string { return e.Beside("update") }

// beforeStep lets tests cut a swap off.
var beforeStep = func() error { return nil }

// steps runs them in order, each one on disk before the next begins.
func (e Executable) steps(all ...func() error) error {
	for _, step := range all {
		if err := beforeStep(); err != nil {
			return err
		}
		if err := step(); err != nil {
			return err
		}
		if err := durable.SyncDir(filepath.Dir(string(e))); err != nil {
			return err
		}
	}
	return nil
}

// locked keeps a guard and a command from changing the files at once.
func (e Executable) locked(work func() error) error {
	dir, err := os.Open(filepath.Dir(string(e)))
	if err != nil {
		return err
	}
	defer dir.Close()
	if err := unix.Flock(int(dir.Fd()), unix.LOCK_EX); err != nil {
		return err
	}
	// A child between fork and exec would keep the lock beyond Close.
	defer func() { _ = unix.Flock(int(dir.Fd()), unix.LOCK_UN) }()
	return work()
}

// Propose has the next start of the daemon put the staged file on trial. It takes the place of any earlier proposal.
func (e Executable) Propose(staged string, p Proposal) error {
	r := Record{Proposal: p, Verdict: Pending}
	var digestErr, guardErr error
	r.SHA256, digestErr = digest(staged)
	r.Guard, guardErr = stampOf(string(e))
	if err := errors.Join(digestErr, guardErr); err != nil {
		return err
	}
	return e.locked(func() error {
		return e.steps(
			func() error { return durable.Remove(e.RecordFile()) },
			func() error { return os.Rename(staged, e.Candidate()) },
			func() error { return e.write(r) },
		)
	})
}

// ErrSuperseded means that the proposal was withdrawn, or that another has taken its place.
var ErrSuperseded = errors.New("the update was called off")

func (e Executable) whilePending(id string, work func(Record) error) error {
	return e.locked(func() error {
		r := e.Last()
		if r.ID != id || r.Verdict != Pending {
			return ErrSuperseded
		}
		return work(r)
	})
}

// CountStart adds to the starts that have not come to an end.
func (e Executable) CountStart(id string, n int) error {
	return e.whilePending(id, func(r Record) error {
		r.Starts += n
		return e.write(r)
	})
}

// Commit makes the candidate the executable, and keeps the one that it replaces.
func (e Executable) Commit(id string) error {
	return e.whilePending(id, func(r Record) error {
		r.Verdict = Committed
		return e.steps(
			func() error { return durable.Remove(e.Previous()) },
			e.keepPrevious,
			func() error { return os.Rename(e.Candidate(), string(e)) },
			func() error { return e.write(r) },
		)
	})
}

func (e Executable) keepPrevious() error {
	if os.Link(string(e), e.Previous()) == nil {
		return nil
	}
	// Not every file system has links.
	file, err := os.Open(string(e))
	if err != nil {
		return err
	}
	defer file.Close()
	return durable.Copy(e.Previous(), file, 0o755)
}

// Reject ends the trial, and leaves the executable as it is.
func (e Executable) Reject(id, reason string) error {
	return e.whilePending(id, func(r Record) error {
		r.Verdict, r.Reason = Rejected, reason
		// Its room may be what the record needs. Recover completes a rejection that is cut off.
		return e.steps(func() error { return durable.Remove(e.Candidate()) }, func() error { return e.write(r) })
	})
}

// Withdraw calls off a trial, and forgets the last one.
func (e Executable) Withdraw() error {
	if e.Last().Verdict == "" {
		return nil
	}
	return e.locked(func() error { return errors.Join(durable.Remove(e.RecordFile()), durable.Remove(e.Candidate())) })
}

// Unsettled reports whether there is a trial to carry out, or one to tidy up after.
func (e Executable) Unsettled() bool {
	_, err := os.Lstat(e.Candidate())
	return !errors.Is(err, fs.ErrNotExist) || e.Last().Verdict == Pending
}

// Recover completes what was cut off. The record that it returns is Pending only if there is a whole candidate to try.
func (e Executable) Recover() (r Record, err error) {
	err = e.locked(func() error {
		if r = e.Last(); r.Verdict != Pending {
			return durable.Remove(e.Candidate())
		}
		guard, _ := stampOf(string(e))
		candidate, _ := digest(e.Candidate())
		if guard == r.Guard && candidate == r.SHA256 {
			return nil
		}
		switch installed, _ := digest(string(e)); {
		case installed == r.SHA256:
			r.Verdict = Committed
		case guard != r.Guard:
			r.Verdict, r.Reason = Rejected, "the executable was replaced meanwhile"
		default:
			r.Verdict, r.Reason = Rejected, "its file is damaged or gone"
		}
		return errors.Join(durable.Remove(e.Candidate()), e.write(r))
	})
	return r, err
}

func digest(path string) (string, error) {
	file, err := os.Open(path)
	if err != nil {
		return "", err
	}
	defer file.Close()
	sum := sha256.New()
	_, err = io.Copy(sum, file)
	return hex.EncodeToString(sum.Sum(nil)), err
}
