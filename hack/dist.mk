## Releases

ARCH :=
# The systems for the operator's tool.
DESKS := linux-amd64 linux-arm64 darwin-arm64 darwin-amd64 windows-amd64
NFPM := github.com/goreleaser/nfpm/v2/cmd/nfpm v2.48.0

# It ends as %p in a cluster file does.
release_file = dist/atoll-$(VERSION)-$(subst armv7,arm,$(1))

.PHONY: dist dist-target dist-desk dist-test dist-again bare

dist:
	for arch in $(or $(ARCH),$(ARCHS) $(DESKS)); do case $$arch in *-*) $(MAKE) dist-desk DESK=$$arch ;; *) $(MAKE) dist-target TARGET=$$arch ;; esac; done
	cd dist && LC_ALL=C && sha256sum atoll* >SHA256SUMS

# Names and times come from the commit, so that the same source and packages give the same bytes.
dist-target: NAME = $(call release_file,$(TARGET))
dist-target: $(PAYLOAD) $(LICENSES) .build/ldflags .build/debs/certificates/complete
	@mkdir -p dist
	@echo '{"Replace": {"internal/payload/assets/programs": "$(PAYLOAD)", "internal/payload/assets/licenses.zst": "$(LICENSES)"}}' >$(WORK)/overlay.json
	$(call link,$(NAME),$(RELEASE),-overlay $(WORK)/overlay.json)
	@hack/install-packages.sh zstd
	zstd -dqf $(LICENSES) -o $(WORK)/copyright
	sed 's/+atoll\.[0-9]*"/+atoll.$(RELEASE)"/' $(WORK)/sbom.json >$(NAME).cdx.json
	nfpm=$$(hack/go-program.sh $(NFPM)); version=$(VERSION); for kind in deb rpm; do \
		SOURCE_DATE_EPOCH=$$(git log -1 --format=%ct) VERSION=$${version#v} ARCH=$(subst armv7,arm7,$(TARGET)) EXECUTABLE=$(NAME) NOTICES=$(WORK)/copyright \
		"$$nfpm" package --config hack/nfpm.yaml --packager $$kind --target $(NAME).$$kind; done
	go run ./hack/image -node $(NAME) -certificates .build/debs/certificates -format both -o $(NAME).oci.tar

# After `make dist` for that one ARCH.
dist-test: .build/debs/qemu/complete
	ATOLL_RELEASE='$(abspath $(call release_file,$(ARCH)))' ATOLL_QEMU='$(abspath $(<D))/qemu-user-static' \
		ATOLL_CPU='$(subst amd64,x86_64,$(subst arm64,aarch64,$(subst armv7,arm,$(ARCH))))' $(MAKE) e2e RUN=TestForeignRelease

dist-again:
	hack/test-reproducible.sh $(ARCH)

.build/debs/qemu/complete: hack/fetch-packages.sh
	hack/fetch-packages.sh $(@D) qemu-user-static

dist-desk: .build/ldflags
	GOOS=$(firstword $(subst -, ,$(DESK))) GOARCH=$(lastword $(subst -, ,$(DESK))) $(call link_desk,dist/atollctl-$(VERSION)-$(DESK)$(if $(filter windows-%,$(DESK)),.exe))

link_desk = go build -o $(1) -ldflags "$$(<.build/ldflags) -X atoll.dev/atoll/internal/version.stamp=atoll.release=$(RELEASE); \
	-X atoll.dev/atoll/internal/version.operatorsKubernetes=$(firstword $(subst +, ,$(VERSION)))" ./cmd/atollctl

bin/atollctl: .build/ldflags FORCE
	$(call link_desk,$@)

.build/debs/certificates/complete: hack/fetch-packages.sh
	hack/fetch-packages.sh $(@D) ca-certificates

# For package maintainers: no payload, and beside it the programs that must match it.
bare: .build/ldflags $(addprefix $(PROGRAMS)/,atoll-policy containerd-shim-runc-v2 pause)
	$(call link,bin/bare/bin/atoll,$(RELEASE),$(filter -tags=%,$(GOFLAGS))$(COMMA)nopayload)
	install -D -t bin/bare/libexec/atoll $(filter $(PROGRAMS)/%,$^)

COMMA := ,
