# The programs and notices that the executable embeds.

GO_PROGRAMS := github.com/containerd/containerd/v2/cmd/containerd-shim-runc-v2 \
	$(addprefix github.com/containernetworking/plugins/plugins/,main/bridge main/loopback ipam/host-local meta/portmap meta/bandwidth)
GO_PROGRAM_FILES := $(addprefix $(PROGRAMS)/,$(notdir $(GO_PROGRAMS)))
RUNC := github.com/opencontainers/runc
RUNC_TAGS := seccomp,netgo,osusergo,urfave_cli_no_docs
GO_INPUTS := go.mod go.sum hack/payload.mk .build/toolchain
C_FLAGS := -Os -Wall -s

$(GO_PROGRAM_FILES) &: $(GO_INPUTS) .build/ldflags
	$(FOR_TARGET) go build -ldflags "$$(<.build/ldflags)" -o $(PROGRAMS)/ $(GO_PROGRAMS)

$(PROGRAMS)/atoll-policy: $(GO_INPUTS) $(call sources,internal/netpolicy/atoll-policy internal/netpolicy/attach)
	$(FOR_TARGET) go build -ldflags '-s -w' -o $@ ./internal/netpolicy/atoll-policy

# runc enters namespaces from C. It takes its version from a file in its module.
$(PROGRAMS)/runc: $(GO_INPUTS) $(if $(FOREIGN),$(FALLBACKS)/complete) | c-toolchain
	$(FOR_TARGET) CGO_ENABLED=1 go build -tags $(RUNC_TAGS) -ldflags '-s -w -buildid= -linkmode external -extldflags -static' -o $@ $(RUNC)

$(PROGRAMS)/pause: $(GO_INPUTS) | c-toolchain
	@mkdir -p $(@D)
	go mod download k8s.io/kubernetes
	dir=$$(go list -m -f '{{.Dir}}' k8s.io/kubernetes)/build/pause; \
	$(TARGET_CC) $(C_FLAGS) -static -DVERSION="v$$(sed -n 's/^TAG ?= //p' "$$dir/Makefile")" -o $@ "$$dir/linux/pause.c"

$(PROGRAMS)/launcher: hack/fallback/launcher.c hack/payload.mk | c-toolchain
	@mkdir -p $(@D)
	$(TARGET_CC) $(C_FLAGS) -static -o $@ $<

$(PROGRAMS)/protocols.so: hack/fallback/protocols.c hack/payload.mk | c-toolchain
	@mkdir -p $(@D)
	$(TARGET_CC) $(C_FLAGS) -shared -fPIC -nostdlib -o $@ $<

$(FALLBACKS)/complete: hack/fetch-packages.sh
	$(FOR_PACKAGES) hack/fetch-packages.sh $(@D) nftables mount $(if $(FOREIGN),libseccomp-dev)

$(PAYLOAD): $(GO_PROGRAM_FILES) $(addprefix $(PROGRAMS)/,atoll-policy runc pause launcher protocols.so) \
		$(FALLBACKS)/complete $(call sources,hack/payload hack/debian internal/payload/archive)
	@mkdir -p $(@D)
	go run ./hack/payload -programs $(PROGRAMS) -debs $(FALLBACKS) -o $@

$(LICENSES): $(GO_INPUTS) $(FALLBACKS)/complete $(call sources,hack/licenses hack/debian) | c-toolchain
	@mkdir -p $(@D)
	$(FOR_TARGET) go list -deps -json=Dir,Module ./cmd/atoll $(GO_PROGRAMS) >$(WORK)/linked.json
	$(FOR_TARGET) CGO_ENABLED=1 go list -deps -json=Dir,Module -tags $(RUNC_TAGS) $(RUNC) >>$(WORK)/linked.json
	$(if $(FOREIGN),CC=$(TARGET_CC)) go run ./hack/licenses -packages $(WORK)/linked.json -debs $(FALLBACKS) -o $@ \
		-sbom $(WORK)/sbom.json -version "$(VERSION)"
