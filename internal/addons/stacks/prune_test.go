package stacks

import (
	"context"
	"errors"
	"log/slog"
	"os"
	"slices"
	"testing"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	corev1client "k8s.io/client-go/kubernetes/typed/core/v1"
	"k8s.io/client-go/metadata"

	"atoll.dev/atoll/internal/host/hosttest"
)

// fullCluster has every object, with the label of the stack "s".
type fullCluster struct {
	metadata.ResourceInterface
	deleted []string
}

func (c *fullCluster) Resource(schema.GroupVersionResource) metadata.Getter { return c }
func (c *fullCluster) Namespace(string) metadata.ResourceInterface          { return c }

func (c *fullCluster) Get(context.Context, string, metav1.GetOptions, ...string) (*metav1.PartialObjectMetadata, error) {
	return &metav1.PartialObjectMetadata{ObjectMeta: metav1.ObjectMeta{Labels: map[string]string{stackLabel: "s"}}}, nil
}

func (c *fullCluster) Delete(_ context.Context, name string, _ metav1.DeleteOptions, _ ...string) error {
	c.deleted = append(c.deleted, name)
	return nil
}

type recordSink struct {
	corev1client.ConfigMapInterface
}

func (recordSink) Create(_ context.Context, cm *corev1.ConfigMap, _ metav1.CreateOptions) (*corev1.ConfigMap, error) {
	return cm, nil
}

// pruned returns what is deleted once the files of "s" state nothing.
func pruned(t *testing.T, h *history, records map[string]record, unread []string) []string {
	cluster, kinds := &fullCluster{}, []schema.GroupVersionKind{}
	var versions []schema.GroupVersion
	for _, r := range records {
		for _, o := range r.Objects {
			kind := o.groupKind().WithVersion("v1")
			if kinds = append(kinds, kind); !slices.Contains(versions, kind.GroupVersion()) {
				versions = append(versions, kind.GroupVersion())
			}
		}
	}
	mapper := meta.NewDefaultRESTMapper(versions)
	for _, kind := range kinds {
		mapper.Add(kind, meta.RESTScopeNamespace)
	}
	leader := &term{
		ctx: t.Context(), log: slog.New(slog.DiscardHandler), configMaps: recordSink{}, objects: cluster,
		mapper: mapper, mapperFresh: true, records: records, states: map[ref]*state{}, unread: unread,
	}
	t.Log(errors.Join(leader.prune(stack{"s", &stackCopy{}, h}, nil, nil)...))
	return cluster.deleted
}

func TestANamespaceOrCRDTakesNoKeptObjectWithIt(t *testing.T) {
	shop, tills := ref{Kind: "Namespace", Name: "shop"}, ref{definitionKind.Group, definitionKind.Kind, "", "tills.shop.test"}
	till, cart := ref{"shop.test", "Till", "shop", "one"}, ref{"shop.test", "Cart", "yard", "two"}
	all, holders := []ref{shop, tills, till}, []ref{shop, tills}
	for name, c := range map[string]struct {
		stated, own, others []ref
		want                []string
	}{
		"all leave together":            {all, all, []ref{cart}, []string{"one", "shop", "tills.shop.test"}},
		"of a stack that is not here":   {holders, holders, []ref{till}, nil},
		"of another controller's files": {holders, all, nil, nil},
	} {
		records := map[string]record{"s": {Objects: c.own}, "other": {Objects: c.others}}
		if got := pruned(t, &history{Digest: "now", Stated: c.stated}, records, nil); !slices.Equal(got, c.want) {
			t.Errorf("%s: deleted %q, want %q", name, got, c.want)
		}
	}
}

func TestARenamedDirectoryThatIsNotAppliedKeepsItsObjects(t *testing.T) {
	whole := asYAML("a") + "---\n" + asYAML("b")
	for _, c := range []struct {
		to, text string
		want     []string
	}{
		{"my stack", whole, nil},
		{"helm", whole, nil},
		{"broken", whole + " b: [\n", nil},
		{"without-b", asYAML("a") + "---\n" + asYAML("b2") + " c: [\n", []string{"b"}},
	} {
		s := newSite(t)
		must(t, os.Rename(s.path("s"), s.path(c.to)))
		hosttest.Write(t, s.path(c.to+"/a.yaml"), c.text)
		shelf := openShelf(s.path(""), s.path("../stacks.json"), s.clusterID, func(name string) bool { return name == "helm" })
		shelf.scan()
		h := shelf.memory.Stacks["s"]
		if got := pruned(t, h, map[string]record{"s": {Objects: h.Stated}}, shelf.unread); !slices.Equal(got, c.want) {
			t.Errorf("%s: deleted %q, want %q", c.to, got, c.want)
		}
	}
}
