package e2e

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"syscall"
	"testing"

	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"atoll.dev/atoll/internal/lab"
	"atoll.dev/atoll/internal/localvolume"
	"atoll.dev/atoll/internal/localvolume/nodelabel"
)

// volumeSite is a controller and a worker, on which the claim "rows" has a file.
type volumeSite struct {
	cluster
	worker host
	rows   string
}

func newVolumeSite(t *testing.T) *volumeSite {
	s := newSite(t)
	c1, w1 := s.host(t, lab.HostSpec{Name: "c1"}), s.host(t, lab.HostSpec{Name: "w1"})
	c1.write(t, configFile, "spec: {localStorage: {enabled: true}, extensions: {storage: {type: openebs_local_storage}}}")
	v := &volumeSite{cluster: found(t, c1, "controller", "--disable-components=metrics-server"), worker: w1}
	v.join(t, w1)
	v.volumeClaim(t, "rows", "")
	v.volumePod(t, "writer", "rows", "echo precious > /data/file")
	v.awaitVolumePod(t, "writer", "")
	v.rows = v.awaitVolume(t, "rows").Spec.Local.Path
	return v
}

func TestLocalVolumes(t *testing.T) {
	t.Parallel()
	v := newVolumeSite(t)
	t.Run("ForThePodAlone", v.forThePodAlone)
	t.Run("DeleteAndRetain", v.deleteAndRetain)
	t.Run("WhatCannotBeDone", v.whatCannotBeDone)
	t.Run("TheUsersDefaultWins", v.usersDefaultWins)
	t.Run("ANodeCannotTakeAnothersLabel", v.labelIsGuarded)
	t.Run("RebootWithoutTheAPIAndTheDirectory", v.rebootWithoutDirectory)
}

func TestLocalVolumesOutlastTheCluster(t *testing.T) {
	t.Parallel()
	v, step := newVolumeSite(t), steps(t)
	step("ARestoredDeletionIsCancelled", v.restoredDeletion)
	step("SwitchedOff", v.switchedOff)
	step("Reset", v.reset)
}

// volumeClaim makes a claim of a class, or of the default one.
func (c cluster) volumeClaim(t *testing.T, name, class string, changes ...func(*corev1.PersistentVolumeClaim)) {
	t.Helper()
	claim := &corev1.PersistentVolumeClaim{ObjectMeta: metav1.ObjectMeta{Name: name}, Spec: corev1.PersistentVolumeClaimSpec{
		AccessModes: []corev1.PersistentVolumeAccessMode{corev1.ReadWriteOnce},
		Resources:   corev1.VolumeResourceRequirements{Requests: corev1.ResourceList{corev1.ResourceStorage: resource.MustParse("1Gi")}},
	}}
	if class != "" {
		claim.Spec.StorageClassName = &class
	}
	for _, change := range changes {
		change(claim)
	}
	must(t, errorOf(c.CoreV1().PersistentVolumeClaims(namespace).Create(t.Context(), claim, metav1.CreateOptions{})))
}

// volumeOn does the scheduler's part, which spares a pod.
func volumeOn(node host) func(*corev1.PersistentVolumeClaim) {
	return func(claim *corev1.PersistentVolumeClaim) {
		claim.Annotations = map[string]string{"volume.kubernetes.io/selected-node": node.Name()}
	}
}

func (c cluster) awaitVolume(t *testing.T, claimName string) (volume *corev1.PersistentVolume) {
	t.Helper()
	eventually(t, func() error {
		claim, err := c.CoreV1().PersistentVolumeClaims(namespace).Get(t.Context(), claimName, metav1.GetOptions{})
		if err != nil || claim.Status.Phase != corev1.ClaimBound {
			return errors.Join(err, fmt.Errorf("the claim %s is not bound", claimName))
		}
		volume, err = c.CoreV1().PersistentVolumes().Get(t.Context(), claim.Spec.VolumeName, metav1.GetOptions{})
		return err
	})
	return volume
}

