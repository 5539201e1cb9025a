package needs

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/distribution/reference"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	k0s "atoll.dev/atoll/api/k0s/v1beta1"
	"atoll.dev/atoll/internal/addons/charts"
	"atoll.dev/atoll/internal/airgap/oci"
)

// ImagesAnnotation lists images that no pod template shows, such as those that an operator starts.
// It counts on any object, and in a Chart.yaml. Commas or white space part the names.
const ImagesAnnotation = "atoll.dev/images"

// Needs are what must cross the gap.
type Needs struct {
	// Images are sorted by name.
	Images []Image
	// Charts leave out those that the cluster file uploads itself.
	Charts []Chart
}

// Image is one that some pod will ask for.
type Image struct {
	// Name is the full one.
	Name string
	// For names the first object or chart that has it.
	For string
	// AlwaysPulledBy names one that asks the registry even when the node has the image, if there is any.
	AlwaysPulledBy string
}

// Chart is an archive that a release is installed from.
type Chart struct {
	KitName, Name, Version string
	Archive                []byte
}

// Getter returns a chart's archive. The source's files are those of this machine.
type Getter func(ctx context.Context, kitName string, source charts.Source) ([]byte, error)

// Names returns those of the images.
func (n Needs) Names() []string {
	names := make([]string, len(n.Images))
	for i, image := range n.Images {
		names[i] = image.Name
	}
	return names
}

type search struct {
	*Declaration
	get      Getter
	images   map[string]Image
	charts   map[string]Chart
	releases map[string]bool
	problems []error
}

// Find renders the charts and reads the manifests. After an error it still returns all that it could find.
func (d *Declaration) Find(ctx context.Context, get Getter) (Needs, error) {
	s := &search{Declaration: d, get: get, images: map[string]Image{}, charts: map[string]Chart{}, releases: map[string]bool{}}
	helm := d.Config.Spec.Extensions.Helm
	for _, chart := range helm.Charts {
		source, err := charts.FromConfig(helm, chart)
		if err != nil {
			s.problems = append(s.problems, fmt.Errorf("the chart %s: %w", chart.Name, err))
			continue
		}
		s.addRelease(ctx, source, charts.Release{Name: chart.Name, Namespace: chart.Namespace, Values: chart.Values}, d.Config.Spec.Images.DefaultPullPolicy)
	}
	s.addManifests(ctx, d.manifests, "")
	return Needs{
		Images: slices.SortedFunc(maps.Values(s.images), func(a, b Image) int { return strings.Compare(a.Name, b.Name) }),
		Charts: slices.SortedFunc(maps.Values(s.charts), func(a, b Chart) int { return strings.Compare(a.KitName, b.KitName) }),
	}, errors.Join(s.problems...)
}

// addManifests takes the pull policy of the containers that state none. Empty means that of Kubernetes.
func (s *search) addManifests(ctx context.Context, manifests []manifest, policy k0s.PullPolicy) {
	for _, m := range manifests {
		s.addDeclared(m.GetAnnotations(), m.String())
		walk(m.Object, func(image string, stated k0s.PullPolicy) { s.addImage(image, m.String(), cmp.Or(stated, policy)) })
		if isChartResource(m) {
			s.addChartResource(ctx, m, manifests)
		}
	}
}

func (s *search) addDeclared(annotations map[string]string, owner string) {
	for name := range strings.FieldsSeq(strings.ReplaceAll(annotations[ImagesAnnotation], ",", " ")) {
		s.addImage(name, owner, k0s.PullIfNotPresent)
	}
}

func (s *search) addImage(text, owner string, policy k0s.PullPolicy) {
	name, err := oci.FullName(text)
	if err != nil {
		s.problems = append(s.problems, fmt.Errorf("%s: %w", owner, err))
		return
	}
	image := s.images[name.String()]
	image.Name, image.For = name.String(), cmp.Or(image.For, owner)
	if tagged, ok := name.(reference.Tagged); policy == k0s.PullAlways || policy == "" && ok && tagged.Tag() == "latest" {
		image.AlwaysPulledBy = cmp.Or(image.AlwaysPulledBy, owner)
	}
	s.images[image.Name] = image
}

// walk looks for containers and image volumes at any depth, and so also finds the pod templates of custom resources.
func walk(value any, found func(image string, stated k0s.PullPolicy)) {
	report := func(item any, image, policy []string) {
		fields, _ := item.(map[string]any)
		if name, _, _ := unstructured.NestedString(fields, image...); name != "" {
			stated, _, _ := unstructured.NestedString(fields, policy...)
			found(name, k0s.PullPolicy(stated))
		}
	}
	switch value := value.(type) {
	case []any:
		for _, item := range value {
			walk(item, found)
		}
	case map[string]any:
		for _, key := range slices.Sorted(maps.Keys(value)) {
			items, _ := value[key].([]any)
			for _, item := range items {
				switch key {
				case "containers", "initContainers", "ephemeralContainers":
					report(item, []string{"image"}, []string{"imagePullPolicy"})
				case "volumes":
					report(item, []string{"image", "reference"}, []string{"image", "pullPolicy"})
				}
			}
			walk(value[key], found)
		}
	}
}
