package datastore

import (
	"errors"
	"os"
	"path/filepath"
	"strings"

	"atoll.dev/atoll/internal/host/durable"
	"atoll.dev/atoll/internal/supervise"
)

// ErrRemoved ends a controller whose member was taken out of etcd.
var ErrRemoved = errors.New("this controller was removed from its cluster, and its copy of the objects is out of date; " +
	"run `atoll reset`, and to have it back, start it with a new controller token")

// etcd tells of its removal in no other way than by logging this, and exits.
const removalLine = `"error":"the member has been permanently removed from the cluster"`

// The mark lies with the member's data, so that it goes when that does.
func removalMark(dir string) string { return filepath.Join(dir, "atoll-removed") }

// MarkRemoved records that the member with its data in dir, and that peer address, is one no longer.
func MarkRemoved(dir, address string) error {
	return durable.WriteFile(removalMark(dir), []byte(address+"\n"), 0o600)
}

// Removed returns what MarkRemoved recorded.
func Removed(dir string) (address string, removed bool) {
	data, err := os.ReadFile(removalMark(dir))
	return strings.TrimSpace(string(data)), err == nil
}

// EndOnRemoval ends the daemon when its member learns that it was removed, now or while it was down.
func (e Etcd) EndOnRemoval(g *supervise.Group, member *supervise.Process) {
	member.Watch(func(line string) {
		if strings.Contains(line, removalLine) {
			g.Fail(errors.Join(ErrRemoved, MarkRemoved(e.Dir, e.Config.PeerAddress)))
		}
	})
}