// volumePod runs a script as the user 1000 with the fsGroup 2000, and a claim at /data.
func (c cluster) volumePod(t *testing.T, name, claim, script string) {
	t.Helper()
	pod := &corev1.Pod{ObjectMeta: metav1.ObjectMeta{Name: name}, Spec: corev1.PodSpec{
		RestartPolicy: corev1.RestartPolicyNever, TerminationGracePeriodSeconds: new(int64),
		SecurityContext: &corev1.PodSecurityContext{RunAsUser: new(int64(1000)), FSGroup: new(int64(2000))},
		Volumes:         []corev1.Volume{{Name: "data", VolumeSource: corev1.VolumeSource{PersistentVolumeClaim: &corev1.PersistentVolumeClaimVolumeSource{ClaimName: claim}}}},
		Containers: []corev1.Container{{
			Name: "shell", Image: "atoll.test/nginx:1", ImagePullPolicy: corev1.PullNever, Command: []string{"sh", "-ec", script},
			VolumeMounts: []corev1.VolumeMount{{Name: "data", MountPath: "/data"}},
		}},
	}}
	eventually(t, func() error {
		return errorOf(c.CoreV1().Pods(namespace).Create(t.Context(), pod, metav1.CreateOptions{}))
	})
}

func (c cluster) awaitVolumePod(t *testing.T, name, output string) {
	t.Helper()
	eventually(t, func() error {
		status := c.pod(t, name).Status
		logs, _ := c.CoreV1().Pods(namespace).GetLogs(name, &corev1.PodLogOptions{}).DoRaw(t.Context())
		return errors.Join(unless(status.Phase == corev1.PodSucceeded, "%s is %+v", name, status), containing(string(logs), output))
	})
}

// awaitWarningAbout waits until the warning Events about the object of a name have all the parts.
func (c cluster) awaitWarningAbout(t *testing.T, name string, parts ...string) {
	t.Helper()
	eventually(t, func() error {
		events, err := c.CoreV1().Events("").List(t.Context(), metav1.ListOptions{FieldSelector: "type=Warning,involvedObject.name=" + name})
		if err != nil {
			return err
		}
		var messages string
		for _, event := range events.Items {
			messages += event.Message + "\n"
		}
		return containing(messages, parts...)
	})
}

func (c cluster) awaitDefaultVolumeClass(t *testing.T, want string) {
	t.Helper()
	eventually(t, func() error {
		got := c.kubectl(t, "get", "storageclass", "-o", `jsonpath={.items[?(@.metadata.annotations.storageclass\.kubernetes\.io/is-default-class=="true")].metadata.name}`)
		return unless(got == want, "the default classes are %q, want %q", got, want)
	})
}

func (v *volumeSite) has(path string) bool {
	_, err := os.Lstat(v.worker.Path(path))
	return !errors.Is(err, fs.ErrNotExist)
}

func (v *volumeSite) forThePodAlone(t *testing.T) {
	equal(t, "the root", filepath.Dir(filepath.Dir(v.rows)), dataDir+"/volumes")
	file, err := os.Stat(v.worker.Path(v.rows + "/file"))
	must(t, err)
	owner, _ := file.Sys().(*syscall.Stat_t)
	equal(t, "the file's owner", fmt.Sprint(owner.Uid, ":", owner.Gid), "1000:2000")
	around, err := os.Stat(v.worker.Path(filepath.Dir(v.rows)))
	must(t, err)
	equal(t, "the mode of the directory around it", around.Mode(), fs.ModeDir|0o700)
}

