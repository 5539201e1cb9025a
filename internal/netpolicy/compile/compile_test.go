package compile

import (
	"fmt"
	"net/netip"
	"reflect"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	networkingv1 "k8s.io/api/networking/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// largeCluster has 20 pods on each node, all in one namespace, and a policy for each 10 that lets the next 10 in.
func largeCluster(nodes int) Cluster {
	c := Cluster{Ranges: map[string][]netip.Prefix{}}
	app := func(n int) map[string]string { return map[string]string{"app": fmt.Sprint(n)} }
	for i := range nodes * 20 {
		node, addr := fmt.Sprint("node-", i/20), netip.AddrFrom4([4]byte{10, byte(i / 20 >> 8), byte(i / 20), byte(2 + i%20)})
		c.Ranges[node] = []netip.Prefix{netip.PrefixFrom(addr, 24).Masked()}
		c.Pods = append(c.Pods, &corev1.Pod{
			ObjectMeta: metav1.ObjectMeta{Namespace: "shop", Name: fmt.Sprint("pod-", i), Labels: app(i / 10)},
			Spec:       corev1.PodSpec{NodeName: node}, Status: corev1.PodStatus{PodIPs: []corev1.PodIP{{IP: addr.String()}}},
		})
	}
	for n := range nodes * 2 {
		c.Policies = append(c.Policies, &networkingv1.NetworkPolicy{
			ObjectMeta: metav1.ObjectMeta{Namespace: "shop", Name: fmt.Sprint("app-", n)},
			Spec: networkingv1.NetworkPolicySpec{
				PodSelector: metav1.LabelSelector{MatchLabels: app(n)}, PolicyTypes: []networkingv1.PolicyType{networkingv1.PolicyTypeIngress},
				Ingress: []networkingv1.NetworkPolicyIngressRule{{From: []networkingv1.NetworkPolicyPeer{{PodSelector: &metav1.LabelSelector{MatchLabels: app(n + 1)}}}}},
			},
		})
	}
	return c
}

func TestAPodChangesOnlyTheFeedsThatNeedIt(t *testing.T) {
	var compiler Compiler
	cluster := largeCluster(50)
	before, _ := compiler.Feeds(cluster)
	cluster.Pods[200].Status.Phase = corev1.PodFailed
	after, _ := compiler.Feeds(cluster)
	for node := range cluster.Ranges {
		if changed, want := !reflect.DeepEqual(before[node], after[node]), node == "node-9" || node == "node-10"; changed != want {
			t.Errorf("the feed of %s has changed: %t", node, changed)
		}
	}
	if feed := after["node-0"]; len(feed.Pods) != 20 || len(feed.Policies) != 2 || len(feed.Groups) != 2 {
		t.Errorf("a node is told of more than its own: %+v", feed)
	}
}

func TestUnreadablePeersAllowNothing(t *testing.T) {
	cluster := largeCluster(1)
	cluster.Policies[0].Spec.Ingress[0].From = []networkingv1.NetworkPolicyPeer{
		{IPBlock: &networkingv1.IPBlock{CIDR: "0.0.0.0/0", Except: []string{"nonsense"}}},
		{PodSelector: &metav1.LabelSelector{MatchLabels: map[string]string{"app": "no label"}}},
		{},
		{IPBlock: &networkingv1.IPBlock{CIDR: "010.0.0.7/8"}},
	}
	feeds, err := new(Compiler).Feeds(cluster)
	if text := fmt.Sprint(err); !strings.Contains(text, "shop/app-0") || !strings.Contains(text, "nonsense") || !strings.Contains(text, "no label") {
		t.Errorf("the error is %v", err)
	}
	if rules := feeds["node-0"].Policies["shop/app-0"].Ingress; len(rules) != 1 || fmt.Sprint(rules[0].Blocks) != "[10.0.0.0/8]" {
		t.Errorf("the rules are %+v", rules)
	}
}

func BenchmarkFeeds(b *testing.B) {
	for _, nodes := range []int{50, 500, 5000} {
		b.Run(fmt.Sprint(nodes*20, "pods"), func(b *testing.B) {
			var compiler Compiler
			for cluster := largeCluster(nodes); b.Loop(); {
				if _, err := compiler.Feeds(cluster); err != nil {
					b.Fatal(err)
				}
			}
		})
	}
}
