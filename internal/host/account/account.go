// Package account decides which user a control-plane process runs as.
package account

import (
	"os"
	"os/user"
	"path/filepath"
	"strconv"
)

// Account is who a process runs as and who owns its files. The zero value is the daemon's own user.
type Account struct {
	UID, GID uint32
	Groups   []uint32
	// LowPorts lets the process listen below port 1024.
	LowPorts bool
}

// Unprivileged reports whether the account differs from the daemon's.
func (a Account) Unprivileged() bool { return a.UID != 0 }

// Named returns the host's user of that name.
func Named(name string) (Account, bool) {
	u, err := user.Lookup(name)
	if err != nil {
		return Account{}, false
	}
	uid, uidErr := strconv.ParseUint(u.Uid, 10, 32)
	gid, gidErr := strconv.ParseUint(u.Gid, 10, 32)
	if uidErr != nil || gidErr != nil {
		return Account{}, false
	}
	a := Account{UID: uint32(uid), GID: uint32(gid)}
	groups, _ := u.GroupIds()
	for _, group := range groups {
		if id, err := strconv.ParseUint(group, 10, 32); err == nil {
			a.Groups = append(a.Groups, uint32(id))
		}
	}
	return a, true
}

// Nameless returns the account with this number, unless it is somebody's.
func Nameless(id uint32) (Account, bool) {
	if _, err := user.LookupId(strconv.FormatUint(uint64(id), 10)); err == nil {
		return Account{}, false
	}
	return Account{UID: id, GID: id}, true
}

// Reachable reports whether any user may enter dir and all its parents.
func Reachable(dir string) bool {
	resolved, err := filepath.EvalSymlinks(dir)
	return err == nil && searchable(dir) && searchable(resolved)
}

func searchable(dir string) bool {
	for ; ; dir = filepath.Dir(dir) {
		if !Executable(dir) {
			return false
		}
		if dir == filepath.Dir(dir) {
			return true
		}
	}
}

// Executable reports whether any user may execute or enter path.
func Executable(path string) bool {
	info, err := os.Stat(path)
	return err == nil && info.Mode().Perm()&0o001 != 0
}

// Own gives path to the account. A daemon that is not root owns everything already.
func (a Account) Own(path string) error {
	if os.Geteuid() != 0 {
		return nil
	}
	return os.Lchown(path, int(a.UID), int(a.GID))
}
