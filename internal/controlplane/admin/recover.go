package admin

import (
	"context"
	"errors"
	"fmt"
	"os"
	"time"

	"k8s.io/apimachinery/pkg/util/wait"
	"sigs.k8s.io/yaml"

	"atoll.dev/atoll/api/k0s/v1beta1"
	"atoll.dev/atoll/internal/controlplane"
	"atoll.dev/atoll/internal/controlplane/datastore"
	"atoll.dev/atoll/internal/controlplane/membership"
	"atoll.dev/atoll/internal/host/layout"
	"atoll.dev/atoll/internal/status"
)

// Recover makes this controller the only member of etcd, once confirm has accepted the members that go. It says what it did.
func Recover(ctx context.Context, paths layout.Paths, confirm func(lost []membership.Member) error) (outcome string, err error) {
	if err := checkController(paths); err != nil {
		return "", err
	}
	lost, err := controlplane.PlanRecovery(ctx, paths)
	if err != nil {
		return "", err
	}
	if err := confirm(lost); err != nil {
		return "", err
	}
	if err := datastore.OrderRecovery(paths.Etcd()); err != nil {
		return "", err
	}
	if err := status.StartOver(ctx, paths.StatusSocket); errors.Is(err, status.ErrNotRunning) {
		return "The controller recovers at its next start, unless enough of the others are back by then", nil
	} else if err != nil {
		return "", fmt.Errorf("the recovery is ordered, but the daemon has not heard of it; restart that: %w", err)
	}
	if err := wait.PollUntilContextTimeout(ctx, 250*time.Millisecond, 5*time.Minute, false, func(ctx context.Context) (bool, error) {
		ordered, _ := datastore.Recovery(paths.Etcd())
		return !ordered && apiAnswers(ctx, paths), nil
	}); err != nil {
		return "", fmt.Errorf("the recovery is ordered, but the API is not back; `atoll status` says why: %w", err)
	}
	list, err := Members(ctx, paths)
	if err != nil {
		return "", err
	}
	if len(list.Members) > 1 {
		return "Other controllers came back in time, so no member was removed", nil
	}
	return "This controller now runs the cluster alone. Reset the others before they join again, and delete the Nodes of those that ran pods", nil
}

func apiAnswers(ctx context.Context, paths layout.Paths) bool {
	client, err := connect(paths)
	return err == nil && client.Discovery().RESTClient().Get().AbsPath("/readyz").Timeout(2*time.Second).Do(ctx).Error() == nil
}

// Migrate has the controller's next start move its objects from SQLite to etcd, and says what is left to do.
func Migrate(paths layout.Paths) (outcome string, err error) {
	if err := checkController(paths); err != nil {
		return "", err
	}
	// Only a daemon knows of a database outside the data directory.
	var running v1beta1.ClusterConfig
	data, _ := os.ReadFile(paths.RunningConfig())
	if err := yaml.Unmarshal(data, &running); err != nil {
		return "", fmt.Errorf("%s is damaged; restart the controller", paths.RunningConfig())
	}
	switch ordered, err := controlplane.OrderMigration(paths, running.Spec.Storage.Kine); {
	case err != nil:
		return "", err
	case !ordered:
		return "The cluster's objects are in etcd already", nil
	}
	return "The objects move to etcd at the next start that has etcd for its datastore. Take kine out of spec.storage,\n" +
		"replace --single with --enable-worker --no-taints, and restart the controller. Pods keep running", nil
}
