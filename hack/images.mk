# What the sample and the tests run.

## Images for the sample and the tests

IMAGE_INPUTS := $(GO_INPUTS) $(call sources,hack/image hack/debian test/images)

images: $(IMAGES)/nginx.tar $(IMAGES)/postgresql.tar $(IMAGES)/probe.tar

.build/debs/nginx/complete: hack/fetch-packages.sh
	hack/fetch-packages.sh $(@D) nginx busybox-static

$(IMAGES)/nginx.tar: .build/debs/nginx/complete $(IMAGE_INPUTS)
	go run ./hack/image -nginx $(<D) -o $@

.build/debs/postgresql/complete: hack/fetch-packages.sh
	hack/fetch-packages.sh $(@D) postgresql busybox-static

$(IMAGES)/postgresql.tar: .build/debs/postgresql/complete $(IMAGE_INPUTS)
	go run ./hack/image -postgresql $(<D) -o $@

$(IMAGES)/probe: .build/toolchain FORCE
	go build -ldflags '-s -w' -o $@ ./test/probe

$(IMAGES)/probe.tar: $(IMAGES)/probe $(IMAGE_INPUTS)
	go run ./hack/image -program $< -name atoll.test/probe:1 -o $@

## The disk of lab hosts that have an init system

debian-root: $(IMAGES)/debian-root.tar

$(IMAGES)/debian-root.tar: hack/debian-root.sh hack/debian-root-customize.sh
	@mkdir -p $(@D)
	hack/debian-root.sh $@

## The servers that tests keep objects, backups and images on

S3_SERVER := github.com/versity/versitygw/cmd/versitygw v1.8.0

servers: $(IMAGES)/database-root.tar $(IMAGES)/versitygw $(IMAGES)/registry/complete

$(IMAGES)/registry/complete: hack/fetch-packages.sh
	hack/fetch-packages.sh $(@D) docker-registry

$(IMAGES)/database-root.tar: hack/debian-root.sh hack/debian-root-customize.sh
	@mkdir -p $(@D)
	hack/debian-root.sh $@ postgresql,mariadb-server

$(IMAGES)/versitygw: hack/images.mk .build/toolchain
	@mkdir -p $(@D)
	server=$$(hack/go-program.sh $(S3_SERVER)); cp "$$server" $@

.build/debs/shells/complete: hack/fetch-packages.sh
	hack/fetch-packages.sh $(@D) busybox tcsh
