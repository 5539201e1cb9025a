package deployment

import (
	"bufio"
	"bytes"
	"context"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"maps"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/validation"
	kubeyaml "k8s.io/apimachinery/pkg/util/yaml"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/yaml"

	"atoll.dev/atoll/api/fleet/v1alpha1"
	kcm "atoll.dev/atoll/api/kcm/v1beta1"
	"atoll.dev/atoll/internal/addons/charts"
	"atoll.dev/atoll/internal/fleet/objects"
	"atoll.dev/atoll/internal/fleet/templates"
)

// rendering is all that a template has made of a deployment. Nobody changes one.
type rendering struct {
	// from stands for the chart and the values.
	from     [sha256.Size]byte
	cluster  *v1alpha1.Cluster
	pools    []*v1alpha1.MachinePool
	machines []*v1alpha1.Machine
}

func (r rendering) makes() (all []v1alpha1.Make) {
	for _, pool := range r.pools {
		if pool.Spec.Replicas > 0 {
			all = append(all, pool.Spec.Make)
		}
	}
	for _, m := range r.machines {
		all = append(all, m.Spec.Make)
	}
	return all
}

func (k *Keeper) render(ctx context.Context, d *kcm.ClusterDeployment, t *kcm.ClusterTemplate, identity corev1.ObjectReference) (r rendering, err error) {
	archive, _, chartErr := k.Chart(ctx, t.Namespace, t.Spec.Helm, t.Status.ChartDigest)
	values, valuesErr := valuesOf(d, identity)
	providers, providersErr := templates.Providers(ctx, k)
	if err := errors.Join(refusals(d.Spec), chartErr, valuesErr, providersErr); err != nil {
		return r, err
	}
	from := sha256.Sum256(slices.Concat(archive, values))
	if last, _ := k.renderings.Load(client.ObjectKeyFromObject(d)); last != nil && last.(rendering).from == from {
		r = last.(rendering)
	} else if r, err = renderChart(archive, client.ObjectKeyFromObject(d), values, identity.Name); err == nil {
		r.from, err = from, k.Check(r.cluster, r.makes())
	}
	if err != nil {
		return r, err
	}
	k.renderings.Store(client.ObjectKeyFromObject(d), r)
	for _, m := range r.makes() {
		if !slices.Contains(providers, templates.InfrastructurePrefix+m.Provider) {
			return r, fmt.Errorf("no valid ProviderTemplate offers %s%s", templates.InfrastructurePrefix, m.Provider)
		}
	}
	return r, nil
}

func refusals(spec kcm.DeploymentSpec) (err error) {
	if spec.IPAMClaim != nil {
		err = errors.New("spec.ipamClaim is not supported; give the addresses in the template's values")
	}
	if spec.ClusterAuth+spec.DataSource+spec.AuditPolicy != "" {
		err = errors.Join(err, errors.New("spec.clusterAuth, dataSource and auditPolicy are not supported; give the API server's flags and the datastore in the template's values"))
	}
	return err
}

// valuesOf adds what k0rdent does.
func valuesOf(d *kcm.ClusterDeployment, identity corev1.ObjectReference) (_ []byte, err error) {
	values := map[string]json.RawMessage{}
	if d.Spec.Config != nil {
		if err := json.Unmarshal(d.Spec.Config, &values); err != nil {
			return nil, fmt.Errorf("spec.config: %w", err)
		}
	}
	if own := string(values["clusterLabels"]); (own == "" || own == "{}") && len(d.Labels) > 0 {
		values["clusterLabels"], _ = json.Marshal(d.Labels) // Those types cannot fail.
	}
	if delete(values, "clusterIdentity"); identity.Name != "" {
		values["clusterIdentity"], _ = json.Marshal(identity)
	}
	return json.Marshal(values)
}

