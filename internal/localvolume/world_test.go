package localvolume

import (
	"context"
	"log/slog"
	"os"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/kubernetes/fake"
	"k8s.io/client-go/tools/record"
	storagehelpers "k8s.io/component-helpers/storage/volume"

	"atoll.dev/atoll/internal/host/hosttest"
	"atoll.dev/atoll/internal/host/layout"
	"atoll.dev/atoll/internal/localvolume/volumedir"
	"atoll.dev/atoll/internal/objectevent"
)

const (
	claimUID   = "0123abcd-0123-4567-89ab-0123456789ab"
	volumeName = "pvc-" + claimUID
)

// world is a leader, the nodes w1 and w2, and the claim "rows" that was scheduled to w1. Only w1 has a Keeper.
type world struct {
	*testing.T
	*fake.Clientset
	leader   *Provisioner
	keeper   *Keeper
	recorder *record.FakeRecorder
}

func newWorld(t *testing.T, changes ...func(*corev1.PersistentVolumeClaim, *storagev1.StorageClass)) *world {
	class := newClass(standardClass, true)
	claim := &corev1.PersistentVolumeClaim{
		ObjectMeta: metav1.ObjectMeta{Namespace: "db", Name: "rows", UID: claimUID, Annotations: map[string]string{storagehelpers.AnnSelectedNode: "w1"}},
		Spec:       corev1.PersistentVolumeClaimSpec{StorageClassName: &class.Name, AccessModes: []corev1.PersistentVolumeAccessMode{corev1.ReadWriteOnce}},
	}
	for _, change := range changes {
		change(claim, class)
	}
	node := func(name string) runtime.Object { return &corev1.Node{ObjectMeta: metav1.ObjectMeta{Name: name}} }
	w := &world{T: t, Clientset: fake.NewClientset(class, claim, node("w1"), node("w2")), recorder: record.NewFakeRecorder(100)}
	w.leader = &Provisioner{Client: w, events: objectevent.New(w.recorder)}
	w.keeper = &Keeper{Node: "w1", Client: w, Roots: volumedir.Roots{Paths: layout.Paths{Data: t.TempDir()}}, log: slog.New(slog.DiscardHandler)}
	return w
}

// provisioned has the volume bound, and a file in it.
func provisioned(t *testing.T) *world {
	w := newWorld(t)
	w.settle()
	hosttest.Write(t, w.volume().Spec.Local.Path+"/file", "precious")
	w.editVolume(func(v *corev1.PersistentVolume) { v.Status.Phase = corev1.VolumeBound })
	return w
}

func (w *world) must(_ runtime.Object, err error) {
	w.Helper()
	hosttest.Must(w.T, err)
}

func pointers[L, T any](w *world, list func(context.Context, metav1.ListOptions) (L, error), items func(L) []T) (all []*T) {
	got, err := list(w.Context(), metav1.ListOptions{})
	hosttest.Must(w.T, err)
	for _, item := range items(got) {
		all = append(all, &item)
	}
	return all
}

func (w *world) objects() objects {
	core := w.CoreV1()
	return objects{
		pointers(w, core.Nodes().List, func(l *corev1.NodeList) []corev1.Node { return l.Items }),
		pointers(w, w.StorageV1().StorageClasses().List, func(l *storagev1.StorageClassList) []storagev1.StorageClass { return l.Items }),
		pointers(w, core.PersistentVolumeClaims("").List, func(l *corev1.PersistentVolumeClaimList) []corev1.PersistentVolumeClaim { return l.Items }),
		pointers(w, core.PersistentVolumes().List, func(l *corev1.PersistentVolumeList) []corev1.PersistentVolume { return l.Items }),
	}
}

func (w *world) node(name string) *corev1.Node {
	node, err := w.CoreV1().Nodes().Get(w.Context(), name, metav1.GetOptions{})
	w.must(node, err)
	return node
}

func (w *world) volume() *corev1.PersistentVolume {
	w.Helper()
	volume, err := w.CoreV1().PersistentVolumes().Get(w.Context(), volumeName, metav1.GetOptions{})
	w.must(volume, err)
	return volume
}

func (w *world) editVolume(edit func(*corev1.PersistentVolume)) {
	volume := w.volume()
	edit(volume)
	w.must(w.CoreV1().PersistentVolumes().Update(w.Context(), volume, metav1.UpdateOptions{}))
}

// release deletes the claim, and does the controller manager's part.
func (w *world) release() {
	w.must(nil, w.CoreV1().PersistentVolumeClaims("db").Delete(w.Context(), "rows", metav1.DeleteOptions{}))
	w.editVolume(func(v *corev1.PersistentVolume) { v.Status.Phase = corev1.VolumeReleased })
}

// lead runs the leader once, and returns the nodes with their orders.
func (w *world) lead() map[string]*site {
	sites, err := w.leader.sync(w.Context(), w.objects())
	w.must(nil, err)
	return sites
}

func (w *world) obey(orders Orders) {
	w.keeper.obey(w.Context(), orders)
	w.must(nil, w.keeper.answer(w.Context(), w.node("w1")))
}

func (w *world) settle() {
	for range 5 {
		w.obey(w.lead()["w1"].orders)
	}
}

func (w *world) wantData(want bool) {
	w.Helper()
	if _, err := os.Stat(w.keeper.Roots.Default() + "/" + volumeName + "/data/file"); (err == nil) != want {
		w.Fatalf("whether the data is there should be %t: %v", want, err)
	}
}

func (w *world) wantVolumes(want int) {
	w.Helper()
	if got := w.objects().volumes; len(got) != want {
		w.Fatalf("got %d volumes, want %d", len(got), want)
	}
}

// wantEvent checks that exactly one of the new Events has a text.
func (w *world) wantEvent(part string) {
	w.Helper()
	var all string
	for len(w.recorder.Events) > 0 {
		all += <-w.recorder.Events + "\n"
	}
	if strings.Count(all, part) != 1 {
		w.Fatalf("want %q once in the Events:\n%s", part, all)
	}
}
