package admin

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/client-go/dynamic"
	"k8s.io/client-go/kubernetes"

	"atoll.dev/atoll/internal/controlplane"
	"atoll.dev/atoll/internal/controlplane/clusterconfig"
	"atoll.dev/atoll/internal/controlplane/identity"
	"atoll.dev/atoll/internal/host/layout"
)

// Three controllers may restart their API servers one after the other.
const verdictWait = 5 * time.Minute

// DynamicConfig is the ClusterConfig object, as this controller follows it.
type DynamicConfig struct {
	controller string
	client     kubernetes.Interface
	objects    dynamic.ResourceInterface
}

// OpenDynamicConfig fails unless this host is a running controller that follows the object.
func OpenDynamicConfig(ctx context.Context, paths layout.Paths) (DynamicConfig, error) {
	s, err := runningController(ctx, paths)
	if err != nil {
		return DynamicConfig{}, err
	}
	config, err := RESTConfig(paths)
	if err != nil {
		return DynamicConfig{}, err
	}
	client, clientErr := kubernetes.NewForConfig(config)
	objects, objectsErr := dynamic.NewForConfig(config)
	if err := errors.Join(clientErr, objectsErr); err != nil {
		return DynamicConfig{}, err
	}
	records, err := identity.Registry{Client: client}.Load(ctx)
	if err != nil {
		return DynamicConfig{}, Explain(err)
	}
	name, err := controlplane.NameIn(paths)
	if err != nil {
		return DynamicConfig{}, err
	}
	i := slices.IndexFunc(records.Controllers, func(c identity.Controller) bool { return c.Name == name })
	if i < 0 {
		return DynamicConfig{}, errors.New("this controller has not finished starting; `atoll status` says what it waits for")
	}
	if !records.Controllers[i].DynamicConfig {
		return DynamicConfig{}, fmt.Errorf("this controller runs without --enable-dynamic-config; edit %s on each controller and restart it, or give them all that flag",
			s.K0sVars.StartupConfigPath)
	}
	return DynamicConfig{name, client, objects.Resource(clusterconfig.Resource).Namespace(clusterconfig.Namespace)}, nil
}

// Revision changes with the object's spec.
type Revision struct {
	uid        types.UID
	generation string
}

// Revision returns the object's current one.
func (d DynamicConfig) Revision(ctx context.Context) (Revision, error) {
	object, err := d.objects.Get(ctx, clusterconfig.Name, metav1.GetOptions{})
	if err != nil {
		return Revision{}, Explain(err)
	}
	return Revision{object.GetUID(), strconv.FormatInt(object.GetGeneration(), 10)}, nil
}

// AwaitVerdict returns what this controller says of the object, or a later revision of it. It fails if the controller refuses that.
func (d DynamicConfig) AwaitVerdict(ctx context.Context) (string, error) {
	var verdict corev1.Event
	if err := wait.PollUntilContextTimeout(ctx, 250*time.Millisecond, verdictWait, true, func(ctx context.Context) (bool, error) {
		// The API server may be restarting with the new settings.
		revision, revisionErr := d.Revision(ctx)
		events, err := d.client.CoreV1().Events(clusterconfig.Namespace).List(ctx, metav1.ListOptions{FieldSelector: clusterconfig.EventSelector})
		if revisionErr == nil && err == nil {
			for _, event := range events.Items {
				if event.Source.Host == d.controller && revision == (Revision{event.InvolvedObject.UID, event.Annotations[clusterconfig.GenerationAnnotation]}) {
					verdict = event
				}
			}
		}
		return verdict.Reason != "", nil
	}); err != nil {
		return "", fmt.Errorf("the object is saved, but this controller has not taken it up; `atoll status` says why: %w", err)
	}
	if verdict.Reason != clusterconfig.ReasonSuccess {
		return "", fmt.Errorf("the object is saved, but %s\nrun `atoll config edit` again to correct it", verdict.Message)
	}
	return verdict.Message, nil
}