func (v *volumeSite) deleteAndRetain(t *testing.T) {
	must(t, errorOf(v.StorageV1().StorageClasses().Create(t.Context(), &storagev1.StorageClass{
		ObjectMeta: metav1.ObjectMeta{Name: "keeping"}, Provisioner: localvolume.ProvisionerName, Parameters: map[string]string{"path": "/srv/fast disk"},
		ReclaimPolicy: new(corev1.PersistentVolumeReclaimRetain), VolumeBindingMode: new(storagev1.VolumeBindingWaitForFirstConsumer),
	}, metav1.CreateOptions{})))
	classes, volumes := map[string]string{"kept": "keeping", "legacy": "openebs-hostpath", "volume-first": "local-path"}, map[string]*corev1.PersistentVolume{}
	for claim, class := range classes {
		v.volumeClaim(t, claim, class, volumeOn(v.worker))
	}
	for claim := range classes {
		volumes[claim] = v.awaitVolume(t, claim)
		v.worker.write(t, volumes[claim].Spec.Local.Path+"/file", claim)
	}
	must(t, containing(volumes["kept"].Spec.Local.Path, "/srv/fast disk/pvc-"))
	must(t, os.Symlink(v.rows, v.worker.Path(volumes["legacy"].Spec.Local.Path+"/link")))
	v.kubectl(t, "delete", "pv", volumes["volume-first"].Name, "--wait=false")
	v.kubectl(t, "delete", "pvc", "kept", "legacy", "volume-first")
	for _, claim := range []string{"legacy", "volume-first"} {
		eventually(t, func() error {
			_, err := v.CoreV1().PersistentVolumes().Get(t.Context(), volumes[claim].Name, metav1.GetOptions{})
			return unless(apierrors.IsNotFound(err), "the volume of %s is still there: %v", claim, err)
		})
		equal(t, "that the directory of "+claim+" is there", v.has(filepath.Dir(volumes[claim].Spec.Local.Path)), false)
	}
	v.kubectl(t, "delete", "pv", volumes["kept"].Name, "--timeout=30s")
	equal(t, "the retained data", v.worker.read(t, volumes["kept"].Spec.Local.Path+"/file"), "kept")
	equal(t, "the data behind the link", v.worker.read(t, v.rows+"/file"), "precious\n")
}

func (v *volumeSite) whatCannotBeDone(t *testing.T) {
	v.volumeClaim(t, "shared", "", func(c *corev1.PersistentVolumeClaim) { c.Spec.AccessModes[0] = corev1.ReadWriteMany })
	v.volumeClaim(t, "block", "", func(c *corev1.PersistentVolumeClaim) { c.Spec.VolumeMode = new(corev1.PersistentVolumeBlock) })
	v.awaitWarningAbout(t, "shared", "cannot be ReadWriteMany")
	v.awaitWarningAbout(t, "block", "cannot be Block")
}

func (v *volumeSite) usersDefaultWins(t *testing.T) {
	v.awaitDefaultVolumeClass(t, "local-path")
	must(t, errorOf(v.StorageV1().StorageClasses().Create(t.Context(), &storagev1.StorageClass{
		ObjectMeta: metav1.ObjectMeta{Name: "theirs", Annotations: map[string]string{"storageclass.kubernetes.io/is-default-class": "true"}}, Provisioner: "example.com/nfs",
	}, metav1.CreateOptions{})))
	v.awaitDefaultVolumeClass(t, "theirs")
	v.kubectl(t, "delete", "storageclass", "theirs", "local-path")
	v.awaitDefaultVolumeClass(t, "local-path")
}

func (v *volumeSite) labelIsGuarded(t *testing.T) {
	patch := fmt.Appendf(nil, `{"metadata":{"labels":{%q:"w2"}}}`, nodelabel.Key)
	asNode := v.controller.restConfig(t, v.controller.atoll(t, "kubeconfig", "admin"))
	asNode.Impersonate.UserName, asNode.Impersonate.Groups = "system:node:w1", []string{"system:nodes"}
	_, err := clientFor(t, asNode).CoreV1().Nodes().Patch(t.Context(), "w1", types.MergePatchType, patch, metav1.PatchOptions{})
	must(t, containing(fmt.Sprint(err), "not allowed to modify labels", nodelabel.Key))
}

