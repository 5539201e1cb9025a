package atoll

import (
	"bytes"
	"context"
	"encoding/json"
	"path"
	"slices"
	"strings"

	"atoll.dev/atoll/internal/backup/series"
	"atoll.dev/atoll/internal/remote"
	"atoll.dev/atoll/internal/rollout"
)

const (
	spentToken = "# This host has joined, and its token was invalidated. To join again, put a new one here.\n"
	ownMark    = "# generated-by-"
)

// keepScript sets a config aside that somebody wrote by hand, and never over one that was set aside before.
const keepScript = `
[ -s "$1" ] || exit 0
case $(head -n 1 "$1") in "$2"*) exit 0 ;; esac
copy=$1.old
while [ -e "$copy" ] && ! cmp -s "$1" "$copy"; do copy=$copy.old; done
cp -p "$1" "$copy"
`

func (n *node) Install(ctx context.Context, s rollout.Setup, token string) error {
	args := readArgs(s.Args)
	if s.Config != nil && !bytes.Equal(s.Config, n.written) {
		if err := n.conn.Run(ctx, remote.Script(keepScript, args.config, ownMark).AsRoot()); err != nil {
			return err
		}
		if err := n.putSecret(ctx, args.config, s.Config); err != nil {
			return err
		}
		n.written = s.Config
	}
	if args.tokenFile != "" {
		content := spentToken
		if token != "" {
			content = token + "\n"
		}
		if err := n.putSecret(ctx, args.tokenFile, []byte(content)); err != nil {
			return err
		}
	}
	// The link is a convenience, and its directory may be read-only.
	if err := n.conn.Run(ctx, remote.Script(`[ -e "$1" ] || [ -h "$1" ] || ln -s "$2" "$1" || true`, link(s.Executable), path.Base(s.Executable)).AsRoot()); err != nil {
		return err
	}
	have := &n.service
	if have.Installed && have.Enabled && have.Executable == s.Executable && slices.Equal(have.Args, s.Args) && slices.Equal(have.Environment, s.Environment) {
		return nil
	}
	// A service of the other role is on a host that never joined; install refuses to have both.
	if have.Installed && readArgs(have.Args).controller != args.controller {
		if err := n.resetNode(ctx); err != nil {
			return err
		}
	}
	// The service runs the executable by the path that installs it. The variables' values stay off the command line.
	n.program, n.dataDir = s.Executable, args.dataDir
	install := n.command(slices.Concat([]string{"install"}, s.Args, []string{"--force"})...)
	for _, variable := range s.Environment {
		name, _, _ := strings.Cut(variable, "=")
		install.Args = append(install.Args, "--env="+name)
	}
	install.Env = s.Environment
	if err := n.run(ctx, install); err != nil {
		return err
	}
	have.Installed, have.Enabled, have.Executable, have.Args, have.Environment = true, true, s.Executable, s.Args, s.Environment
	return nil
}

func (n *node) putSecret(ctx context.Context, file string, content []byte) error {
	_, err := n.conn.Put(ctx, remote.File{Path: file, Content: remote.Bytes(content), Mode: 0o600, DirMode: 0o755}, nil)
	return err
}

// resetNode leaves the kubelet's directory and the runtime's socket to the service, which knows them best.
func (n *node) resetNode(ctx context.Context) error {
	if n.service.Installed {
		if err := n.Stop(ctx); err != nil {
			return err
		}
	}
	reset := n.inDataDir("reset")
	if !n.service.Installed && n.host.KubeletRootDir != "" {
		reset.Args = append(reset.Args, "--kubelet-root-dir="+n.host.KubeletRootDir)
	}
	return n.run(ctx, reset)
}

// wipeScript removes only a config that was generated, and only a link that leads to the executable.
const wipeScript = `
config=$1 mark=$2 token=$3 program=$4 link=$5
if [ -f "$config" ]; then case $(head -n 1 "$config") in "$mark"*) rm -f "$config" ;; esac; fi
rm -f "$token"
rmdir /etc/k0s 2>/dev/null
[ -n "$program" ] || exit 0
beside=${program%/*}/.${program##*/}
rm -f "$beside.previous" "$beside.trial" "$beside.update" "$beside".plan.*
if [ -h "$link" ] && [ "$link" -ef "$program" ]; then rm -f "$link"; fi
rm -f "$program"
`

// backupsScript deletes the files with a prefix, unless the directory is a link or a mount. It prints the directory if any backup stays.
const backupsScript = `
dir=$1/backups prefix=$2
[ -d "$dir" ] || exit 0
if [ -n "$prefix" ] && [ ! -h "$dir" ] && [ "$(stat -c %d "$dir")" = "$(stat -c %d "$1/")" ]; then rm -f "$dir/$prefix"* "$dir/.$prefix"*; fi
for file in "$dir"/atoll_*; do [ ! -f "$file" ] || { printf %s "$dir"; break; }; done
`

// settleBackups purges only those that this controller took of this cluster. Any others may be the last of their kind.
func (n *node) settleBackups(ctx context.Context, purge bool) (left string, err error) {
	var own struct{ Name, ClusterID string }
	var prefix string
	// A worker has no such record.
	record, _ := n.output(ctx, remote.Script(`cat "$1/cluster.json"`, n.dataDir).AsRoot())
	if purge && json.Unmarshal([]byte(record), &own) == nil && own.ClusterID != "" {
		prefix = series.Of(own.ClusterID, own.Name).Prefix()
	}
	return n.output(ctx, remote.Script(backupsScript, n.dataDir, prefix).AsRoot())
}

func (n *node) Wipe(ctx context.Context, purgeBackups bool) (backups string, err error) {
	if n.program != "" && (n.claimed || n.service.Installed) {
		if backups, err = n.settleBackups(ctx, purgeBackups); err != nil {
			return "", err
		}
		if err := n.resetNode(ctx); err != nil {
			return "", err
		}
	}
	// An executable that was there before, or that may be running this very command, is not ours to delete.
	program := n.host.K0sInstallPath
	if n.host.UseExistingK0s || n.host.Localhost.Enabled || n.program != program {
		program = ""
	}
	return backups, n.conn.Run(ctx, remote.Script(wipeScript, n.host.ConfigPath(), ownMark, n.host.TokenPath(), program, link(n.host.K0sInstallPath)).AsRoot())
}
