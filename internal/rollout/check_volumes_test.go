package rollout

import (
	"fmt"
	"testing"

	corev1 "k8s.io/api/core/v1"

	"atoll.dev/atoll/internal/host/hosttest"
	"atoll.dev/atoll/internal/localvolume/nodelabel"
	"atoll.dev/atoll/internal/rollout/kube"
)

// holdVolume ties a claim to the nodes that have a label.
func (s *site) holdVolume(claim, label, value string) *site {
	term := corev1.NodeSelectorTerm{MatchExpressions: []corev1.NodeSelectorRequirement{{Key: label, Operator: corev1.NodeSelectorOpIn, Values: []string{value}}}}
	s.Cluster.LocalVolumes = append(s.Cluster.LocalVolumes, kube.LocalVolume{
		Claim: claim, Path: "/srv/a", Affinity: &corev1.VolumeNodeAffinity{Required: &corev1.NodeSelector{NodeSelectorTerms: []corev1.NodeSelectorTerm{term}}},
	})
	return s
}

func TestAHostWithVolumesLeavesOnlyWithConsent(t *testing.T) {
	for name, change := range map[string]func(*site){
		"running":          func(*site) {},
		"unreachable":      func(s *site) { s.cutOff(2) },
		"wiped":            func(s *site) { s.wipe(2) },
		"its Node deleted": func(s *site) { s.Cluster.Nodes = s.Cluster.Nodes[1:] },
		"its name taken on": func(s *site) {
			s.cutOff(2)
			s.wipe(3)
			s.Hosts[2].Hostname, s.Cluster.Nodes = "h2", s.Cluster.Nodes[:1]
		},
	} {
		t.Run(name, func(t *testing.T) {
			s := running(t, "controller", "worker, reset: true", "worker").
				holdVolume("db/ours", nodelabel.Key, "h2").holdVolume("db/by-hand", corev1.LabelHostname, "h2").holdVolume("db/elsewhere", nodelabel.Key, "h3")
			s.options.Force, s.Cluster.Nodes[0].Ready = true, name == "running"
			change(s)
			s.refuses(t, "nowhere else: db/by-hand (/srv/a), db/ours (/srv/a)\n    move the data and delete the claims, or consent with `abandonVolumes: true`")

			s.Hosts[1].AbandonVolumes = true
			plan := s.plan()
			if len(plan.Problems) > 0 {
				t.Fatal(plan.Problems)
			}
			hosttest.WantText(t, fmt.Sprint(plan.Notices), "lose their volumes")
		})
	}
}

func TestAVolumeMayBeTiedByAnyLabel(t *testing.T) {
	s := running(t, "controller", "worker, reset: true").holdVolume("db/rows", "disk", "fast")
	if plan := s.plan(); len(plan.Problems) > 0 {
		t.Fatal(plan.Problems)
	}
	s.Cluster.Nodes[0].Labels = map[string]string{"disk": "fast"}
	s.refuses(t, "db/rows")
}

func TestConsentCannotStandReady(t *testing.T) {
	running(t, "controller", "worker, abandonVolumes: true").refuses(t, "spec.hosts[1].abandonVolumes")
}

func TestAWipedHostThatJoinsAgainIsToldOfItsVolumes(t *testing.T) {
	s := running(t, "controller", "worker").holdVolume("db/rows", nodelabel.Key, "h2")
	s.steps(t)
	s.wipe(2)
	hosttest.WantText(t, fmt.Sprint(s.steps(t, "join the workers: h2").Notices), "only if the data is still on this host: db/rows")
}
