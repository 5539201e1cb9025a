// Package identity records which host is which, and grants node certificates by that record.
// A Node can write its own status, so nothing here trusts a Node's content.
package identity

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/netip"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	corev1apply "k8s.io/client-go/applyconfigurations/core/v1"
	"k8s.io/client-go/kubernetes"
)

// Records are ConfigMaps in kube-system, which no node can read or write.
const (
	// Label selects the records. Its value is their kind.
	Label          = "atoll.dev/identity"
	kindNode       = "node"
	kindController = "controller"
	dataKey        = "record.json"
)

// Pin ties a node's name to its key and its address.
type Pin struct {
	Name string `json:"name"`
	// Key is the fingerprint of the node's public key.
	Key string `json:"key"`
	// Address is unset until the node first asks for a serving certificate.
	Address  netip.Addr `json:"address,omitzero"`
	PinnedAt time.Time  `json:"pinnedAt"`
	// Registered is set once the Node has been seen. From then on, deleting the Node frees the name.
	Registered bool `json:"registered,omitempty"`
	// Wants is another node's address that this one has just proved to be at, as when DHCP swaps two leases.
	Wants   netip.Addr `json:"wants,omitzero"`
	WantsAt time.Time  `json:"wantsAt,omitzero"`
	// Controller names the controller that this node runs on, if it does.
	Controller string `json:"controller,omitempty"`
	// FromK0s marks a Node that came with a backup of k0s, and has no key until its host joins.
	FromK0s bool `json:"fromK0s,omitempty"`
}

// Controller is what a controller says of itself.
type Controller struct {
	Name string `json:"name"`
	// API and Tunnel are the host:port pairs that workers dial. Tunnel is empty when there is none.
	API    string `json:"api"`
	Tunnel string `json:"tunnel,omitempty"`
	// Hosts are all the names and addresses in its API certificate.
	Hosts []string `json:"hosts"`
	// Address and Hostname are those that its API server goes by in endpoints and leases.
	Address  string `json:"address,omitempty"`
	Hostname string `json:"hostname,omitempty"`
	// OwnAPI and Join are the host:port pairs at which other controllers reach this one, past any balancer.
	OwnAPI string `json:"ownAPI,omitempty"`
	Join   string `json:"join,omitempty"`
	// EtcdMember and EtcdPeer are the ID and the peer URL of its member, if the cluster manages etcd.
	EtcdMember string `json:"etcdMember,omitempty"`
	EtcdPeer   string `json:"etcdPeer,omitempty"`
	// BackupKeepers names the nodes that keep copies of its backups.
	BackupKeepers []string `json:"backupKeepers,omitempty"`
	// DynamicConfig says that it follows the ClusterConfig object.
	DynamicConfig bool `json:"dynamicConfig,omitempty"`
	// Metrics is the state of its metrics-server.
	Metrics MetricsState `json:"metrics,omitempty"`
}

// MetricsState says whether a controller's API server can serve the metrics API.
type MetricsState string

// A version without metrics-server writes no state, and so counts as off.
const (
	MetricsOff     MetricsState = ""
	MetricsOn      MetricsState = "on"
	MetricsFailing MetricsState = "failing"
)

// Records is a snapshot of all records.
type Records struct {
	Pins        []Pin
	Controllers []Controller
}

// Pin returns a node's pin.
func (r Records) Pin(name string) (Pin, bool) {
	for _, pin := range r.Pins {
		if pin.Name == name {
			return pin, true
		}
	}
	return Pin{}, false
}

// Decode reads the records. One that does not parse is an error, as
// ignoring it would free its name; the others are returned all the same.
func Decode(configMaps []*corev1.ConfigMap) (Records, error) {
	var r Records
	var problems []error
	for _, cm := range configMaps {
		switch cm.Labels[Label] {
		case kindNode:
			problems = append(problems, decodeInto(&r.Pins, cm))
		case kindController:
			problems = append(problems, decodeInto(&r.Controllers, cm))
		}
	}
	return r, errors.Join(problems...)
}

func decodeInto[T Pin | Controller](list *[]T, cm *corev1.ConfigMap) error {
	var record T
	if err := json.Unmarshal([]byte(cm.Data[dataKey]), &record); err != nil {
		return fmt.Errorf("the ConfigMap %s/%s is damaged (%w); correct or delete it", cm.Namespace, cm.Name, err)
	}
	*list = append(*list, record)
	return nil
}

// Registry reads and writes the records, never through a cache.
type Registry struct{ Client kubernetes.Interface }

// Load returns the current records.
func (r Registry) Load(ctx context.Context) (Records, error) {
	list, err := r.Client.CoreV1().ConfigMaps(metav1.NamespaceSystem).List(ctx, metav1.ListOptions{LabelSelector: Label})
	if err != nil {
		return Records{}, err
	}
	configMaps := make([]*corev1.ConfigMap, len(list.Items))
	for i := range list.Items {
		configMaps[i] = &list.Items[i]
	}
	return Decode(configMaps)
}

// SavePin stores a pin.
func (r Registry) SavePin(ctx context.Context, pin Pin) error {
	return save(ctx, r.Client, kindNode, pin.Name, pin)
}

// Assign stores a pin, and takes its address from whoever else was pinned to it.
func (r Registry) Assign(ctx context.Context, records Records, pin Pin) error {
	for _, other := range records.Pins {
		if other.Name != pin.Name && other.Address.IsValid() && other.Address == pin.Address {
			other.Address = netip.Addr{}
			if err := r.SavePin(ctx, other); err != nil {
				return err
			}
		}
	}
	return r.SavePin(ctx, pin)
}

// DeletePin frees a node's name.
func (r Registry) DeletePin(ctx context.Context, name string) error {
	err := r.Client.CoreV1().ConfigMaps(metav1.NamespaceSystem).Delete(ctx, objectName(kindNode, name), metav1.DeleteOptions{})
	if apierrors.IsNotFound(err) {
		return nil
	}
	return err
}

// SaveController stores a controller's record.
func (r Registry) SaveController(ctx context.Context, c Controller) error {
	return save(ctx, r.Client, kindController, c.Name, c)
}

func save[T Pin | Controller](ctx context.Context, client kubernetes.Interface, kind, name string, record T) error {
	data, err := json.Marshal(record)
	if err != nil {
		return err
	}
	cm := corev1apply.ConfigMap(objectName(kind, name), metav1.NamespaceSystem).
		WithLabels(map[string]string{Label: kind}).
		WithData(map[string]string{dataKey: string(data)})
	_, err = client.CoreV1().ConfigMaps(metav1.NamespaceSystem).Apply(ctx, cm, metav1.ApplyOptions{FieldManager: "atoll", Force: true})
	return err
}

func objectName(kind, name string) string { return "atoll-" + kind + "." + name }
