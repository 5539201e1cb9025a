package datastore

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math"
	"slices"
	"strings"
	"time"

	"go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	clientv3 "go.etcd.io/etcd/client/v3"

	"atoll.dev/atoll/internal/component"
	"atoll.dev/atoll/internal/controlplane/membership"
	"atoll.dev/atoll/internal/health"
	"atoll.dev/atoll/internal/host/disk"
	"atoll.dev/atoll/internal/supervise"
)

const (
	upkeepComponent = "etcd-space"
	upkeepInterval  = 5 * time.Second
	defaultQuota    = 2 << 30
	// Less than this is not worth holding a member's clients up for.
	worthReclaiming = 100 << 20
	defragmentLimit = 10 * time.Minute
	// turnKey exists while a member is being defragmented.
	turnKey = "/atoll/defragmenting"
	// Under an alarm, a member waits this long between two tries that promise nothing.
	fullPatience = 10 * time.Minute
)

// usage is the size of a member's database, in bytes.
type usage struct{ size, inUse, quota int64 }

func (u usage) tight() bool { return u.size > u.quota/10*8 }

func (u usage) fragmented() bool {
	free := u.size - u.inUse
	return free > max(u.size/2, min(worthReclaiming, u.quota/4)) || u.tight() && free > u.quota/10
}

func (u usage) String() string {
	return fmt.Sprintf("%d MiB of its quota of %d MiB", u.size>>20, u.quota>>20)
}

const makeRoom = "delete objects, or raise quota-backend-bytes in spec.storage.etcd.extraArgs"

// upkeep keeps the local member within its quota. The API server compacts every five minutes, but not under an alarm, and never defragments.
type upkeep struct {
	*Members
	dir string
	// afterCompaction is the space in use that the last compaction left.
	afterCompaction int64
	triedAt         time.Time
	triedRevision   int64
}

// Upkeep compacts and defragments the member when that is due, and lifts its alarm once there is room.
func (e Etcd) Upkeep(g *supervise.Group, m *Members) {
	u := &upkeep{Members: m, dir: e.memberDir()}
	g.Loop(supervise.Loop{Name: upkeepComponent, Needs: []string{component.Etcd, component.Disk}, Every: upkeepInterval, Run: u.run})
}

func (u *upkeep) measure(ctx context.Context) (*clientv3.StatusResponse, usage, error) {
	ctx, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	status, err := u.client.Status(ctx, EtcdURL)
	if err != nil {
		return nil, usage{}, err
	}
	used := usage{size: status.DbSize, inUse: status.DbSizeInUse, quota: cmp.Or(status.DbSizeQuota, defaultQuota)}
	if used.quota < 0 {
		used.quota = math.MaxInt64
	}
	return status, used, nil
}

func (u *upkeep) run(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, defragmentLimit)
	defer cancel()
	status, used, err := u.measure(ctx)
	if err != nil {
		return err
	}
	if slices.ContainsFunc(status.Errors, func(text string) bool { return strings.Contains(text, etcdserverpb.AlarmType_NOSPACE.String()) }) {
		return u.endAlarm(ctx, status, used)
	}
	u.afterCompaction = min(u.afterCompaction, used.inUse)
	if used.tight() && used.inUse > u.afterCompaction+used.quota/20 {
		if err := u.compact(ctx, status.Header.Revision); err != nil {
			return err
		}
		if status, used, err = u.measure(ctx); err != nil {
			return err
		}
		u.afterCompaction = used.inUse
	}
	if used.fragmented() {
		return health.Warning(u.defragmentInTurn(ctx, status, used))
	}
	if used.tight() {
		return health.Warning(fmt.Errorf("etcd uses %s, and takes no writes beyond that; %s", used, makeRoom))
	}
	return nil
}

// compact drops all history. Watchers that lag behind list again.
func (u *upkeep) compact(ctx context.Context, revision int64) error {
	if _, err := u.client.Compact(ctx, revision, clientv3.WithCompactPhysical()); err != nil && !errors.Is(err, rpctypes.ErrCompacted) {
		return fmt.Errorf("compact etcd: %w", err)
	}
	return nil
}

