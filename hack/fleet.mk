# What the tests of the fleet need: two releases of the stand-in for K3s, and a provider from outside.

fleet-tools: $(addprefix $(IMAGES)/,k3s1 k3s2 outsideprovider.tar)

$(IMAGES)/k3s1 $(IMAGES)/k3s2: $(call sources,test/k3sstandin) $(GO_INPUTS)
	go build -ldflags "-s -w -X main.version=$$(go list -m -f '{{.Version}}' k8s.io/kubernetes)+$(@F)" -o $@ ./test/k3sstandin

$(IMAGES)/outsideprovider.tar: $(call sources,test/outsideprovider) $(IMAGE_INPUTS)
	go build -ldflags '-s -w' -o $(IMAGES)/outsideprovider ./test/outsideprovider
	go run ./hack/image -program $(IMAGES)/outsideprovider -name atoll.test/outsideprovider:1 -o $@
