package helm

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"reflect"
	"slices"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"atoll.dev/atoll/api/helm/v1beta1"
	k0s "atoll.dev/atoll/api/k0s/v1beta1"
	"atoll.dev/atoll/internal/addons/charts"
)

// declaration is a chart of the config as an object, with its credentials apart.
type declaration struct {
	chart   v1beta1.Chart
	secrets map[string][]byte
}

func (d declaration) digest() string { return d.chart.Annotations[v1beta1.ConfigAnnotation] }

// declarations returns them in the order of their installation.
func declarations(config k0s.Helm, pullPolicy k0s.PullPolicy) []declaration {
	var all []declaration
	for _, c := range config.Charts {
		source, err := charts.FromConfig(config, c)
		if err != nil {
			// The Chart's status tells of it.
			source = charts.Source{Chart: c.ChartName, Version: c.Version}
		}
		name := v1beta1.ConfigPrefix + c.Name
		spec, secrets := splitSecrets(source, name)
		spec.ReleaseName, spec.Namespace, spec.Values = c.Name, c.Namespace, c.Values
		spec.Timeout, spec.ForceUpgrade, spec.Order = c.Timeout.String(), c.ForceUpgrade, c.Order
		text, _ := json.Marshal(spec) // It holds only text, numbers and switches.
		annotations := map[string]string{v1beta1.ConfigAnnotation: digestOf(string(text), string(pullPolicy))}
		if pullPolicy != "" {
			annotations[v1beta1.PullPolicyAnnotation] = string(pullPolicy)
		}
		meta := metav1.ObjectMeta{Namespace: v1beta1.Namespace, Name: name, Annotations: annotations, Finalizers: []string{v1beta1.Finalizer}}
		all = append(all, declaration{v1beta1.Chart{ObjectMeta: meta, Spec: spec}, secrets})
	}
	slices.SortStableFunc(all, func(a, b declaration) int { return cmp.Compare(a.chart.Spec.Order, b.chart.Spec.Order) })
	return all
}

// declare makes the objects follow the config. It returns what keeps single charts from that, and whether it changed any.
// It stops at the first failed write, so that no chart gets ahead of one with a lower order.
func (t *term) declare(ctx context.Context, existing []v1beta1.Chart, all statements) (held []error, changed bool, err error) {
	byName := map[string]v1beta1.Chart{}
	for _, chart := range existing {
		if chart.Namespace == v1beta1.Namespace {
			byName[chart.Name] = chart
		}
	}
	for _, d := range t.declared {
		current := byName[d.chart.Name]
		delete(byName, d.chart.Name)
		if current.DeletionTimestamp != nil {
			continue
		}
		others := all.opinions(t.Controller, d.chart.Name, func(s stated) string { return s.Config })
		if against := others.against(current.Annotations[v1beta1.ConfigAnnotation], d.digest()); against != "" && t.Confirm == nil {
			held = append(held, about(current, fmt.Errorf("stays as the config of %s has it, which differs from this controller's; give all controllers the same charts", against)))
			continue
		}
		wrote, err := t.write(ctx, d, current)
		if changed = changed || wrote; err != nil {
			return held, changed, about(d.chart, err)
		}
	}
	for _, name := range slices.Sorted(maps.Keys(byName)) {
		chart := byName[name]
		if chart.Annotations[v1beta1.ConfigAnnotation] == "" || chart.DeletionTimestamp != nil {
			continue
		}
		if err := all.mayUninstall(t.Controller, name, t.Confirm != nil); err != nil {
			held = append(held, about(chart, err))
			continue
		}
		t.log.Info("a chart was taken out of the config", "chart", name)
		if err := t.store.Namespace(chart.Namespace).Delete(ctx, name, *metav1.NewPreconditionDeleteOptions(string(chart.UID))); err != nil {
			return held, changed, about(chart, err)
		}
		changed = true
	}
	return held, changed, nil
}

// write creates or corrects one object. current is empty if there is none.
func (t *term) write(ctx context.Context, d declaration, current v1beta1.Chart) (changed bool, err error) {
	next := d.chart
	if current.UID != "" {
		next = current
		next.Spec, next.Labels, next.Annotations = d.chart.Spec, maps.Clone(current.Labels), map[string]string{}
		maps.Copy(next.Annotations, current.Annotations)
		// k0s kept the object in a stack, with a copy of its passwords in an annotation. kubectl makes such a copy too.
		delete(next.Labels, "k0s.k0sproject.io/stack")
		for _, key := range []string{
			"k0s.k0sproject.io/stack-checksum", "k0s.k0sproject.io/last-applied-configuration", corev1.LastAppliedConfigAnnotation, v1beta1.PullPolicyAnnotation,
		} {
			delete(next.Annotations, key)
		}
		maps.Copy(next.Annotations, d.chart.Annotations)
	}
	hadSecret := reflect.DeepEqual(current.Spec.SecretRef(), &v1beta1.SecretRef{Name: next.Name})
	if changed = !reflect.DeepEqual(next, current); changed {
		if next, err = t.store.save(ctx, next); err != nil {
			return false, err
		}
	}
	// Only a chart that fails can have missed its Secret.
	if (len(d.secrets) > 0 || hadSecret) && (changed || !t.secretsKept[next.UID] || next.Status.Error != "") {
		err = t.keepSecret(ctx, next, d.secrets)
		t.secretsKept[next.UID] = err == nil
	}
	return changed, err
}

// keepSecret writes a Secret that has the Chart's name and goes with it.
func (t *term) keepSecret(ctx context.Context, chart v1beta1.Chart, data map[string][]byte) error {
	secrets := t.Client.CoreV1().Secrets(chart.Namespace)
	wanted := &corev1.Secret{Data: data, ObjectMeta: metav1.ObjectMeta{Name: chart.Name, OwnerReferences: []metav1.OwnerReference{
		{APIVersion: v1beta1.Resource.GroupVersion().String(), Kind: v1beta1.Kind, Name: chart.Name, UID: chart.UID},
	}}}
	current, err := secrets.Get(ctx, chart.Name, metav1.GetOptions{})
	switch {
	case apierrors.IsNotFound(err) && len(data) == 0:
		return nil
	case apierrors.IsNotFound(err):
		_, err = secrets.Create(ctx, wanted, metav1.CreateOptions{})
	case err != nil:
	case !slices.ContainsFunc(current.OwnerReferences, func(owner metav1.OwnerReference) bool { return owner.Kind == v1beta1.Kind }):
		err = errors.New("someone else has made one of that name; delete it, or rename the chart")
	case len(data) == 0:
		err = secrets.Delete(ctx, chart.Name, metav1.DeleteOptions{})
	case !reflect.DeepEqual(current.Data, data) || !reflect.DeepEqual(current.OwnerReferences, wanted.OwnerReferences):
		_, err = secrets.Update(ctx, wanted, metav1.UpdateOptions{})
	}
	if err != nil {
		return fmt.Errorf("write the Secret %s with the repository's credentials: %w", chart.Name, err)
	}
	return nil
}

// SameCharts reports whether two configs lead to the same objects.
func SameCharts(a, b k0s.ClusterSpec) bool {
	return reflect.DeepEqual(declarations(a.Extensions.Helm, a.Images.DefaultPullPolicy), declarations(b.Extensions.Helm, b.Images.DefaultPullPolicy))
}
