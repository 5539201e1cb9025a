# What the tests plug into a cluster as a user would: another network plugin, a CSI driver, and what a containerd of their own needs.

plugins: $(addprefix $(IMAGES)/,ptp csidriver.tar pause.tar)

$(IMAGES)/ptp: $(GO_INPUTS)
	go build -ldflags '-s -w' -o $@ github.com/containernetworking/plugins/plugins/main/ptp

$(IMAGES)/csidriver.tar: $(call sources,test/csidriver) $(IMAGE_INPUTS)
	go build -ldflags '-s -w' -o $(IMAGES)/csidriver ./test/csidriver
	go run ./hack/image -program $(IMAGES)/csidriver -name atoll.test/csidriver:1 -o $@

$(IMAGES)/pause.tar: $(PROGRAMS)/pause $(IMAGE_INPUTS)
	go run ./hack/image -program $< -name atoll.test/pause:1 -o $@
