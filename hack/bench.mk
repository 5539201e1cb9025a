# The benchmarks, and the plain upstream that they hold atoll against.

BASELINE := .build/baseline
FIGURES := .build/figures
UPSTREAM_PROGRAMS := $(addprefix k8s.io/kubernetes/cmd/,kube-apiserver kube-controller-manager kube-scheduler kubelet kube-proxy kubectl) \
	$(addprefix github.com/containerd/containerd/v2/cmd/,containerd ctr)
BENCH_TIMEOUT := 4h
ROUNDS := 5

# With all inlining, as upstream builds them. The first time, that is a cold build.
$(BASELINE)/upstream/etcd: go.mod go.sum hack/bench.mk .build/ldflags
	GOFLAGS='$(PLAIN_GOFLAGS)' go build -ldflags "$$(<.build/ldflags)" -o $(@D)/ $(UPSTREAM_PROGRAMS)
	GOFLAGS='$(PLAIN_GOFLAGS)' go build -ldflags "$$(<.build/ldflags)" -o $@ go.etcd.io/etcd/server/v3

$(BASELINE)/starter: $(PAYLOAD) $(LICENSES) FORCE
	go build -ldflags '-s -w' -o $@ ./test/baseline

bench: export ATOLL_BASELINE := $(abspath $(BASELINE))
bench: export ATOLL_FIGURES := $(abspath $(FIGURES))
bench: export ATOLL_ROUNDS = $(ROUNDS)
bench: test-tools bin/atoll images debian-root $(IMAGES)/pause.tar $(BASELINE)/upstream/etcd $(BASELINE)/starter
	@hack/as-root.sh true
	rm -rf $(FIGURES) && mkdir -p $(FIGURES)
	go test -v -vet=off -timeout $(BENCH_TIMEOUT) -run '^$$' -bench "$${E2E_RUN:-.}" -benchtime 1x -count $(COUNT) -exec "'$(CURDIR)/hack/as-root.sh'" ./test/e2e
	go run ./hack/report $(FIGURES)
