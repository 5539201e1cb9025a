# The targets are described in docs/building.md.

# The only place for Go's flags. They are part of the build cache's key: build, test, vet
# and lint share one compilation of Kubernetes only while they agree, and a change costs a cold build.
export CGO_ENABLED := 0
PLAIN_GOFLAGS := -trimpath -buildvcs=false -gcflags=all=-dwarf=false -tags=no_btrfs,no_devmapper,no_zfs,selinux,notest,grpcnotrace
# Functions are inlined only where a request spends its time. Elsewhere that would add 20 MB.
INLINED := std golang.org/... google.golang.org/... go.etcd.io/... modernc.org/... github.com/klauspost/... github.com/json-iterator/... \
	k8s.io/apimachinery/... k8s.io/apiserver/... sigs.k8s.io/json/... sigs.k8s.io/structured-merge-diff/...
export GOFLAGS := $(PLAIN_GOFLAGS) "-gcflags=all=-dwarf=false -l" $(INLINED:%=-gcflags=%=-dwarf=false)

GOLANGCI_LINT := github.com/golangci/golangci-lint/v2/cmd/golangci-lint v2.15.0
LAB := atoll
PORT := 8080
PREFIX := /usr/local
FUZZ_TIME := 1m
PKG := ./...
RUN :=
COUNT := 1
E2E_TIMEOUT := 60m
FAULTS := 200
SEED := 1
STORE := etcd
# The N of the version v1.37.2+atoll.N.
RELEASE := 0
# These have a target of their own, as the aim for `make test` is 25 minutes.
LONG_TESTS := $(subst $() ,|,$(strip \
	TestApplyControllers TestApplyConverges TestApplyFromAKit TestApplyGrows TestApplyK3s TestApplyOverIPv6 TestAvailability TestBringYourOwn \
	TestBundles TestCertificatesOfAWrongClock TestDualStack TestFleetFailures TestFleetO TestFleetWith TestGrowth TestHelmFailures \
	TestHelmFromK0s TestHelmLeaders TestIPv6Only TestK0sctlContract TestLoadBalancers TestLocalVolumes TestMetricsServer TestMirrorsAndDropIns \
	TestNetworkPolicyAlone TestOperatorsTool TestOtherHost TestQuota TestRemovingLocalVolumes TestRotate TestShortCertificates TestSQLiteLevelsOff TestStacksOnSeveral \
	TestUpdateFailures TestUpdateOfSixHosts TestVirtualIP))

SHELL := bash
.SHELLFLAGS := -euo pipefail -c
.DELETE_ON_ERROR:
# Go uses every core already, and two apt-gets would fight over one lock.
.NOTPARALLEL:
MAKEFLAGS += --no-builtin-rules

VERSION = $(shell go list -m -f '{{.Version}}' k8s.io/kubernetes)+atoll.$(RELEASE)
WORK := .build
ASSETS := internal/payload/assets
TARGET_CC := gcc
include hack/target.mk
PAYLOAD := $(ASSETS)/programs
LICENSES := $(ASSETS)/licenses.zst
PROGRAMS := $(WORK)/programs
FALLBACKS := $(WORK)/debs/fallback
IMAGES := .build/images
UPDATES := .build/updates

# sources lists the files in some directories, tests excepted.
sources = $(filter-out %_test.go,$(shell find $(1) -type f))

# link takes the executable's path, its release, and more flags.
link = needs=$$($(FOR_TARGET) go list $(3) -deps -json=ImportPath,Imports,Standard ./cmd/atoll | go run ./hack/leaninit); \
	$(FOR_TARGET) go build $(3) -o $(1) -ldflags "$$(<.build/ldflags) -X atoll.dev/atoll/internal/leaninit.needs=$$needs \
	-X atoll.dev/atoll/internal/version.stamp=atoll.release=$$(($(2)));" ./cmd/atoll

.PHONY: build install fuzz updates up down test lint vet unit e2e e2e-long chaos bench fresh-clone test-tools images debian-root servers plugins fleet-tools env clean FORCE

build: bin/atoll

# Go knows best what is stale, and does not link when nothing is.
bin/atoll: $(PAYLOAD) $(LICENSES) .build/ldflags FORCE
	$(call link,$@,$(RELEASE))

