package autopilot

import (
	"context"
	"errors"
	"fmt"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"atoll.dev/atoll/internal/autopilot/order"
	"atoll.dev/atoll/internal/rollout/kube"
)

const (
	// closedAnnotation marks a cordon as a plan's, so that it ends with the plan, and an administrator's never does.
	closedAnnotation = "atoll.dev/cordoned-for-update"
	// A host that does not pause its kubelet within this time is drained all the same.
	holdPatience = 5 * time.Second
)

func (p *Pilot) perform(ctx context.Context, r *round, c chore) (string, error) {
	if c.node == "" {
		return p.Backup(ctx)
	}
	m := find(r.site.Nodes, c.node)
	if m == nil {
		return "", nil
	}
	limit := r.plan.Status.Started.Commands[c.command].K0sUpdate.DrainLimit()
	if err := kube.Until(ctx, limit, func(ctx context.Context) error {
		return p.API.EditNode(ctx, c.node, func(node *corev1.Node) {
			if !node.Spec.Unschedulable {
				node.Spec.Unschedulable = true
				metav1.SetMetaDataAnnotation(&node.ObjectMeta, closedAnnotation, "true")
			}
		})
	}); err != nil {
		return "", fmt.Errorf("cannot cordon it: %w", err)
	}
	return "", p.API.Drain(ctx, c.node, kube.Drain{
		Force: true, IgnoreDaemonSets: true, DeleteEmptyDirData: true, GracePeriod: -time.Second, Timeout: limit, TimeoutSetting: "drainTimeout",
		Hold: func(ctx context.Context) (func(), error) { return p.hold(ctx, m.Host), nil },
	})
}

func (p *Pilot) hold(ctx context.Context, host order.Host) (release func()) {
	token, release := p.chores.askHold(host)
	_ = kube.Until(ctx, holdPatience, func(ctx context.Context) error {
		site, err := Survey(ctx, p.API)
		for _, m := range site.Hosts() {
			if m.Host == host && m.Report.Held == token {
				return nil
			}
		}
		return errors.Join(err, errors.New("the kubelet is not paused yet"))
	})
	return release
}

// reopen ends each cordon of a plan's that is no longer needed, also of one that has failed or was deleted.
func (p *Pilot) reopen(ctx context.Context, r *round) error {
	var problems []error
	// An idle pilot would otherwise wait a minute for a cache that is still filling.
	if !p.Nodes.Synced() {
		time.AfterFunc(roundInterval, p.wake.Pull)
	}
	for _, cached := range p.Nodes.List() {
		if _, closed := cached.Annotations[closedAnnotation]; !closed || r.keepsClosed(cached.Name) {
			continue
		}
		err := p.API.EditNode(ctx, cached.Name, func(node *corev1.Node) {
			if _, closed := node.Annotations[closedAnnotation]; closed {
				node.Spec.Unschedulable = false
				delete(node.Annotations, closedAnnotation)
			}
		})
		if err != nil && !apierrors.IsNotFound(err) {
			problems = append(problems, fmt.Errorf("cannot uncordon %s: %w", cached.Name, err))
		}
	}
	return errors.Join(problems...)
}
