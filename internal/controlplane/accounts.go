package controlplane

import (
	"log/slog"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"atoll.dev/atoll/api/k0s/v1beta1"
	"atoll.dev/atoll/internal/component"
	"atoll.dev/atoll/internal/host/account"
	"atoll.dev/atoll/internal/host/preflight"
	"atoll.dev/atoll/internal/supervise"
)

// The IDs that stand in for users whom the host does not have. They lie in a
// range that neither distributions nor systemd hand out.
const (
	etcdID = 60901 + iota
	apiServerID
	schedulerID
	metricsID
)

var daemonUser account.Account

// accounts says who runs each process. The controller manager shares the API server's account, as it shares its keys.
type accounts struct{ etcd, kine, apiServer, scheduler, metrics account.Account }

func (p *Plane) chooseAccounts(log *slog.Logger) accounts {
	if os.Geteuid() != 0 {
		return accounts{}
	}
	if why := p.rootNeeded(); why != "" {
		log.Warn("the control plane runs as root, because " + why)
		return accounts{}
	}
	choose := func(name string, id uint32, ownFiles bool) account.Account {
		if a, ok := account.Named(name); ok {
			return a
		}
		// The user's files were not made readable for an account that does not exist.
		if a, free := account.Nameless(id); free && !ownFiles {
			return a
		}
		log.Warn("a control-plane process runs as root; create its user, and let that user read the files that its settings name", "user", name)
		return daemonUser
	}
	storage, users := p.spec.Storage, p.spec.InstallConfig.Users
	external := storage.Etcd.ExternalCluster
	apiFiles := namesFiles(p.spec.API.Args) || namesFiles(p.spec.ControllerManager.Args) ||
		namesFiles(v1beta1.Args{RawArgs: p.ControllerManagerArgs}) || external != nil && external.CAFile != ""

	a := accounts{
		apiServer: choose(users.KubeAPIServer, apiServerID, apiFiles),
		scheduler: choose(users.KubeScheduler, schedulerID, namesFiles(p.spec.Scheduler.Args)),
		metrics:   choose(component.MetricsServer, metricsID, false),
	}
	a.apiServer.LowPorts = p.spec.API.Port < 1024
	if p.managesEtcd() {
		a.etcd = choose(users.Etcd, etcdID, namesFiles(storage.Etcd.Args))
	} else if storage.Type == v1beta1.StorageKine {
		file := p.kine().SQLiteFile()
		a.kine = choose(users.Kine, apiServerID, namesFiles(storage.Kine.Args) || file != "" && filepath.Dir(file) != p.Paths.DB() ||
			file == "" && strings.Contains(storage.Kine.DataSource, "=/"))
	}
	return a
}

func (p *Plane) rootNeeded() string {
	switch {
	case preflight.InUserNamespace():
		return "a user namespace may hold no other user"
	case !account.Executable(supervise.Self):
		return "other users may not execute this file; `chmod 755` changes that"
	case !account.Reachable(p.Paths.Data) || !account.Reachable(p.Paths.Run):
		return "other users cannot reach " + p.Paths.Data + " or " + p.Paths.Run
	}
	return ""
}

// namesFiles reports whether a component's own flags hold an absolute path.
func namesFiles(args v1beta1.Args) bool {
	return slices.ContainsFunc(append(slices.Collect(maps.Values(args.ExtraArgs)), args.RawArgs...), func(value string) bool {
		return filepath.IsAbs(value) || strings.Contains(value, "=/")
	})
}
