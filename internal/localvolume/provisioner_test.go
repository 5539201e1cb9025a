package localvolume

import (
	"encoding/json"
	"fmt"
	"os"
	"slices"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/validation"
	storagehelpers "k8s.io/component-helpers/storage/volume"

	"atoll.dev/atoll/api/k0s/v1beta1"
	"atoll.dev/atoll/internal/health"
	"atoll.dev/atoll/internal/host/hosttest"
	"atoll.dev/atoll/internal/localvolume/nodelabel"
)

type (
	pvc   = corev1.PersistentVolumeClaim
	class = storagev1.StorageClass
)

func TestAVolumeLivesAndDiesWithItsClaim(t *testing.T) {
	w := provisioned(t)
	for name, want := range map[string]bool{"w1": true, "w2": false} {
		if fits := storagehelpers.CheckNodeAffinity(w.volume(), w.node(name).Labels) == nil; fits != want {
			t.Errorf("whether the volume fits %s should be %t", name, want)
		}
	}
	w.settle()
	w.ClearActions()
	w.settle()
	for _, action := range w.Actions() {
		if verb := action.GetVerb(); verb != "list" && verb != "get" {
			t.Errorf("at rest, it did %s on %s", verb, action.GetResource().Resource)
		}
	}
	w.wantData(true)
	w.release()
	w.settle()
	w.wantData(false)
	w.wantVolumes(0)
	if left := w.node("w1").Annotations; len(left) > 0 {
		t.Errorf("the node still says %v", left)
	}
}

func TestWhatCannotBeProvidedGetsAnEvent(t *testing.T) {
	for says, change := range map[string]func(*pvc, *class){
		"cannot be ReadWriteMany":   func(c *pvc, _ *class) { c.Spec.AccessModes = append(c.Spec.AccessModes, corev1.ReadWriteMany) },
		"cannot be ReadOnlyMany":    func(c *pvc, _ *class) { c.Spec.AccessModes[0] = corev1.ReadOnlyMany },
		"cannot be Block":           func(c *pvc, _ *class) { c.Spec.VolumeMode = new(corev1.PersistentVolumeBlock) },
		"leave out dataSource":      func(c *pvc, _ *class) { c.Spec.DataSourceRef = &corev1.TypedObjectReference{Kind: "VolumeSnapshot"} },
		"with a selector":           func(c *pvc, _ *class) { c.Spec.Selector = &metav1.LabelSelector{} },
		"volumeAttributesClassName": func(c *pvc, _ *class) { c.Spec.VolumeAttributesClassName = new("gold") },
		"WaitForFirstConsumer":      func(_ *pvc, c *class) { c.VolumeBindingMode = new(storagev1.VolumeBindingImmediate) },
		`the parameter "nodePath"`:  func(_ *pvc, c *class) { c.Parameters = map[string]string{"nodePath": "/srv"} },
		"not an absolute path":      func(_ *pvc, c *class) { c.Parameters = map[string]string{"path": "srv"} },
	} {
		w := newWorld(t, change)
		w.settle()
		w.wantVolumes(0)
		w.wantEvent(says)
	}
}

func TestOthersClaimsAreLeftAlone(t *testing.T) {
	for name, change := range map[string]func(*pvc, *class){
		"another provisioner's": func(_ *pvc, c *class) { c.Provisioner = "example.com/nfs" },
		"not yet scheduled":     func(c *pvc, _ *class) { c.Annotations = nil },
		"whose volume is lost":  func(c *pvc, _ *class) { c.Spec.VolumeName = volumeName },
		"a populator's":         func(c *pvc, _ *class) { c.Spec.DataSourceRef = &corev1.TypedObjectReference{Kind: "DiskImage"} },
	} {
		if w := newWorld(t, change); len(w.lead()["w1"].orders) > 0 || len(w.recorder.Events) > 0 {
			t.Errorf("a claim that is %s was served", name)
		}
	}
}

func TestAClaimWhoseNodeHasGoneIsScheduledAgain(t *testing.T) {
	w := newWorld(t, func(c *pvc, _ *class) { c.Annotations[storagehelpers.AnnSelectedNode] = "gone" })
	w.lead()
	if left := w.objects().claims[0].Annotations; len(left) > 0 {
		t.Fatalf("it still has %v", left)
	}
}

