package e2e

import (
	"testing"
)

const volumeByHand = `{apiVersion: v1, kind: PersistentVolume, metadata: {name: by-hand}, spec: {
  storageClassName: manual, capacity: {storage: 1Gi}, accessModes: [ReadWriteOnce], local: {path: /srv/by-hand},
  nodeAffinity: {required: {nodeSelectorTerms: [{matchExpressions: [{key: kubernetes.io/hostname, operator: In, values: [w1]}]}]}}}}`

func TestRemovingLocalVolumesNeedsConsent(t *testing.T) {
	t.Parallel()
	s := newSite(t)
	d, c1, w1 := s.desk(t), s.machines(t, "c", 10, 1)[0], s.machines(t, "w", 20, 1)[0]
	declare := func(fields ...string) {
		d.declare(t, []string{entry(c1, "controller"), entry(w1, "worker", append(fields, flags())...)},
			"  k0s: {config: {spec: {localStorage: {enabled: true, path: /srv/volumes}}}}")
	}
	declare()
	d.apply(t)
	admin := d.admin(t, c1)
	c1.write(t, "/root/volume.yaml", volumeByHand)
	admin.kubectl(t, "apply", "-f", "/root/volume.yaml")
	admin.volumeClaim(t, "theirs", "manual")
	admin.volumeClaim(t, "rows", "local-path", volumeOn(w1))
	admin.awaitVolume(t, "theirs")
	rows := admin.awaitVolume(t, "rows").Spec.Local.Path
	w1.write(t, rows+"/file", "precious")

	declare("reset: true")
	check := untouched(t, c1, w1)
	d.fails(t, []string{"apply", "--force"}, "nothing was changed", "default/rows (/srv/volumes/pvc-", "default/theirs (/srv/by-hand)", "`abandonVolumes: true`")
	check()
	equal(t, "that w1 is cordoned", admin.node(t, "w1").Spec.Unschedulable, false)

	declare("reset: true", "abandonVolumes: true")
	d.apply(t, "these claims lose their volumes", "removed")
	equal(t, "the nodes", admin.kubectl(t, "get", "nodes", "-o", "name"), "")
	equal(t, "the data", w1.read(t, rows+"/file"), "precious")
	d.changesNothing(t, c1, w1)
}
