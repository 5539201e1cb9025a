package rollout

import (
	"testing"

	"atoll.dev/atoll/internal/remote"
)

func TestANewerKitRestartsNothingAndClearsUpLast(t *testing.T) {
	s := running(t, "controller", "worker")
	controller, worker := s.Hosts[0], s.Hosts[1]
	controller.Files = []File{{File: remote.File{Path: controller.DataDir + "/helmhome/kit/new.tgz", Content: remote.Bytes([]byte("new"))}}}
	controller.Surplus = []string{controller.DataDir + "/helmhome/kit/old.tgz"}
	worker.Files = []File{{File: remote.File{Path: worker.DataDir + "/images/atoll-kit.tar", Content: remote.Bytes([]byte("new"))}}}
	s.steps(t, "upload the files: h1 h2", "update the Nodes and the hosts' records: h1 h2", "remove what an earlier kit delivered: h1")
}
