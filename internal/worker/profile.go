package worker

import (
	"context"
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"
	"syscall"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/fields"

	"atoll.dev/atoll/internal/kubewatch"
	"atoll.dev/atoll/internal/pki"
	"atoll.dev/atoll/internal/profile"
	"atoll.dev/atoll/internal/supervise"
	"atoll.dev/atoll/internal/worker/tunnelagent"
)

const (
	profileComponent = "worker-profile"
	// How long a node that has a cached profile waits for a fresh one.
	freshProfileWait = 2 * time.Second
)

// firstProfile returns the cluster's profile, or the cached one while no controller answers.
func (w *Worker) firstProfile(ctx context.Context, g *supervise.Group) (profile.Profile, error) {
	p, damaged := w.cachedProfile()
	if damaged == nil {
		w.aimBalancer(p)
		attempt, cancel := context.WithTimeout(ctx, freshProfileWait)
		defer cancel()
		if fresh, err := w.fetchProfile(attempt); err == nil || supervise.IsPermanent(err) {
			return fresh, err
		}
		g.Log.Info("no controller answers yet, so the node starts with the settings it had")
		return p, nil
	}
	if w.LocalAPI == "" && w.joinAddress() == "" {
		return p, fmt.Errorf("%s and %s are both unusable, so this node knows no controller; run `atoll repoint https://CONTROLLER:6443`",
			w.Paths.WorkerProfile(), w.Identity.Server)
	}
	err := g.Until(ctx, profileComponent, func(ctx context.Context) (err error) {
		ctx, cancel := context.WithTimeout(ctx, apiTimeout)
		defer cancel()
		if p, err = w.fetchProfile(ctx); apierrors.IsUnauthorized(err) && w.LocalAPI == "" {
			return errors.Join(err, w.regainAccess(ctx))
		}
		return err
	})
	return p, err
}

func (w *Worker) cachedProfile() (profile.Profile, error) {
	data, _ := os.ReadFile(w.Paths.WorkerProfile())
	return profile.Decode(data)
}

func (w *Worker) fetchProfile(ctx context.Context) (profile.Profile, error) {
	get := func(name string) (profile.Profile, error) {
		cm, err := w.client.CoreV1().ConfigMaps(metav1.NamespaceSystem).Get(ctx, profile.ConfigMapName(name), metav1.GetOptions{})
		if err != nil {
			return profile.Profile{}, fmt.Errorf("is waiting for its settings from a controller: %w", err)
		}
		return profile.FromConfigMap(cm)
	}
	p, err := get(w.Profile)
	if err == nil {
		return p, nil
	}
	// A controller's own node may be a moment ahead of the publishing, so the daemon checks that one against the config.
	if standard, err := get(profile.Default); err == nil && w.LocalAPI == "" && !slices.Contains(standard.Names, w.Profile) {
		return p, supervise.Permanent(UnknownProfile(w.Profile, standard.Names))
	}
	return p, err
}

// UnknownProfile is the error for a --profile that is none of names.
func UnknownProfile(name string, names []string) error {
	return fmt.Errorf("there is no worker profile %q; choose from %s, or add it to spec.workerProfiles", name, strings.Join(names, ", "))
}

// followProfile runs the node's programs, and starts them anew when their settings change.
func (w *Worker) followProfile(ctx context.Context, g *supervise.Group, current profile.Profile) error {
	roots, err := pki.ReadPool(w.Identity.CA)
	if err != nil {
		return err
	}
	agents := tunnelagent.New(w.Identity.Name, w.Identity.Client.ClientTLS(roots))
	g.OnStop(func() { agents.Set(nil) })
	node := &programs{Worker: w, group: g.Sub()}
	g.OnStop(node.group.Stop)
	if cached, err := w.cachedProfile(); err == nil {
		node.working = &cached.Settings
	}

	apply := func(ctx context.Context) error {
		w.published.Store(new(current))
		w.profileChanged.Pull()
		w.aimBalancer(current)
		agents.Set(current.Tunnels)
		useErr := node.use(ctx, current.Settings)
		if node.working == nil {
			return useErr
		}
		cached := current
		cached.Settings = *node.working
		data, err := cached.Encode()
		return errors.Join(useErr, err, writeConfig(w.Paths.WorkerProfile(), data))
	}
	// Any other trouble may lie in the profile, and only a running node learns of its correction.
	if err := apply(ctx); errors.Is(err, syscall.EADDRINUSE) && node.running == nil {
		return err
	}

	w.keepBackups(g, w.Identity.Client.ClientTLS(roots))
	name := profile.ConfigMapName(w.Profile)
	published := kubewatch.ConfigMaps(g, w.watcher, "", fields.OneTermEqualSelector("metadata.name", name).String())
	changed := supervise.NewTrigger()
	published.Notify(g, changed)
	every := time.Minute
	if current.Settings.SecondPodCIDR.IsValid() {
		every = 2 * rulesInterval // for a second address that comes late
	}
	g.Loop(supervise.Loop{Name: profileComponent, Every: every, Trigger: changed, Run: func(ctx context.Context) error {
		if cm, ok := published.Get(metav1.NamespaceSystem + "/" + name); ok {
			next, err := profile.FromConfigMap(cm)
			if err != nil {
				return err
			}
			current = next
		}
		return apply(ctx)
	}})
	g.Loop(supervise.Loop{Name: "tunnel", Needs: []string{apiComponent}, Every: 5 * time.Second, Run: func(context.Context) error { return agents.Check() }})
	return nil
}