# A rename, so that a daemon which runs from that path keeps its file.
install: bin/atoll
	target='$(DESTDIR)$(PREFIX)/bin/atoll'; root=; \
	mkdir -p "$${target%/*}" 2>/dev/null && [[ -w $${target%/*} ]] || root=hack/as-root.sh; \
	$$root install -D -m 755 $< "$$target.new"; $$root sync "$$target.new"; $$root mv -f "$$target.new" "$$target"

# Two later releases for the tests. The first differs only in its stamp, and the second has test/standin in it.
updates: bin/atoll
	@mkdir -p $(UPDATES)
	$(call link,$(UPDATES)/next,$(RELEASE) + 1)
	@printf 'package main\n\nimport _ "atoll.dev/atoll/test/standin"\n' >$(UPDATES)/standin.txt
	@echo '{"Replace": {"cmd/atoll/standin.go": "$(UPDATES)/standin.txt"}}' >$(UPDATES)/overlay.json
	$(call link,$(UPDATES)/standin,$(RELEASE) + 2,-overlay $(UPDATES)/overlay.json)

env:
	@echo "export CGO_ENABLED=$$CGO_ENABLED GOFLAGS='$$GOFLAGS'"

clean:
	rm -rf bin dist .build $(PAYLOAD) $(LICENSES)

## The toolchain

# Checked on every run, but rewritten only when Go or its flags change.
.build/toolchain: FORCE
	@hack/check-go.sh
	@mkdir -p $(@D)
	@now=$$(go env GOVERSION GOARCH GOFLAGS); [[ -f $@ && $$now == "$$(<$@)" ]] || echo "$$now" >$@

.build/ldflags: go.mod hack/ldflags.sh .build/toolchain
	hack/ldflags.sh >$@

.PHONY: c-toolchain
c-toolchain:
	@hack/install-packages.sh gcc libc6-dev libseccomp-dev pkg-config $(CROSS_PACKAGES)

include hack/payload.mk hack/images.mk hack/plugins.mk hack/fleet.mk hack/conformance.mk hack/dist.mk hack/hosts.mk hack/vm.mk
include hack/bench.mk hack/reference.mk

## A local cluster

up: bin/atoll $(IMAGES)/nginx.tar
	@hack/prepare-lab.sh
	@hack/up.sh '$(LAB)' '$(PORT)'

# Removing a lab should not wait for a build, or fail with one.
down:
	@[[ -x bin/atoll ]] || $(MAKE) bin/atoll
	hack/as-root.sh bin/atoll lab down --name '$(LAB)'
	rm -f '.build/$(LAB).kubeconfig'

## Checks

test: lint vet unit e2e fresh-clone

# The tests set hosts up and look into them with an operator's tools.
test-tools:
	@hack/install-packages.sh nftables iptables iproute2 mount util-linux
	@hack/prepare-lab.sh

lint: .build/toolchain
	linter=$$(hack/go-program.sh $(GOLANGCI_LINT)); "$$linter" run $(PKG)

vet: .build/toolchain
	go vet $(PKG)

# With -vet=off, because go test's own vet would analyse all of Kubernetes a second time.
unit: test-tools $(PAYLOAD) $(LICENSES) $(patsubst %,.build/debs/%/complete,nginx postgresql shells) debian-root
	@hack/as-root.sh true
	packages=$$(go list $(PKG) | grep -v '/test/e2e$$\|/test/vm$$'); \
	go test -vet=off -exec "'$(CURDIR)/hack/as-root.sh'" $$packages

e2e bench: export E2E_RUN := $(value RUN)
e2e bench: export ATOLL_BINARY := $(abspath bin/atoll)
e2e bench: export ATOLL_IMAGES := $(abspath $(IMAGES))

# The later releases cost two more links, so a RUN gets them only if it has one of these words.
e2e: test-tools bin/atoll bin/atollctl images debian-root servers plugins fleet-tools $(if $(or $(findstring Update,$(or $(value RUN),Update)),$(findstring FleetOf,$(value RUN))),updates) \
		$(if $(findstring OtherHost,$(value RUN)),other-hosts)
	hack/e2e.sh $(E2E_TIMEOUT) "$$E2E_RUN" '$(if $(value RUN),,$(LONG_TESTS)|TestForeignRelease)'

e2e-long:
	$(MAKE) e2e RUN='$(LONG_TESTS)' E2E_TIMEOUT=150m

# Every wait in it is bounded, and the whole by two minutes for each fault.
chaos:
	ATOLL_CHAOS_FAULTS='$(FAULTS)' ATOLL_CHAOS_SEED='$(SEED)' $(MAKE) e2e RUN='TestChaos/^($(STORE))\z' E2E_TIMEOUT=$$((10 + 2 * $(FAULTS)))m

fuzz:
	hack/fuzz.sh '$(FUZZ_TIME)' $(PKG)

fresh-clone: $(IMAGES)/nginx.tar
	hack/test-fresh-clone.sh