func TestAMissingDirectoryIsNotMadeAgain(t *testing.T) {
	w := provisioned(t)
	path := w.volume().Spec.Local.Path
	hosttest.Must(t, os.RemoveAll(path))
	w.settle()
	w.wantEvent("on w1, the volume of the claim db/rows is missing from " + path)
	if _, err := os.Stat(path); err == nil {
		t.Fatal("it is there again")
	}
	w.release()
	w.settle()
	w.wantVolumes(0)
}

func TestOnlyAReleasedVolumeIsDeleted(t *testing.T) {
	for name, change := range map[string]func(*world){
		"Retain": func(w *world) {
			w.release()
			w.editVolume(func(v *corev1.PersistentVolume) {
				v.Spec.PersistentVolumeReclaimPolicy = corev1.PersistentVolumeReclaimRetain
			})
		},
		"the claim is not listed": func(w *world) {
			w.must(nil, w.CoreV1().PersistentVolumeClaims("db").Delete(w.Context(), "rows", metav1.DeleteOptions{}))
		},
		"the volume is not listed": func(w *world) {
			w.release()
			w.must(nil, w.CoreV1().PersistentVolumes().Delete(w.Context(), volumeName, metav1.DeleteOptions{}))
		},
		"pointed at a claim": func(w *world) {
			w.editVolume(func(v *corev1.PersistentVolume) { v.Status.Phase = corev1.VolumeReleased })
		},
		"made available": func(w *world) {
			w.release()
			w.editVolume(func(v *corev1.PersistentVolume) { v.Spec.ClaimRef.UID = "" })
		},
		"another volume has its directory": func(w *world) {
			w.release()
			rescue := &corev1.PersistentVolume{ObjectMeta: metav1.ObjectMeta{Name: "rescue"}, Spec: w.volume().Spec}
			w.must(w.CoreV1().PersistentVolumes().Create(w.Context(), rescue, metav1.CreateOptions{}))
		},
		"a backup was restored": func(w *world) {
			w.release()
			w.must(nil, SpareAfterRestore(w.Context(), w))
		},
	} {
		t.Run(name, func(t *testing.T) {
			w := provisioned(t)
			change(w)
			w.settle()
			w.wantData(true)
		})
	}
}

func TestARestoreChangesNothingForVolumesInUse(t *testing.T) {
	w := provisioned(t)
	w.must(nil, SpareAfterRestore(t.Context(), w))
	w.release()
	w.settle()
	w.wantData(false)
}

func TestAnOrderOutOfABackupDeletesNothing(t *testing.T) {
	w := provisioned(t)
	w.release()
	w.obey(w.lead()["w1"].orders)
	inBackup := w.lead()["w1"].orders
	if order := inBackup[volumeName]; order.Action != remove || order.Token == "" {
		t.Fatalf("the order is %+v", order)
	}
	// Someone has rescued the volume before the node got that order.
	w.obey(Orders{})
	w.obey(inBackup)
	w.obey(inBackup)
	w.wantData(true)
}

func (w *world) says(node string, a answer) {
	n := w.node(node)
	data, _ := json.Marshal(answers{volumeName: a})
	n.Annotations = map[string]string{answersAnnotation: string(data)}
	w.must(w.CoreV1().Nodes().Update(w.Context(), n, metav1.UpdateOptions{}))
}

func TestANodeSpeaksOnlyForItsOwnVolumes(t *testing.T) {
	w := newWorld(t)
	w.says("w2", answer{State: created, Path: "/srv/" + volumeName + "/data"})
	w.says("w1", answer{State: created, Path: "/etc"})
	w.lead()
	w.wantVolumes(0)
	w.wantEvent("not where atoll would put")

	w = provisioned(t)
	w.says("w1", answer{State: deleted})
	w.lead()
	w.release()
	w.says("w1", answer{})
	w.says("w2", answer{State: deleted, Token: "x"})
	if sites := w.lead(); len(sites["w2"].orders) > 0 || sites["w1"].orders[volumeName].Token != "" {
		t.Fatalf("w1 is told %v, and w2 %v", sites["w1"].orders, sites["w2"].orders)
	}
	w.wantVolumes(1)
}

func TestANodeCannotHoldUpAnothersDeletion(t *testing.T) {
	w := provisioned(t)
	theirs := newVolume("pvc-theirs", "w2", w.volume().Spec.Local.Path+"/pvc-theirs/data", &pvc{}, &class{})
	w.must(w.CoreV1().PersistentVolumes().Create(t.Context(), theirs, metav1.CreateOptions{}))
	w.release()
	w.settle()
	w.wantData(false)
}

