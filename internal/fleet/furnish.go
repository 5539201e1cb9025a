package fleet

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"reflect"
	"strings"
	"time"

	admissionv1 "k8s.io/api/admissionregistration/v1"
	corev1 "k8s.io/api/core/v1"
	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"atoll.dev/atoll/api/fleet/v1alpha1"
	kcm "atoll.dev/atoll/api/kcm/v1beta1"
	"atoll.dev/atoll/internal/crd"
	"atoll.dev/atoll/internal/fleet/templates"
	"atoll.dev/atoll/internal/rollout/kube"
)

// HelmRepository stands in for Flux's kind on a manager that has no Flux.
type HelmRepository struct {
	metav1.TypeMeta   `json:",inline"`
	metav1.ObjectMeta `json:"metadata"`

	Spec   json.RawMessage `json:"spec" doc:"url, insecure, secretRef and certSecretRef take effect."`
	Status json.RawMessage `json:"status"`
}

func column(name, path string) crd.Column {
	return crd.Column{Name: name, Type: "string", JSONPath: path}
}

func condition(name, field string) string {
	return fmt.Sprintf(".status.conditions[?(@.type==%q)].%s", name, field)
}

func definitions() []crd.Definition {
	declared := func(t reflect.Type, short, description string, columns ...crd.Column) crd.Definition {
		namespaced := t != reflect.TypeFor[kcm.ProviderTemplate]() && t != reflect.TypeFor[kcm.MultiClusterService]()
		d := crd.Definition{Type: t, Version: kcm.GroupVersion, Namespaced: namespaced, Description: description, Columns: columns}
		d.ShortNames = strings.Fields(short)
		return d
	}
	rendered := func(t reflect.Type, description string, columns ...crd.Column) crd.Definition {
		return crd.Definition{Type: t, Version: v1alpha1.GroupVersion, Namespaced: true, Description: description, Columns: columns}
	}
	valid, why := column("Valid", ".status.valid"), column("ValidationError", ".status.validationError")
	dryRun := column("DryRun", ".spec.dryRun")
	dryRun.Priority = 1
	deployments := declared(reflect.TypeFor[kcm.ClusterDeployment](), "clusterd cld", "One cluster, from a template and its values.", column("Ready", condition(kcm.Ready, "status")),
		column("Services", condition(kcm.ServicesInReadyState, "message")), column("Template", ".spec.template"), column("Messages", condition(kcm.Ready, "message")), dryRun)
	return []crd.Definition{
		deployments,
		declared(reflect.TypeFor[kcm.Credential](), "cred", "Lets the deployments of its namespace use a Secret.", column("Ready", ".status.ready"), column("Description", ".spec.description")),
		declared(reflect.TypeFor[kcm.ClusterTemplate](), "clustertmpl", "A chart that renders a cluster and its machines.", valid, why),
		declared(reflect.TypeFor[kcm.ClusterTemplateChain](), "", "Which templates may follow which.", valid, why),
		declared(reflect.TypeFor[kcm.ProviderTemplate](), "providertmpl", "A chart that is installed on the manager, and makes machines.", valid, why),
		declared(reflect.TypeFor[kcm.ServiceTemplate](), "svctmpl", "Something to install on clusters.", valid, why),
		declared(reflect.TypeFor[kcm.MultiClusterService](), "mcs", "Installs services on the clusters that it selects.", column("Clusters", condition(kcm.ClusterInReadyState, "message"))),
		rendered(reflect.TypeFor[v1alpha1.Cluster](), "What runs on a deployment's machines.",
			column("Ready", ".status.ready"), column("Version", ".status.version"), column("Machines", ".status.machines"), column("Message", ".status.message")),
		rendered(reflect.TypeFor[v1alpha1.MachinePool](), "A number of like machines.", column("Role", ".spec.role"), column("Replicas", ".spec.replicas"), column("Ready", ".status.ready")),
		rendered(reflect.TypeFor[v1alpha1.Machine](), "One host.", column("Role", ".spec.role"), column("State", ".status.infrastructure.state"),
			column("Ready", ".status.node.ready"), column("Address", ".status.infrastructure.address"), column("Place", ".status.infrastructure.place")),
	}
}

