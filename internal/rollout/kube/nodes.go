package kube

import (
	"context"
	"fmt"
	"maps"
	"net/netip"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/util/retry"
)

// Node is what a rollout needs to know of a Node object.
type Node struct {
	Name    string
	Address netip.Addr
	Ready   bool
	// Reason says why the node is not Ready.
	Reason string
	// Heartbeat is when its kubelet last reported, which one does as soon as it starts.
	Heartbeat time.Time
	Cordoned  bool
	Marks
}

// Marks are a node's labels and taints.
type Marks struct {
	Labels map[string]string `json:"labels,omitempty"`
	Taints []corev1.Taint    `json:"taints,omitempty"`
}

// Summarise keeps what a rollout needs.
func Summarise(node *corev1.Node) Node {
	n := Node{Name: node.Name, Cordoned: node.Spec.Unschedulable, Reason: "it has not reported yet", Marks: Marks{node.Labels, node.Spec.Taints}}
	for _, address := range node.Status.Addresses {
		if address.Type == corev1.NodeInternalIP && !n.Address.IsValid() {
			n.Address, _ = netip.ParseAddr(address.Address)
		}
	}
	for _, condition := range node.Status.Conditions {
		if condition.Type == corev1.NodeReady {
			n.Ready, n.Reason, n.Heartbeat = condition.Status == corev1.ConditionTrue, condition.Message, condition.LastHeartbeatTime.Time
		}
	}
	return n
}

// Nodes lists all nodes.
func (c *Client) Nodes(ctx context.Context) ([]Node, error) {
	list, err := c.CoreV1().Nodes().List(ctx, metav1.ListOptions{})
	if err != nil {
		return nil, err
	}
	nodes := make([]Node, len(list.Items))
	for i := range list.Items {
		nodes[i] = Summarise(&list.Items[i])
	}
	return nodes, nil
}

// Node reads one node.
func (c *Client) Node(ctx context.Context, name string) (Node, error) {
	node, err := c.CoreV1().Nodes().Get(ctx, name, metav1.GetOptions{})
	if err != nil {
		return Node{}, err
	}
	return Summarise(node), nil
}

// CheckReady fails unless the node is Ready, and the scheduler has been told so. A heartbeat at the time stale does not count.
func (c *Client) CheckReady(ctx context.Context, name string, stale time.Time) error {
	node, err := c.Node(ctx, name)
	switch {
	case err != nil:
		return err
	case !node.Ready:
		return fmt.Errorf("the node %s is not Ready: %s", name, node.Reason)
	case node.Heartbeat.Equal(stale):
		return fmt.Errorf("the node %s has not reported since its restart", name)
	case slices.ContainsFunc(node.Taints, func(t corev1.Taint) bool { return t.Key == corev1.TaintNodeNotReady }):
		return fmt.Errorf("the node %s still has the taint %s", name, corev1.TaintNodeNotReady)
	}
	return nil
}

// DeleteNode frees a node's name. One that is gone already is no error.
func (c *Client) DeleteNode(ctx context.Context, name string) error {
	if err := c.CoreV1().Nodes().Delete(ctx, name, metav1.DeleteOptions{}); !apierrors.IsNotFound(err) {
		return err
	}
	return nil
}

// EditNode repeats edit until no other change has come between.
func (c *Client) EditNode(ctx context.Context, name string, edit func(*corev1.Node)) error {
	return retry.RetryOnConflict(retry.DefaultBackoff, func() error {
		node, err := c.CoreV1().Nodes().Get(ctx, name, metav1.GetOptions{})
		if err != nil {
			return err
		}
		edit(node)
		_, err = c.CoreV1().Nodes().Update(ctx, node, metav1.UpdateOptions{FieldManager: fieldManager})
		return err
	})
}

// Cordon keeps new pods off a node, and adds the taints.
func (c *Client) Cordon(ctx context.Context, name string, taints ...corev1.Taint) error {
	return c.EditNode(ctx, name, func(node *corev1.Node) {
		node.Spec.Unschedulable, node.Spec.Taints = true, append(without(node.Spec.Taints, taints), taints...)
	})
}

// Uncordon takes the taints off, and opens the node unless keepClosed is set.
func (c *Client) Uncordon(ctx context.Context, name string, keepClosed bool, taints ...corev1.Taint) error {
	return c.EditNode(ctx, name, func(node *corev1.Node) {
		node.Spec.Unschedulable, node.Spec.Taints = keepClosed, without(node.Spec.Taints, taints)
	})
}

// Remark brings a node from one declaration of marks to another. The kubelet sets them only when it first registers.
func (c *Client) Remark(ctx context.Context, name string, was, want Marks) error {
	return c.EditNode(ctx, name, func(node *corev1.Node) {
		next := Marks{node.Labels, node.Spec.Taints}.Converge(was, want)
		node.Labels, node.Spec.Taints = next.Labels, next.Taints
	})
}

// Converge returns what m becomes when the declaration changes from was to want. Others' marks stay. A taint
// that was declared before and is gone stays gone, as agents remove their start-up taints on purpose.
func (m Marks) Converge(was, want Marks) Marks {
	next := Marks{Labels: map[string]string{}}
	maps.Copy(next.Labels, m.Labels)
	for key := range was.Labels {
		delete(next.Labels, key)
	}
	maps.Copy(next.Labels, want.Labels)

	added := slices.DeleteFunc(slices.Clone(want.Taints), func(t corev1.Taint) bool { return slices.Contains(was.Taints, t) })
	next.Taints = append(without(without(m.Taints, without(was.Taints, want.Taints)), added), added...)
	return next
}

// Lines lists the marks in order, as they are typed.
func (m Marks) Lines() []string {
	var lines []string
	for key, value := range m.Labels {
		lines = append(lines, "label "+key+"="+value)
	}
	for _, taint := range m.Taints {
		lines = append(lines, "taint "+taint.ToString())
	}
	slices.Sort(lines)
	return lines
}

func without(taints, unwanted []corev1.Taint) []corev1.Taint {
	return slices.DeleteFunc(slices.Clone(taints), func(t corev1.Taint) bool {
		return slices.ContainsFunc(unwanted, func(u corev1.Taint) bool { return u.MatchTaint(&t) })
	})
}

// TakesPods reports whether an ordinary pod could be put on the node.
func (n Node) TakesPods() bool {
	return n.Ready && !n.Cordoned && !slices.ContainsFunc(n.Taints, func(t corev1.Taint) bool { return t.Effect != corev1.TaintEffectPreferNoSchedule })
}

// WorthDraining reports whether the node's pods would have somewhere to go.
func (n Node) WorthDraining(all []Node) bool {
	return n.Ready && slices.ContainsFunc(all, func(other Node) bool { return other.Name != n.Name && other.TakesPods() })
}

// Reopening reports whether the node is uncordoned, and the scheduler has not been told yet.
func (n Node) Reopening() bool {
	return !n.Cordoned && slices.ContainsFunc(n.Taints, func(t corev1.Taint) bool { return t.Key == corev1.TaintNodeUnschedulable })
}
