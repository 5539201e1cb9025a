// Package etcdmember shows etcd's members as objects, and removes one whose object asks for that.
package etcdmember

import (
	"cmp"
	"context"
	"errors"
	"reflect"
	"slices"
	"strings"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/util/validation"
	"k8s.io/client-go/dynamic"

	"atoll.dev/atoll/api/etcd/v1beta1"
	"atoll.dev/atoll/internal/component"
	"atoll.dev/atoll/internal/controlplane/membership"
	"atoll.dev/atoll/internal/crd"
	"atoll.dev/atoll/internal/health"
	"atoll.dev/atoll/internal/supervise"
)

// Members is a managed etcd.
type Members interface {
	Survey(context.Context) (membership.List, error)
	Remove(ctx context.Context, list membership.List, leaving membership.Member) error
}

// Keeper runs on the leading controller.
type Keeper struct {
	Client  dynamic.Interface
	Members Members

	defined bool
}

// Start keeps the objects until the group stops. changed is pulled when the controllers change.
func (k *Keeper) Start(g *supervise.Group, changed supervise.Trigger) {
	crd.Notify(g, k.Client.Resource(v1beta1.Resource), changed)
	g.Loop(supervise.Loop{Name: "etcd-member-objects", Needs: []string{component.APIServer, component.Etcd}, Every: time.Minute, Trigger: changed, Run: k.Reconcile})
}

// Reconcile brings all objects up to date.
func (k *Keeper) Reconcile(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, time.Minute)
	defer cancel()
	objects, err := k.load(ctx)
	if err != nil {
		return err
	}
	list, err := k.Members.Survey(ctx)
	if err != nil || !list.Quorum {
		return cmp.Or(err, membership.ErrNoQuorum)
	}
	for _, member := range list.Members {
		if name := objectName(member); name != "" && !slices.ContainsFunc(objects, func(o v1beta1.EtcdMember) bool { return o.Name == name }) {
			objects = append(objects, v1beta1.EtcdMember{ObjectMeta: metav1.ObjectMeta{Name: name}})
		}
	}
	var problems []error
	for _, object := range objects {
		removed, err := k.keep(ctx, object, list)
		// A conflict is an edit, which pulls the trigger.
		if !apierrors.IsConflict(err) {
			problems = append(problems, err)
		}
		// So does this one's new status, and the next removal is then judged by the members that are left.
		if removed {
			break
		}
	}
	return errors.Join(problems...)
}

// objectName is empty for a member that has never run, or whose name no object can have.
func objectName(member membership.Member) string {
	if name := strings.ToLower(member.Name); len(validation.IsDNS1123Subdomain(name)) == 0 {
		return name
	}
	return ""
}

func (k *Keeper) load(ctx context.Context) ([]v1beta1.EtcdMember, error) {
	if !k.defined {
		if err := define(ctx, k.Client); err != nil {
			return nil, err
		}
		k.defined = true
	}
	list, err := k.Client.Resource(v1beta1.Resource).List(ctx, metav1.ListOptions{})
	if apierrors.IsNotFound(err) {
		// The definition is not served yet, or was deleted.
		k.defined = false
		return nil, health.ErrStarting
	} else if err != nil {
		return nil, err
	}
	objects := make([]v1beta1.EtcdMember, len(list.Items))
	for i, item := range list.Items {
		if err := runtime.DefaultUnstructuredConverter.FromUnstructured(item.Object, &objects[i]); err != nil {
			return nil, err
		}
	}
	return objects, nil
}

func (k *Keeper) keep(ctx context.Context, object v1beta1.EtcdMember, list membership.List) (removed bool, err error) {
	i := slices.IndexFunc(list.Members, func(m membership.Member) bool { return objectName(m) == object.Name })
	if i < 0 {
		return false, k.setStatus(ctx, object, gone(object))
	}
	member := list.Members[i]
	// The wish to leave was about the member that had this name before.
	successor := object.Spec.Leave && object.Status.MemberID != "" && object.Status.MemberID != member.ID
	if successor || object.ResourceVersion == "" {
		object.Spec.Leave = false
		if object, err = k.save(ctx, object, false); err != nil {
			return false, err
		}
	}
	status := v1beta1.Status{PeerAddress: member.Address(), MemberID: member.ID, Conditions: joined(object, metav1.ConditionTrue, "The member votes.")}
	if member.Learner {
		status.Conditions = joined(object, metav1.ConditionUnknown, "The member is catching up.")
	}
	if !object.Spec.Leave {
		return false, k.setStatus(ctx, object, status)
	}
	if err := k.Members.Remove(ctx, list, member); err != nil {
		status.ReconcileStatus, status.Message = v1beta1.Failed, err.Error()
		return false, k.setStatus(ctx, object, status)
	}
	object.Status.PeerAddress, object.Status.MemberID = status.PeerAddress, status.MemberID
	if member.Local {
		// This controller can write no more. The next leader finds the member gone.
		return true, nil
	}
	return true, k.setStatus(ctx, object, gone(object))
}

func gone(object v1beta1.EtcdMember) v1beta1.Status {
	status := object.Status
	status.Conditions, status.ReconcileStatus, status.Message = joined(object, metav1.ConditionFalse, "There is no such member."), "", ""
	if object.Spec.Leave {
		status.ReconcileStatus, status.Message = v1beta1.Success, "The member has left etcd."
	}
	return status
}

func joined(object v1beta1.EtcdMember, status metav1.ConditionStatus, message string) []v1beta1.Condition {
	condition := v1beta1.Condition{Type: v1beta1.Joined, Status: status, LastTransitionTime: metav1.Now(), Message: message}
	for _, old := range object.Status.Conditions {
		if old.Type == condition.Type && old.Status == status {
			condition.LastTransitionTime = old.LastTransitionTime
		}
	}
	return []v1beta1.Condition{condition}
}

func (k *Keeper) setStatus(ctx context.Context, object v1beta1.EtcdMember, status v1beta1.Status) error {
	if reflect.DeepEqual(object.Status, status) {
		return nil
	}
	object.Status = status
	_, err := k.save(ctx, object, true)
	return err
}

func (k *Keeper) save(ctx context.Context, object v1beta1.EtcdMember, statusOnly bool) (saved v1beta1.EtcdMember, err error) {
	object.TypeMeta = metav1.TypeMeta{APIVersion: v1beta1.Resource.GroupVersion().String(), Kind: v1beta1.Kind}
	content, err := runtime.DefaultUnstructuredConverter.ToUnstructured(&object)
	if err != nil {
		return saved, err
	}
	item, client := &unstructured.Unstructured{Object: content}, k.Client.Resource(v1beta1.Resource)
	switch {
	case statusOnly:
		item, err = client.UpdateStatus(ctx, item, metav1.UpdateOptions{})
	case object.ResourceVersion == "":
		item, err = client.Create(ctx, item, metav1.CreateOptions{})
	default:
		item, err = client.Update(ctx, item, metav1.UpdateOptions{})
	}
	if err != nil {
		return saved, err
	}
	err = runtime.DefaultUnstructuredConverter.FromUnstructured(item.Object, &saved)
	return saved, err
}
