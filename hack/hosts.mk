## The disks of less usual hosts

.PHONY: other-hosts
other-hosts: $(IMAGES)/busybox-root.tar $(IMAGES)/runtime-root.tar bare

.build/debs/openrc/complete: hack/fetch-packages.sh
	hack/fetch-packages.sh $(@D) openrc busybox-static

$(IMAGES)/busybox-root.tar: .build/debs/openrc/complete hack/busybox-root.sh
	@mkdir -p $(@D)
	hack/busybox-root.sh $(<D) $@

$(IMAGES)/runtime-root.tar: hack/debian-root.sh hack/debian-root-customize.sh
	@mkdir -p $(@D)
	hack/debian-root.sh $@ runc,containerd,containernetworking-plugins,nftables,iptables,mount