// renderChart takes only the fleet's own kinds, and only for this cluster. A chart has no other power over the manager.
func renderChart(archive []byte, key client.ObjectKey, values []byte, identity string) (r rendering, err error) {
	text, err := charts.Render(archive, charts.Release{Name: key.Name, Namespace: key.Namespace, Values: string(values)})
	if err != nil {
		return r, err
	}
	var problems []error
	seen := map[string]bool{}
	for documents := kubeyaml.NewYAMLReader(bufio.NewReader(bytes.NewReader(text))); ; {
		document, err := documents.Read()
		if errors.Is(err, io.EOF) {
			break
		}
		var head metav1.PartialObjectMetadata
		if err := errors.Join(err, yaml.Unmarshal(document, &head)); err != nil {
			return r, fmt.Errorf("the template renders what is no YAML: %w", err)
		} else if head.Kind+head.APIVersion+head.Name == "" {
			continue
		}
		name := head.Kind + " " + head.Name
		if err := r.add(head, document, key, identity); err != nil {
			problems = append(problems, fmt.Errorf("the template's %s: %w", name, err))
		} else if seen[name] {
			problems = append(problems, fmt.Errorf("the template renders the %s twice", name))
		}
		seen[name] = true
	}
	if len(problems) > 0 {
		return r, errors.Join(problems[:min(3, len(problems))]...)
	} else if r.cluster == nil {
		return r, errors.New("the template renders no Cluster, so nothing is changed")
	}
	layout, err := json.Marshal([]any{r.pools, r.machines})
	if r.cluster.Spec.Layout = fmt.Sprintf("%.8x", sha256.Sum256(layout)); err != nil {
		return r, err
	}
	return r, v1alpha1.CheckControllers(r.pools, r.machines)
}

func (r *rendering) add(head metav1.PartialObjectMetadata, document []byte, key client.ObjectKey, identity string) (err error) {
	var meta *metav1.ObjectMeta
	var made *v1alpha1.Make
	switch group := head.GroupVersionKind().Group; {
	case strings.HasSuffix(group, "cluster.x-k8s.io"):
		return fmt.Errorf("it is a kind of Cluster API, which does not run here; render Cluster, MachinePool and Machine of %s, as the built-in templates do", v1alpha1.GroupVersion)
	case head.Namespace != "" && head.Namespace != key.Namespace:
		return fmt.Errorf("it is for the namespace %s, and a template has only its deployment's", head.Namespace)
	case head.GroupVersionKind() == v1alpha1.GroupVersion.WithKind("Cluster") && head.Name == key.Name:
		r.cluster = &v1alpha1.Cluster{}
		err, meta = yaml.UnmarshalStrict(document, r.cluster), &r.cluster.ObjectMeta
	case head.GroupVersionKind() == v1alpha1.GroupVersion.WithKind("MachinePool"):
		pool := &v1alpha1.MachinePool{}
		if err, meta, made = yaml.UnmarshalStrict(document, pool), &pool.ObjectMeta, &pool.Spec.Make; len(head.Name) > 57 || pool.Spec.Replicas < 0 {
			return errors.New("its name may have up to 57 characters, and replicas cannot be negative")
		}
		r.pools = append(r.pools, pool)
	case head.GroupVersionKind() == v1alpha1.GroupVersion.WithKind("Machine"):
		m := &v1alpha1.Machine{}
		if err, meta, made = yaml.UnmarshalStrict(document, m), &m.ObjectMeta, &m.Spec.Make; m.Spec.Pool != "" {
			return errors.New("a pool makes its own machines; remove spec.pool")
		}
		r.machines = append(r.machines, m)
	default:
		return fmt.Errorf("a template renders only MachinePool, Machine, and one Cluster named %s, all of %s; a ServiceTemplate puts other objects on the cluster", key.Name, v1alpha1.GroupVersion)
	}
	switch {
	case err != nil:
		return err
	case len(validation.IsDNS1123Label(head.Name)) > 0:
		return errors.New("its name must be up to 63 lower-case letters, digits and dashes")
	case made != nil && made.Cluster != key.Name:
		return fmt.Errorf("spec.cluster must be %s", key.Name)
	case made != nil:
		made.Identity = identity
	}
	labels := objects.Labels(key.Name)
	for name, value := range meta.Labels {
		if labels[name] == "" {
			labels[name] = value
		}
	}
	maps.DeleteFunc(meta.Annotations, func(name, _ string) bool { return strings.HasPrefix(name, v1alpha1.Group+"/") })
	*meta = metav1.ObjectMeta{Namespace: key.Namespace, Name: head.Name, Labels: labels, Annotations: meta.Annotations}
	return nil
}