func TestNoVolumeIsMadeWhereADiskIsMissing(t *testing.T) {
	const other = "pvc-ffffffff-0123-4567-89ab-0123456789ab"
	w := newWorld(t)
	orders := func(root, configured string) Orders {
		return Orders{volumeName: {Action: create, Root: configured}, other: {Action: keep, Path: root + "/" + other + "/data"}}
	}
	disk := t.TempDir() + "/volumes"
	w.obey(orders(disk, disk+"/"))
	hosttest.WantText(t, w.keeper.said[volumeName].Message, disk+" is gone", "mount its disk")

	// A wiped host takes new volumes at once.
	w.obey(orders(w.keeper.Roots.Default(), ""))
	if said := w.keeper.said; said[volumeName].State != created || said[other].State != failed {
		t.Fatal(said)
	}
}

func TestAVolumeWaitsForItsNodeUntilItIsDeleted(t *testing.T) {
	w := provisioned(t)
	w.release()
	w.must(nil, w.CoreV1().Nodes().Delete(t.Context(), "w1", metav1.DeleteOptions{}))
	w.lead()
	w.wantEvent("w1 is not in the cluster")
	before := w.volume().Finalizers
	w.editVolume(func(v *corev1.PersistentVolume) { v.DeletionTimestamp = new(metav1.Now()) })
	w.lead()
	if after := w.volume().Finalizers; len(before) != 1 || len(after) > 0 {
		t.Fatalf("the finalizers were %v and are %v", before, after)
	}
}

func TestClasses(t *testing.T) {
	on := v1beta1.LocalStorage{Enabled: true}
	legacy := func(isDefault bool) v1beta1.Extensions {
		return v1beta1.Extensions{Storage: v1beta1.StorageExtension{Type: v1beta1.OpenEBSLocalStorage, CreateDefaultStorageClass: isDefault}}
	}
	for _, c := range []struct {
		spec   v1beta1.ClusterSpec
		change func(*pvc, *class)
		want   string
	}{
		{v1beta1.ClusterSpec{LocalStorage: on}, func(_ *pvc, c *class) { c.Annotations = nil }, "local-path=true"},
		{v1beta1.ClusterSpec{LocalStorage: on}, func(_ *pvc, c *class) { c.Annotations[defaultAnnotation] = "false" }, "local-path=false"},
		{v1beta1.ClusterSpec{LocalStorage: on}, func(_ *pvc, c *class) { c.Name = "copy" }, "copy=true local-path="},
		{v1beta1.ClusterSpec{LocalStorage: on}, func(_ *pvc, c *class) { c.Provisioner = "rancher.io/local-path" }, "local-path=true warning"},
		{v1beta1.ClusterSpec{}, func(*pvc, *class) {}, "local-path="},
		{v1beta1.ClusterSpec{}, func(_ *pvc, c *class) { c.Labels = nil }, "local-path=true"},
		{v1beta1.ClusterSpec{Extensions: legacy(false)}, func(*pvc, *class) {}, "local-path= openebs-hostpath="},
		{v1beta1.ClusterSpec{Extensions: legacy(true), LocalStorage: on}, func(*pvc, *class) {}, "local-path= openebs-hostpath=true"},
	} {
		w := newWorld(t, c.change)
		w.leader.Spec = c.spec
		err := w.leader.syncClasses(t.Context(), w.objects().classes)
		var got []string
		for _, class := range w.objects().classes {
			got = append(got, fmt.Sprint(class.Name, "=", class.Annotations[defaultAnnotation]))
		}
		if slices.Sort(got); health.IsWarning(err) {
			got, err = append(got, "warning"), nil
		}
		if err != nil || strings.Join(got, " ") != c.want {
			t.Errorf("got %q and %v, want %q", got, err, c.want)
		}
	}
}

func TestLongNodeNamesFitALabel(t *testing.T) {
	long := strings.Repeat("a.", 100)
	a, b := nodelabel.Value(long+"a"), nodelabel.Value(long+"b")
	if problems := validation.IsValidLabelValue(a); len(problems) > 0 || a == b {
		t.Fatalf("got %s and %s: %v", a, b, problems)
	}
}
