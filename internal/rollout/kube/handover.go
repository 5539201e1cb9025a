package kube

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
)

const (
	// HoldLimit is the longest that a node is held. It stays well below the time after which a silent node is NotReady.
	HoldLimit = 25 * time.Second
	// kube-proxy rewrites its rules at most once a second, and tells nobody when it has.
	proxyDelay = 1500 * time.Millisecond
)

// service is a Service that has a pod to lose.
type service struct {
	namespace, name string
	pod             corev1.Pod
}

// handOver evicts pods without dropping requests. A plain eviction stops a pod while the proxies still send to it, and
// before its replacement is there. A held node lets it run on, and the proxies use it for as long as they have no other.
func (c *Client) handOver(ctx context.Context, pods []corev1.Pod, hold func(context.Context) (func(), error), evict func(corev1.Pod) error) error {
	services, err := c.servicesOf(ctx, pods)
	if err != nil {
		return err
	}
	if len(services) > 0 && hold != nil {
		release, err := hold(ctx)
		if err != nil {
			return err
		}
		defer release()
	} else {
		services = nil
	}
	var refusals []error
	for _, pod := range pods {
		if err := evict(pod); err != nil {
			refusals = append(refusals, err)
			services = slices.DeleteFunc(services, func(s service) bool { return s.pod.UID == pod.UID })
		}
	}
	if len(services) > 0 {
		// A replacement that takes longer is waited for no more than kubectl would.
		_ = Until(ctx, HoldLimit-2*proxyDelay, func(ctx context.Context) error { return c.checkMoved(ctx, services) })
		select {
		case <-ctx.Done():
		case <-time.After(proxyDelay):
		}
	}
	return errors.Join(refusals...)
}

func (c *Client) servicesOf(ctx context.Context, pods []corev1.Pod) ([]service, error) {
	list, err := c.DiscoveryV1().EndpointSlices(metav1.NamespaceAll).List(ctx, metav1.ListOptions{LabelSelector: discoveryv1.LabelServiceName})
	if err != nil {
		return nil, err
	}
	var services []service
	for _, slice := range list.Items {
		for _, pod := range pods {
			if slices.ContainsFunc(slice.Endpoints, func(e discoveryv1.Endpoint) bool { return ready(e) && isPod(e, pod) }) {
				services = append(services, service{slice.Namespace, slice.Labels[discoveryv1.LabelServiceName], pod})
			}
		}
	}
	return services, nil
}

func ready(e discoveryv1.Endpoint) bool { return e.Conditions.Ready == nil || *e.Conditions.Ready }

func isPod(e discoveryv1.Endpoint, pod corev1.Pod) bool {
	return e.TargetRef != nil && e.TargetRef.UID == pod.UID
}

func terminating(e discoveryv1.Endpoint) bool {
	return e.Conditions.Terminating != nil && *e.Conditions.Terminating
}

// checkMoved fails while a Service still counts on an evicted pod, and waiting can change that.
func (c *Client) checkMoved(ctx context.Context, services []service) error {
	for _, s := range services {
		selector := labels.Set{discoveryv1.LabelServiceName: s.name}.String()
		list, err := c.DiscoveryV1().EndpointSlices(s.namespace).List(ctx, metav1.ListOptions{LabelSelector: selector})
		if err != nil {
			return err
		}
		var endpoints []discoveryv1.Endpoint
		for _, slice := range list.Items {
			endpoints = append(endpoints, slice.Endpoints...)
		}
		if slices.ContainsFunc(endpoints, func(e discoveryv1.Endpoint) bool { return isPod(e, s.pod) && !terminating(e) }) {
			return fmt.Errorf("the Service %s still lists %s", s.name, s.pod.Name)
		}
		if !slices.ContainsFunc(endpoints, func(e discoveryv1.Endpoint) bool { return ready(e) && !terminating(e) }) && c.replacementIsComing(ctx, s.pod) {
			return fmt.Errorf("the Service %s has no other pod yet", s.name)
		}
	}
	return nil
}

// replacementIsComing reports whether another pod can start while this one exists.
func (c *Client) replacementIsComing(ctx context.Context, pod corev1.Pod) bool {
	owner := metav1.GetControllerOf(&pod)
	if owner == nil || owner.Kind != "ReplicaSet" && owner.Kind != "ReplicationController" {
		return false
	}
	pending, err := c.CoreV1().Pods(pod.Namespace).List(ctx, metav1.ListOptions{FieldSelector: "spec.nodeName="})
	return err != nil || !slices.ContainsFunc(pending.Items, func(sibling corev1.Pod) bool {
		siblingOwner := metav1.GetControllerOf(&sibling)
		return siblingOwner != nil && siblingOwner.UID == owner.UID &&
			slices.ContainsFunc(sibling.Status.Conditions, func(c corev1.PodCondition) bool { return c.Reason == corev1.PodReasonUnschedulable })
	})
}