// defragmentInTurn does nothing while another member is at it or is down: this one answers no client meanwhile.
func (u *upkeep) defragmentInTurn(ctx context.Context, status *clientv3.StatusResponse, used usage) error {
	list, err := u.Survey(ctx)
	if err != nil || !list.Quorum || !used.tight() && slices.ContainsFunc(list.Members, func(m membership.Member) bool { return !m.Reachable }) {
		return err
	}
	if held, err := u.client.Get(ctx, turnKey); err != nil || held.Count > 0 && string(held.Kvs[0].Value) != u.peerURL {
		return err
	}
	lease, err := u.client.Grant(ctx, int64(defragmentLimit.Seconds()))
	if err != nil {
		return err
	}
	defer func() { _, _ = u.client.Revoke(ctx, lease.ID) }()
	// A turn that is this member's own was left by a daemon that was killed.
	take := clientv3.OpPut(turnKey, u.peerURL, clientv3.WithLease(lease.ID))
	own := clientv3.OpTxn([]clientv3.Cmp{clientv3.Compare(clientv3.Value(turnKey), "=", u.peerURL)}, []clientv3.Op{take}, nil)
	turn, err := u.client.Txn(ctx).If(clientv3.Compare(clientv3.CreateRevision(turnKey), "=", 0)).Then(take).Else(own).Commit()
	if err != nil || !turn.Succeeded && !turn.Responses[0].GetResponseTxn().Succeeded {
		return err
	}
	if i := slices.IndexFunc(list.Members, func(m membership.Member) bool { return !m.Local && !m.Learner && m.Reachable }); i >= 0 && status.Leader == status.Header.MemberId {
		u.handOver(ctx, list.Members[i])
	}
	return u.defragment(ctx, used)
}

func (u *upkeep) defragment(ctx context.Context, used usage) error {
	if free, err := disk.Free(u.dir); err == nil && free < used.inUse+disk.Reserve {
		return fmt.Errorf("etcd uses %s, and its disk lacks the room to defragment it; free %d MiB there", used, (used.inUse+disk.Reserve-free)>>20+1)
	}
	began := time.Now()
	if _, err := u.client.Defragment(ctx, EtcdURL); err != nil {
		return fmt.Errorf("defragment etcd: %w", err)
	}
	u.log.Info("defragmented", "component", upkeepComponent, "before", used.size, "began", began.UTC().Format(time.RFC3339Nano), "took", time.Since(began))
	return nil
}

// endAlarm cannot write a key to take turns, so the members go in the order of their IDs. No write passes before the last is done.
func (u *upkeep) endAlarm(ctx context.Context, status *clientv3.StatusResponse, used usage) error {
	full, err := u.fullMembers(ctx)
	self := status.Header.MemberId
	switch {
	case err != nil || len(full) == 0:
		return err
	case !slices.Contains(full, self):
		return errors.New("etcd takes no writes, as another controller's member is at its quota; `atoll status` there says more")
	case self != full[0]:
		return errors.New("etcd is at its quota and takes no writes; this member makes room after another, whose `atoll status` says more")
	}
	// Only a deletion can change what another try would free.
	limit := used.quota / 100 * 95
	if used.size > limit && status.Header.Revision != u.triedRevision {
		if err := u.compact(ctx, status.Header.Revision); err != nil {
			return err
		}
		u.triedRevision = status.Header.Revision
		if _, used, err = u.measure(ctx); err != nil {
			return err
		}
	}
	// Defragmenting holds up the very deletions that are needed.
	if used.size > limit && (used.inUse < limit-used.quota/100 || time.Since(u.triedAt) > fullPatience) {
		if err := u.defragment(ctx, used); err != nil {
			return err
		}
		u.triedAt = time.Now()
		if _, used, err = u.measure(ctx); err != nil {
			return err
		}
	}
	if used.size > limit {
		return fmt.Errorf("etcd takes no writes, as its objects alone need %s; %s", used, makeRoom)
	}
	u.log.Warn("etcd had reached its quota, and has room again", "component", upkeepComponent, "uses", used.String())
	return u.disarm(ctx, self)
}

// fullMembers returns those that have an alarm, in order. It lifts that of a member which is down, and which raises it again if need be.
func (u *upkeep) fullMembers(ctx context.Context) (full []uint64, err error) {
	list, err := u.Survey(ctx)
	if err != nil || !list.Quorum {
		return nil, cmp.Or(err, membership.ErrNoQuorum)
	}
	alarms, err := u.client.AlarmList(ctx)
	if err != nil {
		return nil, err
	}
	for _, alarm := range alarms.Alarms {
		switch up := func(m membership.Member) bool { return m.ID == formatID(alarm.MemberID) && m.Reachable }; {
		case alarm.Alarm != etcdserverpb.AlarmType_NOSPACE:
		case slices.ContainsFunc(list.Members, up):
			full = append(full, alarm.MemberID)
		default:
			err = errors.Join(err, u.disarm(ctx, alarm.MemberID))
		}
	}
	slices.Sort(full)
	return full, err
}

func (u *upkeep) disarm(ctx context.Context, member uint64) error {
	_, err := u.client.AlarmDisarm(ctx, &clientv3.AlarmMember{MemberID: member, Alarm: etcdserverpb.AlarmType_NOSPACE})
	return err
}
