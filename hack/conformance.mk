## Kubernetes' own suite

FOCUS :=
SHARD := 1/1
PARALLEL := 8
SUITE := .build/conformance
SUITE_INPUTS := go.mod .build/ldflags

.PHONY: conformance
conformance: export SUITE_FOCUS := $(value FOCUS)
conformance: test-tools bin/atoll $(addprefix $(SUITE)/bin/,e2e.test ginkgo agnhost nonewprivs sample-apiserver etcd pause busybox) $(SUITE)/packages/complete
	go build -o $(SUITE)/bin/conformance ./test/conformance
	@mkdir -p $(SUITE)/results
	hack/as-root.sh $(SUITE)/bin/conformance -dir '$(abspath $(SUITE))' -executable '$(abspath bin/atoll)' \
		-sources "$$(go list -m -f '{{.Dir}}' k8s.io/kubernetes)/test/images" -focus "$$SUITE_FOCUS" -shard '$(SHARD)' -parallel '$(PARALLEL)'

$(SUITE)/bin/e2e.test: $(SUITE_INPUTS)
	go test -c -vet=off -ldflags "$$(<.build/ldflags)" -o $@ k8s.io/kubernetes/test/e2e

$(SUITE)/bin/ginkgo: PACKAGE := github.com/onsi/ginkgo/v2/ginkgo
$(SUITE)/bin/agnhost: PACKAGE := k8s.io/kubernetes/test/images/agnhost
$(SUITE)/bin/nonewprivs: PACKAGE := k8s.io/kubernetes/test/images/nonewprivs
$(SUITE)/bin/sample-apiserver: PACKAGE := k8s.io/sample-apiserver
$(SUITE)/bin/etcd: PACKAGE := go.etcd.io/etcd/server/v3
$(addprefix $(SUITE)/bin/,ginkgo agnhost nonewprivs sample-apiserver etcd): $(SUITE_INPUTS)
	go build -ldflags "$$(<.build/ldflags)" -o $@ $(PACKAGE)

$(SUITE)/bin/pause: $(PROGRAMS)/pause
	install -D $< $@

$(SUITE)/packages/complete: hack/fetch-packages.sh hack/conformance.mk
	hack/fetch-packages.sh $(@D) busybox bash curl bind9-dnsutils libc-bin iproute2 socat netcat-openbsd nginx

$(SUITE)/bin/busybox: $(SUITE)/packages/complete
	install -D $$(find $(<D)/busybox -type f -path '*bin/busybox') $@
