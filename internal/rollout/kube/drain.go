package kube

import (
	"context"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/types"
	utilerrors "k8s.io/apimachinery/pkg/util/errors"
	"k8s.io/apimachinery/pkg/util/sets"
	cmdutil "k8s.io/kubectl/pkg/cmd/util"
	"k8s.io/kubectl/pkg/drain"
)

// Drain says how to empty a node. The fields are those of `kubectl drain`.
type Drain struct {
	Force, IgnoreDaemonSets, DeleteEmptyDirData bool
	GracePeriod, Timeout, SkipWaitForDelete     time.Duration
	PodSelector                                 string
	// TimeoutSetting is where the user sets Timeout.
	TimeoutSetting string

	// Unattended says that no kubelet runs there, even if the Node has not yet been found out.
	Unattended bool
	// Hold keeps the node from stopping pods until release is called, or HoldLimit has passed. It may be nil.
	Hold func(context.Context) (release func(), err error)
}

// Drain evicts the pods of a cordoned node, and waits until they are gone. On a node that
// is not Ready no kubelet would ever confirm that, so there it ends once they are evicted.
func (c *Client) Drain(ctx context.Context, name string, d Drain) error {
	timeout := d.Timeout
	if timeout == 0 {
		timeout = 1<<63 - 1 // For ever, as with kubectl.
	}
	helper := &drain.Helper{
		Ctx: ctx, Client: c, Force: d.Force, IgnoreAllDaemonSets: d.IgnoreDaemonSets, DeleteEmptyDirData: d.DeleteEmptyDirData,
		GracePeriodSeconds: int(d.GracePeriod.Seconds()), SkipWaitForDeleteTimeoutSeconds: int(d.SkipWaitForDelete.Seconds()),
		PodSelector: d.PodSelector, Out: io.Discard, ErrOut: io.Discard,
	}
	if list, refusals := helper.GetPodsForDeletion(name); list != nil && len(refusals) > 0 {
		return fmt.Errorf("spec.options.drain does not allow it: %w", utilerrors.NewAggregate(refusals))
	}
	// A pod that tolerates the cordon would come back as often as it is evicted.
	var present sets.Set[types.UID]
	err := Until(ctx, timeout, func(ctx context.Context) error {
		helper.Ctx = ctx
		list, problems := helper.GetPodsForDeletion(name)
		if len(problems) > 0 {
			return errors.Join(problems...)
		}
		if present == nil {
			present = sets.New[types.UID]()
			for _, pod := range list.Pods() {
				present.Insert(pod.UID)
			}
		}
		return c.drainOnce(ctx, name, slices.DeleteFunc(list.Pods(), func(pod corev1.Pod) bool { return !present.Has(pod.UID) }), helper, d)
	})
	if err != nil && ctx.Err() == nil {
		return fmt.Errorf("the drain did not end within %s (%s): %w", d.Timeout, d.TimeoutSetting, err)
	}
	return err
}

// drainOnce evicts what may be evicted now, and fails while pods remain.
func (c *Client) drainOnce(ctx context.Context, name string, pods []corev1.Pod, helper *drain.Helper, d Drain) error {
	node, err := c.Node(ctx, name)
	if err != nil {
		return err
	}
	node.Ready = node.Ready && !d.Unattended
	var problems []error
	var allowed []corev1.Pod
	var stopping []string
	for _, pod := range pods {
		if pod.DeletionTimestamp != nil {
			stopping = append(stopping, podName(pod))
		} else if err := tryEviction(*helper, pod); err != nil {
			problems = append(problems, err)
		} else {
			allowed = append(allowed, pod)
		}
	}
	if len(allowed) > 0 {
		if !node.Ready {
			d.Hold = nil
		}
		problems = append(problems, c.handOver(ctx, allowed, d.Hold, func(pod corev1.Pod) error { return evict(helper, pod) }),
			errors.New("pods are being evicted"))
	}
	if len(stopping) > 0 && node.Ready {
		slices.Sort(stopping)
		problems = append(problems, fmt.Errorf("still stopping: %s", strings.Join(stopping, ", ")))
	}
	return errors.Join(problems...)
}

func podName(pod corev1.Pod) string { return pod.Namespace + "/" + pod.Name }

// tryEviction asks whether an eviction would be granted, so that the node is not held for a refusal.
func tryEviction(helper drain.Helper, pod corev1.Pod) error {
	helper.DryRunStrategy = cmdutil.DryRunServer
	return evict(&helper, pod)
}

func evict(helper *drain.Helper, pod corev1.Pod) error {
	err := helper.EvictPod(pod, policyv1.SchemeGroupVersion)
	if err == nil || apierrors.IsNotFound(err) {
		return nil
	}
	if cause, ok := apierrors.StatusCause(err, policyv1.DisruptionBudgetCause); ok {
		return fmt.Errorf("the pod %s may not be evicted: %s", podName(pod), cause.Message)
	}
	return fmt.Errorf("the pod %s could not be evicted: %w", podName(pod), err)
}
