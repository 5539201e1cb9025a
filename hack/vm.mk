## The test on a kernel of its own

VM := .build/vm
CUTS := 10

.PHONY: vm-test
vm-test: export VM_RUN := $(value RUN)
vm-test: $(VM)/disk.img $(IMAGES)/nginx.tar
	@hack/install-packages.sh qemu-system-x86 qemu-utils
	$(MAKE) dist ARCH=amd64
	ATOLL_VM='$(abspath $(VM))' ATOLL_IMAGES='$(abspath $(IMAGES))' ATOLL_RELEASE='$(abspath $(call release_file,amd64))' ATOLL_CUTS='$(CUTS)' \
		go test -count=1 -v -vet=off -timeout 4h -run "$$VM_RUN" ./test/vm

$(VM)/disk.img: hack/vm-disk.sh hack/vm-customize.sh
	@mkdir -p $(@D)
	hack/vm-disk.sh $(@D)
