package leader

import (
	"context"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"sync/atomic"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/fields"

	"atoll.dev/atoll/api/k0s/v1beta1"
	"atoll.dev/atoll/internal/addons/patch"
	"atoll.dev/atoll/internal/clusterdns"
	"atoll.dev/atoll/internal/component"
	"atoll.dev/atoll/internal/health"
	"atoll.dev/atoll/internal/kubewatch"
	"atoll.dev/atoll/internal/profile"
	"atoll.dev/atoll/internal/supervise"
)

// patchedAnnotation tells which patches the coredns ConfigMap was last written with.
const patchedAnnotation = "atoll.dev/patches"

// corefiles keeps the coredns ConfigMap, and passes on to the nodes only what CoreDNS can run.
type corefiles struct {
	Leader
	// accepted is nil until it is known, and points to nil for the default.
	accepted *atomic.Pointer[clusterdns.Files]
	publish  supervise.Trigger

	judged  clusterdns.Files
	verdict error
}

func (l Leader) keepCorefile(g *supervise.Group, accepted *atomic.Pointer[clusterdns.Files], publish supervise.Trigger) {
	if l.Disabled.Has(component.CoreDNS) {
		accepted.Store(new(clusterdns.Files))
		return
	}
	c, changed := &corefiles{Leader: l, accepted: accepted, publish: publish}, supervise.NewTrigger()
	kubewatch.ConfigMaps(g, l.Client, "", fields.OneTermEqualSelector("metadata.name", clusterdns.ConfigMapName).String()).Notify(g, changed)
	g.Loop(supervise.Loop{Name: component.CoreDNS, Needs: []string{component.APIServer}, Every: resyncInterval, Trigger: changed, Run: c.sync})
}

func (c *corefiles) sync(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, resyncInterval)
	defer cancel()
	// First, as no node starts without a profile, whatever is wrong with the ConfigMap.
	if c.accepted.Load() == nil {
		files, err := c.published(ctx)
		if err != nil {
			return err
		}
		c.accept(files)
	}
	cm, err := c.configMap(ctx)
	if err != nil {
		return err
	}
	files := clusterdns.Files(cm.Data)
	if c.judged != nil && maps.Equal(files, c.judged) {
		return c.verdict
	}
	if maps.Equal(files, clusterdns.Default(c.Spec.Network.ClusterDomain)) {
		c.accept(nil)
		c.judged, c.verdict = files, nil
		return nil
	}
	notices, err := c.judge(ctx, files)
	if err != nil && !supervise.IsPermanent(err) {
		return health.Warning(fmt.Errorf("cannot try the ConfigMap kube-system/%s: %w", cm.Name, err))
	} else if c.judged, c.verdict = maps.Collect(maps.All(files)), nil; err != nil {
		c.verdict = health.Warning(fmt.Errorf("the nodes keep their DNS settings, as the ConfigMap kube-system/%s is refused: %w", cm.Name, err))
		c.record(ctx, cm, corev1.EventTypeWarning, "Refused", err.Error())
		return c.verdict
	}
	c.accept(files)
	c.record(ctx, cm, corev1.EventTypeNormal, "Accepted", strings.Join(append([]string{"the nodes are told"}, notices...), "; "))
	return nil
}

func (c *corefiles) accept(files clusterdns.Files) {
	c.accepted.Store(&files)
	c.publish.Pull()
}

// published returns what an earlier leader accepted, which may have been of the last Kubernetes release.
func (c *corefiles) published(ctx context.Context) (clusterdns.Files, error) {
	list, err := c.Client.CoreV1().ConfigMaps(metav1.NamespaceSystem).List(ctx, metav1.ListOptions{LabelSelector: profile.Label + "=" + profile.Default})
	if err != nil || len(list.Items) == 0 {
		return nil, err
	}
	newest := slices.MaxFunc(list.Items, func(a, b corev1.ConfigMap) int { return a.CreationTimestamp.Compare(b.CreationTimestamp.Time) })
	// One that k0s wrote has no files, and is about to be replaced.
	p, _ := profile.FromConfigMap(&newest)
	return p.DNSFiles, nil
}

// configMap makes it if it is missing, and writes over people's edits only when the config's patches have changed.
func (c *corefiles) configMap(ctx context.Context) (*corev1.ConfigMap, error) {
	want := &corev1.ConfigMap{
		TypeMeta:   metav1.TypeMeta{APIVersion: "v1", Kind: "ConfigMap"},
		ObjectMeta: metav1.ObjectMeta{Name: clusterdns.ConfigMapName, Namespace: metav1.NamespaceSystem, Labels: maps.Clone(managed)},
		Data:       clusterdns.Default(c.Spec.Network.ClusterDomain),
	}
	var own []v1beta1.Patch
	for _, p := range c.Spec.Network.CoreDNS.Patches {
		if p.Target.Names(want.Kind, want.Namespace, want.Name) {
			own = append(own, p)
		}
	}
	if len(own) > 0 {
		text, err := json.Marshal(own)
		if err := errors.Join(err, patch.Apply(want, want.Kind, want.Namespace, want.Name, c.Spec.Network.CoreDNS.Patches)); err != nil {
			return nil, health.Warning(fmt.Errorf("spec.network.coreDNS.%w", err))
		}
		metav1.SetMetaDataAnnotation(&want.ObjectMeta, patchedAnnotation, fmt.Sprintf("%x", sha256.Sum256(text)))
	}
	client := c.Client.CoreV1().ConfigMaps(metav1.NamespaceSystem)
	have, err := client.Get(ctx, want.Name, metav1.GetOptions{})
	switch {
	case apierrors.IsNotFound(err):
		return client.Create(ctx, want, metav1.CreateOptions{})
	case err != nil, have.Annotations[patchedAnnotation] == want.Annotations[patchedAnnotation]:
		return have, err
	}
	want.ResourceVersion = have.ResourceVersion
	return client.Update(ctx, want, metav1.UpdateOptions{})
}

func (c *corefiles) judge(ctx context.Context, files clusterdns.Files) (notices []string, err error) {
	config, err := clusterdns.Read(files, c.Spec.Network.ClusterDomain, c.Spec.Network.DNSServiceIP())
	if err != nil {
		return nil, supervise.Permanent(err)
	}
	return config.Notices, c.VetDNS(ctx, config)
}

// record leaves an Event for whoever made the edit. `status` has the verdict too, so a lost one is no problem.
func (c *corefiles) record(ctx context.Context, cm *corev1.ConfigMap, kind, reason, message string) {
	now := metav1.Now()
	_, _ = c.Client.CoreV1().Events(cm.Namespace).Create(ctx, &corev1.Event{
		ObjectMeta:     metav1.ObjectMeta{GenerateName: cm.Name + "."},
		InvolvedObject: corev1.ObjectReference{APIVersion: "v1", Kind: "ConfigMap", Namespace: cm.Namespace, Name: cm.Name, UID: cm.UID},
		Type:           kind, Reason: reason, Message: message, Source: corev1.EventSource{Component: "atoll", Host: c.Name},
		FirstTimestamp: now, LastTimestamp: now, Count: 1,
	}, metav1.CreateOptions{})
}
