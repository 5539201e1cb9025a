package datastore

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"

	"atoll.dev/atoll/internal/host/durable"
	"atoll.dev/atoll/internal/supervise"
)

// ErrRemoved ends a controller whose member was taken out of etcd.
var ErrRemoved = errors.New("this controller was removed from its cluster, and its copy of the objects is out of date; " +
	"run `atoll reset`, and to have it back, start it with a new controller token. " +
	"One that is joining is removed if the others cannot reach its port 2380 for a minute")

// etcd tells of these in no other way than by logging them, and exits.
const (
	removalLine = `"error":"the member has been permanently removed from the cluster"`
	// At its first start it finds other members than it was told of.
	noSeatLine = `"error":"error validating peerURLs`
	// The member that it asks may lag behind for a moment.
	noSeatTries = 4
)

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

// WatchFate reads the member's log. It tells damage of each sign, and ends the daemon when the member learns that it was removed, now or while it was down.
func (e Etcd) WatchFate(g *supervise.Group, member *supervise.Process, damage *Damage) {
	refusals := 0
	member.Watch(func(line string) {
		damage.see(member.Runs(), line)
		removed, noSeat := strings.Contains(line, removalLine), strings.Contains(line, noSeatLine)
		if noSeat {
			refusals++
		}
		if !removed && (!noSeat || refusals != noSeatTries) {
			return
		}
		switch _, resyncing := e.Resyncing(); {
		case resyncing:
			g.StartOver("etcd lost its place while it was fetched anew")
		case removed:
			g.Fail(errors.Join(ErrRemoved, MarkRemoved(e.Dir, e.Config.PeerAddress)))
		default:
			g.Fail(fmt.Errorf("this controller or another was removed from etcd before this one had finished joining; "+
				"run `atoll etcd leave --peer-address %s` on a running controller and `atoll reset` here, then join again", e.Config.PeerAddress))
		}
	})
}
