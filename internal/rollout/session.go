package rollout

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"sync"

	"golang.org/x/sync/errgroup"

	"atoll.dev/atoll/api/k0sctl/v1beta1"
	"atoll.dev/atoll/api/yamldoc"
	"atoll.dev/atoll/internal/remote"
	"atoll.dev/atoll/internal/rollout/kube"
)

// session holds the connections of one command.
type session struct {
	*Engine
	// ctx ends when a lock is lost.
	ctx    context.Context
	cancel context.CancelCauseFunc

	hosts   []v1beta1.Host
	links   map[yamldoc.Path]*link
	sources *sources
	backup  *Backup
}

// link is the way to one host.
type link struct {
	// err is set if there is none.
	err  error
	conn *remote.Host
	lock *remote.Lock
	Node

	mu  sync.Mutex
	api *kube.Client
}

type locking bool

const (
	locked   locking = true
	unlocked locking = false
)

// open connects to the hosts. One that fails is a fact about it, and no error.
func (e *Engine) open(ctx context.Context, hosts []v1beta1.Host, mode locking) *session {
	s := &session{Engine: e, hosts: hosts, links: map[yamldoc.Path]*link{}, sources: newSources()}
	s.ctx, s.cancel = context.WithCancelCause(ctx)
	for _, h := range hosts {
		s.links[h.Path()] = &link{}
	}
	_ = each(hosts, s.limit(), func(h v1beta1.Host) error {
		e.Report.Looking(h.Label(), "connecting")
		defer e.Report.Idle(h.Label(), "")
		l := s.links[h.Path()]
		l.err = s.connect(h, l)
		return nil
	})
	// One by one: of two runs that start together, the second then stops at the first host and takes no other.
	for _, h := range hosts {
		if l := s.links[h.Path()]; mode == locked && l.err == nil && s.ctx.Err() == nil {
			if err := s.lock(h, l); err != nil {
				s.cancel(fmt.Errorf("%s: %w", h.Label(), err))
			}
		}
	}
	return s
}

var errGone = errors.New("it is gone")

func (s *session) connect(h v1beta1.Host, l *link) (err error) {
	if slices.Contains(s.Gone, h.Hostname) {
		return errGone
	}
	if l.conn, err = s.Dialer.Dial(s.ctx, target(h)); err != nil {
		return err
	}
	l.Node = s.Driver.On(l.conn, h)
	return l.conn.Elevate(s.ctx)
}

func (s *session) lock(h v1beta1.Host, l *link) (err error) {
	// The path shows when the file lists one machine twice.
	if l.lock, err = l.conn.Lock(s.ctx, fmt.Sprintf("%s, as %s", s.Operator, h.Path())); err != nil {
		return err
	}
	go func() {
		select {
		case <-l.lock.Lost():
			s.cancel(fmt.Errorf("%s: the connection that held the lock was lost; run the command again", h.Label()))
		case <-s.ctx.Done():
		}
	}()
	return nil
}

func (s *session) close() {
	s.cancel(nil)
	_ = each(slices.Collect(maps.Values(s.links)), 0, func(l *link) error {
		if l.lock != nil {
			_ = l.lock.Release()
		}
		if l.conn != nil {
			return l.conn.Close()
		}
		return nil
	})
	s.sources.close()
}

// explain replaces the many errors that follow from an interruption with its cause.
func (s *session) explain(err error) error {
	if err != nil && s.ctx.Err() != nil {
		return context.Cause(s.ctx)
	}
	return err
}

func (s *session) tell(h *HostFacts, notices []string) {
	for _, notice := range notices {
		s.Report.Notice(h.Label(), notice)
	}
}

func (s *session) limit() int { return s.cluster().Spec.Options.Concurrency.Limit }

func (s *session) link(h *HostFacts) *link { return s.links[h.Path()] }

// client returns the API as a controller serves it, through that host's connection.
func (l *link) client(ctx context.Context) (*kube.Client, error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.api != nil {
		return l.api, nil
	}
	kubeconfig, err := l.Kubeconfig(ctx)
	if err == nil {
		l.api, err = kube.Connect(kubeconfig, l.DialAPI)
	}
	return l.api, err
}

func target(h v1beta1.Host) remote.Target {
	if h.OpenSSH == nil {
		return remote.Target{SSH: sshTarget(h.SSH), Local: h.SSH == nil}
	}
	o := h.OpenSSH
	t := &remote.OpenSSH{Address: o.Address, User: o.User, Port: o.Port, KeyPath: o.KeyPath, ConfigPath: o.ConfigPath, DisableMultiplexing: o.DisableMultiplexing}
	for _, name := range slices.Sorted(maps.Keys(o.Options)) {
		t.Options = append(t.Options, remote.Option{Name: name, Value: o.Options[name]})
	}
	return remote.Target{OpenSSH: t}
}

func sshTarget(s *v1beta1.SSH) *remote.SSH {
	if s == nil {
		return nil
	}
	return &remote.SSH{Address: s.Address, User: s.User, Port: s.Port, KeyPath: s.KeyPath, HostKey: s.HostKey, Bastion: sshTarget(s.Bastion)}
}

// each calls do for all items, at most limit at once, and returns all their errors in order. A limit of 0 is none.
func each[T any](items []T, limit int, do func(T) error) error {
	var group errgroup.Group
	if limit > 0 {
		group.SetLimit(limit)
	}
	failures := make([]error, len(items))
	for i, item := range items {
		group.Go(func() error {
			failures[i] = do(item)
			return nil
		})
	}
	return errors.Join(group.Wait(), errors.Join(failures...))
}