// furnish writes what the manager needs in its cluster. Unless rewrite is set, it writes only what is missing.
func furnish(ctx context.Context, own *kube.Client, c client.Client, rewrite bool) error {
	repositories := crd.Definition{Type: reflect.TypeFor[HelmRepository](), Version: templates.RepositoryKind.GroupVersion(), Namespaced: true, Description: "A server of charts."}
	for _, d := range append(definitions(), repositories) {
		have := &metav1.PartialObjectMetadata{}
		have.SetGroupVersionKind(apiextensionsv1.SchemeGroupVersion.WithKind("CustomResourceDefinition"))
		err := c.Get(ctx, client.ObjectKey{Name: d.Resource().GroupResource().String()}, have)
		if apierrors.IsNotFound(err) || err == nil && rewrite && d.Type != repositories.Type && have.DeletionTimestamp == nil {
			err = d.Write(ctx, own.Dynamic)
		}
		if err == nil && rewrite {
			// It is served a moment after it is written.
			err = kube.Until(ctx, 10*time.Second, func(context.Context) error {
				_, err := c.RESTMapper().RESTMapping(d.Version.WithKind(d.Type.Name()).GroupKind())
				return err
			})
		}
		if err != nil {
			return err
		}
	}
	var err error
	for _, object := range append(protection(), &corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: kcm.SystemNamespace}}) {
		failure := c.Get(ctx, client.ObjectKeyFromObject(object), object.DeepCopyObject().(client.Object))
		if apierrors.IsNotFound(failure) {
			failure = c.Create(ctx, object)
		}
		err = errors.Join(err, failure)
	}
	if published := templates.Publish(ctx, c); !apierrors.HasStatusCause(published, corev1.NamespaceTerminatingCause) && !apierrors.IsMethodNotSupported(published) {
		err = errors.Join(err, published)
	}
	return err
}

func keepFurnished(ctx context.Context, o Options, own *kube.Client, c client.Client) error {
	for ticks := time.Tick(o.Period); ; {
		select {
		case <-ctx.Done():
			return nil
		case <-ticks:
		}
		if err := furnish(ctx, own, c, false); err != nil && ctx.Err() == nil {
			o.Log.Warn("cannot keep the fleet's definitions", "error", err)
		}
	}
}

// protection has the API itself refuse a deletion, which could not be taken back.
func protection() []client.Object {
	name := metav1.ObjectMeta{Name: "protect." + v1alpha1.Group}
	deletions := admissionv1.RuleWithOperations{
		Operations: []admissionv1.OperationType{admissionv1.Delete},
		Rule:       admissionv1.Rule{APIGroups: []string{kcm.GroupVersion.Group}, APIVersions: []string{"*"}, Resources: []string{"clusterdeployments"}},
	}
	return []client.Object{
		&admissionv1.ValidatingAdmissionPolicy{ObjectMeta: name, Spec: admissionv1.ValidatingAdmissionPolicySpec{
			MatchConstraints: &admissionv1.MatchResources{ResourceRules: []admissionv1.NamedRuleWithOperations{{RuleWithOperations: deletions}}},
			Validations: []admissionv1.Validation{{
				Expression: fmt.Sprintf("oldObject.metadata.?annotations[?%q].orValue('') != 'true'", v1alpha1.ProtectAnnotation),
				Message:    "it is protected; to destroy its machines, remove the annotation " + v1alpha1.ProtectAnnotation,
			}},
		}},
		&admissionv1.ValidatingAdmissionPolicyBinding{ObjectMeta: name, Spec: admissionv1.ValidatingAdmissionPolicyBindingSpec{
			PolicyName: name.Name, ValidationActions: []admissionv1.ValidationAction{admissionv1.Deny},
		}},
	}
}
