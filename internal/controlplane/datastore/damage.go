package datastore

import (
	"context"
	"errors"
	"fmt"
	"regexp"
	"slices"
	"sync"
	"time"

	"atoll.dev/atoll/internal/controlplane/membership"
	"atoll.dev/atoll/internal/supervise"
)

var (
	// etcd has no exit code for a damaged database or log. It crashes, or gives up with one of these words.
	crashLine  = regexp.MustCompile(`^(panic: |unexpected fault address|fatal error: fault)|"level":"panic"`)
	damageLine = regexp.MustCompile(`"level":"fatal".*(crc mismatch|[cC]orrupt|checksum|invalid database|invalid wire|cannot parse|max entry size|` +
		`slice bounds|snapshot not found|file not found|does not match with snapshot|data inconsistency|failed to read WAL|` +
		`failed to repair WAL|failed to find revision pair|failed to find a bucket|failed to tombstone)`)
	hostFault = regexp.MustCompile(`no space left|quota exceeded|permission denied|read-only file system|too many open files|cannot allocate memory|bind: `)
)

func tellsOfDamage(line string) bool {
	return (crashLine.MatchString(line) || damageLine.MatchString(line)) && !hostFault.MatchString(line)
}

const (
	// So many runs must end in that way, each soon after the last.
	damagedRuns  = 3
	damageWindow = 10 * time.Minute

	firstAudit, auditInterval = 20 * time.Second, time.Hour
)

// Damage collects the signs that this member's data is no good. It is safe for concurrent use.
type Damage struct {
	mu      sync.Mutex
	runs    int
	lastRun int
	lastAt  time.Time
	sign    error
	// excused is the run that has met a fault of the host. The panic that follows names no cause.
	excused *int
}

// Sign returns why the data is taken for damaged, or nil.
func (d *Damage) Sign() error {
	d.mu.Lock()
	defer d.mu.Unlock()
	if d.runs > 0 && time.Since(d.lastAt) > damageWindow {
		d.runs, d.sign = 0, nil
	}
	return d.sign
}

// see takes a line of the member's run with that number.
func (d *Damage) see(run int, line string) {
	excuses := hostFault.MatchString(line)
	if !excuses && !tellsOfDamage(line) {
		return
	}
	_ = d.Sign() // It forgets what is old.
	d.mu.Lock()
	defer d.mu.Unlock()
	if excuses {
		d.excused = &run
	}
	if d.excused != nil && *d.excused == run || d.runs > 0 && run == d.lastRun {
		return
	}
	if d.runs, d.lastRun, d.lastAt = d.runs+1, run, time.Now(); d.runs >= damagedRuns {
		d.sign = fmt.Errorf("etcd keeps failing with: %.300s", line)
	}
}

// Audit compares the member's content with the others' every hour. etcd's own check would stop all members over one.
func (m *Members) Audit(g *supervise.Group, damage *Damage) {
	g.Go(func(ctx context.Context) {
		for wait := firstAudit; ; {
			select {
			case <-ctx.Done():
				return
			case <-time.After(wait):
			}
			differs, err := m.differsFromMajority(ctx)
			if differs {
				differs, err = m.differsFromMajority(ctx)
			}
			switch wait = auditInterval; {
			case differs:
				damage.mu.Lock()
				damage.runs, damage.sign = 0, errors.New("its content differs from that on which the other controllers agree")
				damage.mu.Unlock()
			case err != nil:
				wait = 5 * time.Minute
			}
		}
	})
}

func (m *Members) differsFromMajority(ctx context.Context) (bool, error) {
	ctx, cancel := context.WithTimeout(ctx, defragmentLimit)
	defer cancel()
	list, err := m.Confirmed(ctx)
	voters := slices.DeleteFunc(list.Members, func(member membership.Member) bool { return member.Learner })
	if err != nil || len(voters) < 3 {
		return false, err
	}
	local, err := m.client.HashKV(ctx, EtcdURL, 0)
	if err != nil {
		return false, err
	}
	own := digest{Hash: local.Hash, From: local.CompactRevision, To: local.HashRevision}
	votes := map[digest]int{own: 1}
	for _, member := range voters {
		if member.Local || !m.peers.reaches(ctx, member) {
			continue
		}
		// One that lags, or has just compacted, has nothing to compare.
		if theirs, err := m.peers.digest(ctx, member.PeerURL, own.To); err == nil && theirs.From == own.From && theirs.To == own.To {
			votes[theirs]++
		}
	}
	for agreed, count := range votes {
		if count > len(voters)/2 {
			return agreed != own, nil
		}
	}
	return false, errors.New("no majority has the same content")
}
