package stacks

import (
	"cmp"
	"context"
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/validation"
	corev1client "k8s.io/client-go/kubernetes/typed/core/v1"
)

// Records are ConfigMaps in kube-system. The label's value is the stack's name.
const (
	recordLabel = "atoll.dev/stack-record"
	recordKey   = "record.json"
	keptDigests = 50
)

// record says which copy of a stack the cluster has. It outlasts the stack, so that an old copy does not bring that back.
type record struct {
	// Digest is empty for a stack that was removed.
	Digest     string    `json:"digest"`
	ChangedAt  time.Time `json:"changedAt"`
	Controller string    `json:"controller"`
	// Earlier are the digests that this one has replaced.
	Earlier []string `json:"earlier,omitempty"`
	// Objects may exist. Each is noted before it is made.
	Objects []ref `json:"objects,omitempty"`

	// stored is nil for a stack that the cluster has never had.
	stored *corev1.ConfigMap
	damage error
}

// outdates reports whether the cluster has a newer copy than this controller.
func (r record) outdates(h *history, controller string) bool {
	switch {
	case r.stored == nil, r.Digest == h.Digest:
		return false
	case !h.Edited && slices.Contains(r.Earlier, h.Digest):
		// The times of a new controller's files tell only when they were copied.
		return true
	}
	return r.Controller != controller && !h.ChangedAt.After(r.ChangedAt)
}

// succeededBy returns the record with that copy as the cluster's.
func (r record) succeededBy(h *history, controller string) record {
	if r.Digest != h.Digest {
		if r.Digest != "" {
			r.Earlier = slices.Concat(r.Earlier[max(0, len(r.Earlier)-keptDigests+1):], []string{r.Digest})
		}
		r.Digest, r.ChangedAt = h.Digest, latest(h.ChangedAt, r.ChangedAt)
	}
	r.Controller = controller
	return r
}

func decodeRecords(configMaps []*corev1.ConfigMap) map[string]record {
	records := map[string]record{}
	for _, cm := range configMaps {
		r := record{stored: cm}
		if json.Unmarshal([]byte(cm.Data[recordKey]), &r) != nil {
			r.damage = fmt.Errorf("the ConfigMap %s/%s is damaged, so its stack is left as it is; delete the ConfigMap", cm.Namespace, cm.Name)
		}
		records[cm.Labels[recordLabel]] = r
	}
	return records
}

func recordName(stack string) string {
	if name := "atoll-stack." + stack; len(validation.IsDNS1123Subdomain(name)) == 0 {
		return name
	}
	return fmt.Sprintf("atoll-stack-%.8x", sha256.Sum256([]byte(stack)))
}

// save fails if another leader has written the record since it was read.
func (r record) save(ctx context.Context, client corev1client.ConfigMapInterface, stack string) (record, error) {
	r.Objects = slices.SortedFunc(slices.Values(r.Objects), func(a, b ref) int {
		return cmp.Or(strings.Compare(a.String(), b.String()), strings.Compare(a.Group, b.Group))
	})
	data, err := json.Marshal(r)
	if err != nil || r.stored != nil && r.stored.Data[recordKey] == string(data) {
		return r, err
	}
	cm := &corev1.ConfigMap{
		ObjectMeta: metav1.ObjectMeta{Namespace: metav1.NamespaceSystem, Name: recordName(stack), Labels: map[string]string{recordLabel: stack}},
		Data:       map[string]string{recordKey: string(data)},
	}
	if r.stored == nil {
		r.stored, err = client.Create(ctx, cm, metav1.CreateOptions{})
	} else {
		cm.ResourceVersion = r.stored.ResourceVersion
		r.stored, err = client.Update(ctx, cm, metav1.UpdateOptions{})
	}
	if err != nil {
		return record{}, fmt.Errorf("write the record of the stack %s: %w", stack, err)
	}
	return r, nil
}
