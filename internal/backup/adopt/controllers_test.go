package adopt

import (
	"log/slog"
	"testing"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes/fake"
	metadatafake "k8s.io/client-go/metadata/fake"

	helm "atoll.dev/atoll/api/helm/v1beta1"
	"atoll.dev/atoll/internal/controlplane/identity"
	"atoll.dev/atoll/internal/host/hosttest"
)

func TestARestoredControllerHasDroppedNoCharts(t *testing.T) {
	client := fake.NewClientset()
	hosttest.Must(t, identity.Registry{Client: client}.SaveController(t.Context(), identity.Controller{Name: "c1"}))
	records := client.CoreV1().ConfigMaps(metav1.NamespaceSystem)
	record, err := records.Get(t.Context(), identity.ControllerRecord("c1"), metav1.GetOptions{})
	hosttest.Must(t, err)
	record.Annotations = map[string]string{helm.StatementAnnotation: `{"charts":{"a":{}}}`}
	_, err = records.Update(t.Context(), record, metav1.UpdateOptions{})
	hosttest.Must(t, err)

	c := Cluster{client: client, meta: metadatafake.NewSimpleMetadataClient(metadatafake.NewTestScheme()), log: slog.New(slog.DiscardHandler)}
	hosttest.Must(t, c.ReplaceControllers(t.Context(), "c1"))
	record, err = records.Get(t.Context(), record.Name, metav1.GetOptions{})
	if hosttest.Must(t, err); len(record.Annotations) > 0 {
		t.Errorf("the record still has %v", record.Annotations)
	}
}
