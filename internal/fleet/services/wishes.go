// Package services installs what deployments and MultiClusterServices ask for on the clusters.
package services

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"

	kcm "atoll.dev/atoll/api/kcm/v1beta1"
	"atoll.dev/atoll/internal/fleet/templates"
)

// wish is one service that somebody wants on a cluster.
type wish struct {
	kcm.Service
	// source is the MultiClusterService, or empty for the deployment itself. home is where its templates and values are.
	source, home string
	priority     int
	mode         string
	// after names the MultiClusterServices whose services come first.
	after []string
}

func fullName(name kcm.ServiceName) kcm.ServiceName {
	name.Namespace = cmp.Or(name.Namespace, metav1.NamespaceDefault)
	return name
}

func selects(m *kcm.MultiClusterService, has map[string]string) (bool, error) {
	selector, err := metav1.LabelSelectorAsSelector(&m.Spec.ClusterSelector)
	return err == nil && !selector.Empty() && selector.Matches(labels.Set(has)), err
}

// wishes has one for each release: that of the highest priority, and among equals the deployment's or the first by name.
func wishes(d *kcm.ClusterDeployment, clusterLabels map[string]string, multis []*kcm.MultiClusterService) (all []wish) {
	add := func(spec kcm.ServiceSpec, like wish) {
		for _, service := range spec.Services {
			like.Service, like.priority, like.mode = service, cmp.Or(spec.Priority, 100), spec.SyncMode
			like.ServiceName = fullName(service.ServiceName)
			switch i := slices.IndexFunc(all, func(w wish) bool { return w.ServiceName == like.ServiceName }); {
			case service.Disable:
			case i < 0:
				all = append(all, like)
			case like.priority > all[i].priority:
				all[i] = like
			}
		}
	}
	add(d.Spec.ServiceSpec, wish{home: d.Namespace})
	for _, m := range slices.SortedFunc(slices.Values(multis), func(a, b *kcm.MultiClusterService) int { return cmp.Compare(a.Name, b.Name) }) {
		if selected, _ := selects(m, clusterLabels); selected && m.DeletionTimestamp == nil {
			add(m.Spec.ServiceSpec, wish{source: m.Name, home: kcm.SystemNamespace, after: m.Spec.DependsOn})
		}
	}
	return all
}

// awaits names what must be deployed before a wish is.
func (w wish) awaits(all []wish, have []kcm.ServiceStatus) string {
	deployed := func(name kcm.ServiceName) bool {
		return slices.ContainsFunc(have, func(s kcm.ServiceStatus) bool { return s.ServiceName == name && s.State == kcm.ServiceDeployed })
	}
	for _, name := range w.DependsOn {
		if !deployed(fullName(name)) {
			return "the service " + name.Name
		}
	}
	for _, source := range w.after {
		theirs := slices.DeleteFunc(slices.Clone(all), func(other wish) bool { return other.source != source })
		if len(theirs) == 0 || slices.ContainsFunc(theirs, func(other wish) bool { return !deployed(other.ServiceName) }) {
			return "the MultiClusterService " + source
		}
	}
	return ""
}

const defaultTimeout = 10 * time.Minute

// timeoutOf returns that of the first options that have one.
func timeoutOf(options ...json.RawMessage) (time.Duration, error) {
	for _, text := range options {
		var known struct{ Timeout *metav1.Duration }
		if text != nil && json.Unmarshal(text, &known) != nil || known.Timeout != nil && known.Timeout.Duration <= 0 {
			return 0, errors.New("helmOptions.timeout is no length of time; write it like 10m")
		} else if known.Timeout != nil {
			return known.Timeout.Duration, nil
		}
	}
	return defaultTimeout, nil
}

// Notices names the settings that take no effect.
func Notices(spec kcm.ServiceSpec) (all []string) {
	note := func(given bool, field string) {
		if given {
			all = append(all, "spec.serviceSpec."+field+" has no effect")
		}
	}
	note(spec.Provider != nil, "provider")
	note(spec.StopOnConflict, "stopOnConflict")
	note(spec.ContinueOnError, "continueOnError")
	note(spec.Reload, "reload")
	note(spec.SyncMode == kcm.DriftDetection, "syncMode is taken as Continuous: drift detection")
	for i, s := range spec.Services {
		at := fmt.Sprintf("services[%d].", i)
		note(s.Version != "", at+"version")
		note(s.TemplateChain != "", at+"templateChain")
		all = append(all, templates.OptionNotices("spec.serviceSpec."+at, s.HelmOptions)...)
	}
	return all
}

// Condition counts a deployment's services.
func Condition(d *kcm.ClusterDeployment) metav1.Condition {
	c := metav1.Condition{Type: kcm.ServicesInReadyState, Status: metav1.ConditionTrue, Reason: kcm.Succeeded, ObservedGeneration: d.Generation}
	states := map[kcm.ServiceName]kcm.ServiceState{}
	for _, w := range wishes(d, nil, nil) {
		states[w.ServiceName] = kcm.ServicePending
	}
	for _, s := range d.Status.Services {
		states[s.ServiceName] = s.State
	}
	var deployed int
	for _, state := range states {
		switch {
		case state == kcm.ServiceDeployed:
			deployed++
		case d.Spec.DryRun:
		case state == kcm.ServiceFailed || c.Reason == kcm.Failed:
			c.Status, c.Reason = metav1.ConditionFalse, kcm.Failed
		default:
			c.Status, c.Reason = metav1.ConditionFalse, kcm.Progressing
		}
	}
	c.Message = fmt.Sprintf("%d/%d", deployed, len(states))
	return c
}