func (v *volumeSite) rebootWithoutDirectory(t *testing.T) {
	dir := filepath.Dir(v.rows)
	must(t, os.Rename(v.worker.Path(dir), v.worker.Path(dir+".away")))
	cut(t, v.controller, v.worker)
	boot(t, v.worker)
	eventually(t, func() error { return errorOf(v.worker.process("kubelet")) })
	boot(t, v.controller)
	v.worker.awaitStatus(t, "default/rows is missing from "+v.rows)
	v.volumePod(t, "reader", "rows", "cat /data/file")
	v.awaitWarningAbout(t, "rows", "is missing from")
	v.awaitWarningAbout(t, "reader", "does not exist")
	equal(t, "that the directory was made again", v.has(dir), false)

	must(t, os.Rename(v.worker.Path(dir+".away"), v.worker.Path(dir)))
	v.awaitVolumePod(t, "reader", "precious")
}

func (v *volumeSite) restoredDeletion(t *testing.T) {
	v.volumeClaim(t, "doomed", "", volumeOn(v.worker))
	doomed, c1 := v.awaitVolume(t, "doomed"), v.controller
	v.worker.stop(t)
	v.kubectl(t, "delete", "pvc", "doomed")
	v.kubectl(t, "wait", "pv/"+doomed.Name, "--for=jsonpath={.status.phase}=Released")
	c1.write(t, "/root/site.tar.gz", c1.atoll(t, "backup", "--save-path", "-"))
	c1.stop(t)
	c1.atoll(t, "reset")
	c1.atoll(t, "restore", "/root/site.tar.gz", "--config-out", "/root/k0s.yaml")
	v.worker.start(t, v.worker.DaemonArgs()...)
	v.cluster = found(t, c1, c1.DaemonArgs()...)
	v.awaitWarningAbout(t, doomed.Name, "came with a restored backup")
	// The node has seen the orders of the restored cluster once it has obeyed a new one.
	v.volumeClaim(t, "newer", "", volumeOn(v.worker))
	v.awaitVolume(t, "newer")
	equal(t, "that the directory is there", v.has(doomed.Spec.Local.Path), true)

	v.kubectl(t, "patch", "pv", doomed.Name, "-p", `{"spec":{"persistentVolumeReclaimPolicy":"Delete"}}`)
	eventually(t, func() error { return unless(!v.has(doomed.Spec.Local.Path), "the directory is still there") })
}

func (v *volumeSite) switchedOff(t *testing.T) {
	newer := v.awaitVolume(t, "newer")
	v.controller.write(t, configFile, "spec: {}")
	v.controller.restart(t)
	awaitHealthy(t, v.controller)
	v.awaitDefaultVolumeClass(t, "")
	v.kubectl(t, "delete", "pvc", "newer")
	v.kubectl(t, "delete", "pv", newer.Name, "--timeout=30s")
	v.kubectl(t, "label", "node", "w1", nodelabel.Key+"-")
	v.volumePod(t, "reader", "rows", "cat /data/file")
	v.awaitVolumePod(t, "reader", "precious")
	equal(t, "that the released directory is there", v.has(newer.Spec.Local.Path), true)
}

func (v *volumeSite) reset(t *testing.T) {
	w1 := v.worker
	w1.stop(t)
	said, err := w1.try(t, "reset")
	must(t, errors.Join(err, containing(said, "Keeping the local volumes", "--purge-volumes")))
	v.kubectl(t, "delete", "node", "w1")
	v.join(t, w1)
	v.volumePod(t, "again", "rows", "cat /data/file")
	v.awaitVolumePod(t, "again", "precious")

	w1.stop(t)
	w1.atoll(t, "reset", "--purge-volumes")
	equal(t, "that the data directory is there", v.has(dataDir), false)
}
