package admin

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"atoll.dev/atoll/api/k0s/v1beta1"
	"atoll.dev/atoll/internal/controlplane"
	"atoll.dev/atoll/internal/controlplane/datastore"
	"atoll.dev/atoll/internal/controlplane/departure"
	"atoll.dev/atoll/internal/controlplane/identity"
	"atoll.dev/atoll/internal/controlplane/keys"
	"atoll.dev/atoll/internal/controlplane/membership"
	"atoll.dev/atoll/internal/host/layout"
	"atoll.dev/atoll/internal/status"
)

// Status asks the daemon about itself, and tells why a removed controller does not run.
func Status(ctx context.Context, paths layout.Paths) (status.Status, error) {
	s, err := status.Get(ctx, paths.StatusSocket)
	if _, removed := datastore.Removed(paths.Etcd()); removed && errors.Is(err, status.ErrNotRunning) {
		return s, errors.Join(err, datastore.ErrRemoved)
	}
	return s, err
}

func runningController(ctx context.Context, paths layout.Paths) (status.Status, error) {
	s, err := Status(ctx, paths)
	if err != nil {
		return s, fmt.Errorf("%w\nrun the command on a controller that is running", err)
	}
	if s.Role != status.Controller {
		return s, errors.New("this host is a worker; run the command on a controller")
	}
	return s, checkController(paths)
}

func managesEtcd(s status.Status) bool {
	storage := s.ClusterConfig.Spec.Storage
	return storage.Type == v1beta1.StorageEtcd && storage.Etcd.ExternalCluster == nil
}

func withMembers(ctx context.Context, paths layout.Paths, use func(*datastore.Members, membership.List) error) error {
	s, err := runningController(ctx, paths)
	if err != nil {
		return err
	}
	if !managesEtcd(s) {
		return errors.New("this cluster runs no etcd of its own, so it has no members; to remove a controller, stop it and run `atoll controller-record forget NAME` on another")
	}
	return datastore.WithMembers(keys.Dir(paths.PKI()), func(members *datastore.Members) error {
		list, err := members.Survey(ctx)
		if err != nil {
			return err
		}
		return use(members, list)
	})
}

// Members lists those of the etcd that this controller is part of.
func Members(ctx context.Context, paths layout.Paths) (list membership.List, err error) {
	err = withMembers(ctx, paths, func(_ *datastore.Members, surveyed membership.List) error {
		list = surveyed
		return nil
	})
	return list, err
}

// Leave removes the member at a peer address, or this controller's if that is empty, and says what it did.
func Leave(ctx context.Context, paths layout.Paths, address string) (outcome string, err error) {
	if own, removed := datastore.Removed(paths.Etcd()); removed && (address == "" || address == own) {
		return "This controller has left etcd already; `atoll reset` clears the host", nil
	}
	err = withMembers(ctx, paths, func(members *datastore.Members, list membership.List) error {
		leaving, found := list.At(address)
		if !found && list.Quorum {
			outcome = fmt.Sprintf("No member has the address %s, so there is none to remove; the members are %s", address, join(list.Members))
			return clearUp(ctx, paths, members, "")
		}
		if err := members.Remove(ctx, list, leaving); err != nil {
			return err
		}
		outcome = fmt.Sprintf("Removed %s from etcd", leaving)
		if leaving.Local {
			// This controller can write no more, so the others clear up.
			outcome += "; this controller now stops, and `atoll reset` clears the host"
			return datastore.MarkRemoved(paths.Etcd(), leaving.Address())
		}
		return clearUp(ctx, paths, members, leaving.Name)
	})
	return outcome, err
}

func join(members []membership.Member) string {
	var names []string
	for _, member := range members {
		names = append(names, member.String())
	}
	return strings.Join(names, ", ")
}

// clearUp forgets the controllers that have left etcd. A record that names no member goes by the name of the one just removed.
func clearUp(ctx context.Context, paths layout.Paths, members *datastore.Members, removed string) error {
	client, err := connect(paths)
	if err != nil {
		return err
	}
	cluster := departure.Cluster{Client: client, Members: members}
	attempt := func() error {
		records, err := identity.Registry{Client: client}.Load(ctx)
		if err != nil {
			return err
		}
		if i := slices.IndexFunc(records.Controllers, func(c identity.Controller) bool { return c.Name == removed && c.EtcdMember == "" }); i >= 0 {
			err = cluster.Forget(ctx, records.Controllers[i], records.Controllers)
		}
		return errors.Join(err, cluster.Sweep(ctx))
	}
	// The first try may meet the election that follows the removal of etcd's leader.
	if attempt() == nil {
		return nil
	}
	if err := attempt(); err != nil {
		return fmt.Errorf("the cluster has not yet forgotten that controller; run the command again: %w", Explain(err))
	}
	return nil
}

// Forget makes a cluster whose controllers share a database or an external etcd forget one of them, and says what it did.
func Forget(ctx context.Context, paths layout.Paths, name string) (outcome string, err error) {
	s, err := runningController(ctx, paths)
	if err != nil {
		return "", err
	}
	client, err := connect(paths)
	if err != nil {
		return "", err
	}
	records, err := identity.Registry{Client: client}.Load(ctx)
	if err != nil {
		return "", Explain(err)
	}
	var names []string
	for _, c := range records.Controllers {
		names = append(names, c.Name)
	}
	i := slices.Index(names, name)
	if i < 0 {
		return fmt.Sprintf("No controller is named %s, so there is none to forget; the controllers are %s", name, strings.Join(names, ", ")), nil
	}
	gone := records.Controllers[i]
	if own, err := controlplane.NameIn(paths); err != nil {
		return "", err
	} else if name == own {
		return "", fmt.Errorf("%s is this controller; stop it, and run the command on another", name)
	}
	if managesEtcd(s) {
		if err := checkNoMember(ctx, paths, gone); err != nil {
			return "", err
		}
	}
	if err := (departure.Cluster{Client: client}).Forget(ctx, gone, records.Controllers); err != nil {
		return "", Explain(err)
	}
	return "Forgot the controller " + name, nil
}

func checkNoMember(ctx context.Context, paths layout.Paths, c identity.Controller) error {
	list, err := Members(ctx, paths)
	for _, member := range list.Members {
		if member.ID == c.EtcdMember || member.Name == c.Name {
			return fmt.Errorf("%s is a member of etcd; remove it with `atoll etcd leave --peer-address %s`", c.Name, member.Address())
		}
	}
	return err
}
