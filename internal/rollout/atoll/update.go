package atoll

import (
	"context"
	"fmt"
	"time"

	"atoll.dev/atoll/internal/autopilot"
	"atoll.dev/atoll/internal/remote"
	"atoll.dev/atoll/internal/rollout/kube"
)

// Updating tells of a plan that is running.
func (Driver) Updating(ctx context.Context, api *kube.Client) (string, error) {
	plan, err := autopilot.CurrentPlan(ctx, api)
	if plan == nil || !plan.State.Running() {
		return "", err
	}
	return fmt.Sprintf("%s done; %s", plan.Progress, plan.Description), nil
}

func (n *node) Try(ctx context.Context, staged string, limit time.Duration) (string, error) {
	return n.output(ctx, n.inDataDir("agent", "try", staged, "--limit="+limit.String()))
}

func (n *node) CallOffTrial(ctx context.Context) error {
	return n.run(ctx, n.command("agent", "withdraw"))
}

// plainBackupScript serves a daemon that takes no backup on request. It keeps one, whichever update it was for.
const plainBackupScript = `
file=$2/backups/atoll_before_update.tar.gz
umask 077
mkdir -p "$2/backups" && "$1" backup --data-dir="$2" --no-images --save-path=- >"$file.part" && sync && mv "$file.part" "$file" && echo "$file"
status=$?
rm -f "$file.part"
exit $status
`

func (n *node) BackUpInPlace(ctx context.Context) (string, error) {
	if n.guards {
		return n.output(ctx, n.inDataDir("agent", "backup"))
	}
	return n.output(ctx, remote.Script(plainBackupScript, n.program, n.dataDir).AsRoot())
}
