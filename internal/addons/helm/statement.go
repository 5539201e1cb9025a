package helm

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"strings"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"atoll.dev/atoll/api/helm/v1beta1"
	"atoll.dev/atoll/internal/controlplane/identity"
	"atoll.dev/atoll/internal/health"
)

// statement is what one controller's config says of charts, by the names of their objects.
// The leader reads all of them, so that the cluster does not depend on which controller leads.
type statement struct {
	Charts map[string]stated `json:"charts,omitempty"`
	// Dropped were in this controller's config and were taken out. Nothing else has a chart uninstalled.
	Dropped []string `json:"dropped,omitempty"`
	// Lost were in this controller's config when its file went missing. They stay until it has a file again.
	Lost []string `json:"lost,omitempty"`
}

// stated holds the digests of a chart's settings, and of its archive if the controller has one on its disk.
type stated struct {
	Config  string `json:"config"`
	Archive string `json:"archive,omitempty"`
}

// statements are by controller. One that has made none, or none that can be read, has nil.
type statements map[string]*statement

func (k *Keeper) statements() (all statements, synced bool) {
	if !k.Records.Synced() {
		return nil, false
	}
	all = statements{}
	for _, record := range k.Records.List() {
		if name, ok := identity.ControllerOfRecord(record.Name); ok {
			var s *statement
			if json.Unmarshal([]byte(record.Annotations[v1beta1.StatementAnnotation]), &s) != nil {
				s = nil
			}
			all[name] = s
		}
	}
	return all, true
}

// state puts this controller's statement on its record.
func (k *Keeper) state(ctx context.Context) error {
	all, synced := k.statements()
	if !synced {
		return health.ErrStarting
	}
	before, registered := all[k.Controller]
	if !registered {
		// The record pulls the trigger when it comes.
		return nil
	}
	now := statement{Charts: map[string]stated{}}
	for _, d := range k.declared {
		now.Charts[d.chart.Name] = stated{Config: d.digest(), Archive: k.archives.find(statedSource(d.chart.Spec)).digest}
	}
	// A lost file is not a decision to uninstall.
	if before != nil && k.NoConfigFile {
		now.Lost = slices.Concat(slices.Sorted(maps.Keys(before.Charts)), before.Lost)
	} else if before != nil {
		for _, name := range slices.Concat(slices.Sorted(maps.Keys(before.Charts)), before.Dropped) {
			if _, still := now.Charts[name]; still {
				continue
			}
			if _, err := k.store.get(ctx, v1beta1.Namespace, name); !apierrors.IsNotFound(err) {
				now.Dropped = append(now.Dropped, name)
			}
		}
	}
	if before != nil && maps.Equal(before.Charts, now.Charts) && slices.Equal(before.Dropped, now.Dropped) && slices.Equal(before.Lost, now.Lost) {
		return nil
	}
	text, err := json.Marshal(now)
	if err != nil {
		return err
	}
	patch, err := json.Marshal(map[string]metav1.ObjectMeta{"metadata": {Annotations: map[string]string{v1beta1.StatementAnnotation: string(text)}}})
	if err != nil {
		return err
	}
	_, err = k.Client.CoreV1().ConfigMaps(metav1.NamespaceSystem).Patch(ctx, identity.ControllerRecord(k.Controller), types.MergePatchType, patch, metav1.PatchOptions{})
	return err
}

// opinions are the digests that the other controllers have of one thing. An empty one is no opinion.
type opinions map[string]string

func (all statements) opinions(self, chart string, of func(stated) string) opinions {
	others := opinions{}
	for controller, s := range all {
		if controller != self {
			others[controller] = of(cmp.Or(s, &statement{}).Charts[chart])
		}
	}
	return others
}

// against names the controllers that keep this one from replacing current with its own: those that still have current, unless most have the new one.
func (others opinions) against(current, own string) string {
	var names []string
	agreeing := 1
	for controller, digest := range others {
		if digest == own {
			agreeing++
		} else if digest == current && digest != "" {
			names = append(names, controller)
		}
	}
	if 2*agreeing > len(others)+1 {
		return ""
	}
	slices.Sort(names)
	return strings.Join(names, ", ")
}

// mayUninstall explains why a chart that this controller's config lacks must stay, if it must.
// With one config for all, the other controllers have no say.
func (all statements) mayUninstall(self, chart string, oneConfig bool) error {
	var keeping, lost []string
	dropped := false
	for controller, s := range all {
		_, has := cmp.Or(s, &statement{}).Charts[chart]
		if controller != self && !oneConfig && (has || s == nil) {
			keeping = append(keeping, controller)
		}
		if !oneConfig && s != nil && slices.Contains(s.Lost, chart) {
			lost = append(lost, controller)
		}
		dropped = dropped || s != nil && slices.Contains(s.Dropped, chart)
	}
	slices.Sort(keeping)
	switch {
	case len(keeping) > 0:
		return fmt.Errorf("is not in this controller's config, but stays for %s; give all controllers the same charts, and remove any controller that is gone for good",
			strings.Join(keeping, ", "))
	case !dropped:
		return fmt.Errorf("is in no controller's config, but stays as none was seen to drop it; put it back, or uninstall it with `kubectl -n %s delete chart %s`",
			v1beta1.Namespace, chart)
	case len(lost) > 0:
		slices.Sort(lost)
		return fmt.Errorf("stays for %s, whose config file had it and is now missing or empty; put the file back", strings.Join(lost, ", "))
	}
	return nil
}
