package v1beta1

// Action is something that hooks can surround.
type Action string

// The actions.
const (
	ActionConnect Action = "connect"
	ActionApply   Action = "apply"
	ActionInstall Action = "install"
	ActionUpgrade Action = "upgrade"
	ActionBackup  Action = "backup"
	ActionReset   Action = "reset"
)

// Stage says on which side of its action a hook runs.
type Stage string

// The stages.
const (
	Before Stage = "before"
	After  Stage = "after"
)

// Hooks are shell commands that run on a host as the login user.
type Hooks struct {
	// Connect runs after connecting, in `apply`, `backup` and `reset`. It takes no `before`.
	Connect Stages `json:"connect,omitzero"`
	// Apply runs around an apply.
	Apply Stages `json:"apply,omitzero"`
	// Install runs around the host's installation.
	Install Stages `json:"install,omitzero"`
	// Upgrade runs around the host's upgrade.
	Upgrade Stages `json:"upgrade,omitzero"`
	// Backup runs around a backup.
	Backup Stages `json:"backup,omitzero"`
	// Reset runs around a reset.
	Reset Stages `json:"reset,omitzero"`
}

// Stages holds the commands around one action.
type Stages struct {
	// Before lists the commands that run before the action.
	Before []string `json:"before,omitempty"`
	// After lists the commands that run after it.
	After []string `json:"after,omitempty"`
}

// Get returns the commands for one stage of an action, in order.
func (h Hooks) Get(action Action, stage Stage) []string {
	stages := map[Action]Stages{
		ActionConnect: h.Connect, ActionApply: h.Apply, ActionInstall: h.Install,
		ActionUpgrade: h.Upgrade, ActionBackup: h.Backup, ActionReset: h.Reset,
	}[action]
	if stage == Before {
		return stages.Before
	}
	return stages.After
}
