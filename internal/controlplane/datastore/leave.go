package datastore

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"time"

	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"

	"atoll.dev/atoll/internal/controlplane/membership"
)

// Remove takes a member out of etcd, unless that would cost the quorum.
func (m *Members) Remove(ctx context.Context, list membership.List, leaving membership.Member) error {
	if err := list.CheckLeave(leaving); err != nil {
		return err
	}
	if err := m.forbidReturn(ctx, leaving.PeerURL); err != nil {
		return err
	}
	return m.remove(ctx, list, leaving)
}

func (m *Members) remove(ctx context.Context, list membership.List, leaving membership.Member) error {
	id, err := parseID(leaving.ID)
	if err != nil {
		return err
	}
	staying := slices.DeleteFunc(slices.Clone(list.Members), func(other membership.Member) bool {
		return other.ID == leaving.ID || other.Learner || !other.Reachable
	})
	ctx, cancel := context.WithTimeout(ctx, 3*requestTimeout)
	defer cancel()
	if leaving.Local && len(staying) > 0 {
		m.handOver(ctx, staying[0])
	}
	// A member that removes itself may be stopped before it can answer, so the others are asked as well.
	answered := make(chan error, 1)
	go func() {
		answered <- whenSettled(ctx, func() error {
			_, err := m.client.MemberRemove(ctx, id)
			return err
		})
	}()
	for {
		select {
		case err = <-answered:
			if err == nil || errors.Is(err, rpctypes.ErrMemberNotFound) || leaving.Local && m.peers.forgot(context.WithoutCancel(ctx), staying, id) {
				return nil
			}
			return fmt.Errorf("etcd did not confirm the removal of %s; run the command again: %w", leaving, err)
		case <-time.After(time.Second):
			if leaving.Local && m.peers.forgot(ctx, staying, id) {
				return nil
			}
		}
	}
}

// handOver spares the others an election. A member that does not lead refuses, which is as good.
func (m *Members) handOver(ctx context.Context, successor membership.Member) {
	ctx, cancel := context.WithTimeout(ctx, quorumTimeout)
	defer cancel()
	if id, err := parseID(successor.ID); err == nil {
		_, _ = m.client.MoveLeader(ctx, id)
	}
}

// DropAPIServer ends the lease by which an API server stays among the endpoints of the kubernetes Service.
func (m *Members) DropAPIServer(ctx context.Context, address string) error {
	_, err := m.client.Delete(ctx, "/registry/masterleases/"+address)
	return err
}

func formatID(id uint64) string { return strconv.FormatUint(id, 16) }

func parseID(id string) (uint64, error) { return strconv.ParseUint(id, 16, 64) }
