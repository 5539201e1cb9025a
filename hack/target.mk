# What differs in the build for one TARGET of `make dist`.

ARCHS := amd64 arm64 armv7 riscv64
# Only the command line sets it, never the environment.
TARGET :=
FOREIGN :=

ifdef TARGET
ifeq ($(filter $(TARGET),$(ARCHS)),)
$(error ARCH=$(TARGET) is none of $(ARCHS))
endif
WORK := .build/dist/$(TARGET)
ASSETS := $(WORK)/assets
TARGET_GOARCH := $(subst armv7,arm,$(TARGET))
DEBIAN_ARCH := $(subst armv7,armhf,$(TARGET))
FOREIGN := $(filter-out $(shell dpkg --print-architecture),$(DEBIAN_ARCH))
endif

ifdef FOREIGN
TRIPLET := $(subst amd64,x86_64-linux-gnu,$(subst arm64,aarch64-linux-gnu,$(subst armhf,arm-linux-gnueabihf,$(subst riscv64,riscv64-linux-gnu,$(FOREIGN)))))
TARGET_CC := $(TRIPLET)-gcc
CROSS_PACKAGES := gcc-$(subst _,-,$(TRIPLET)) libc6-dev-$(FOREIGN)-cross
SECCOMP := $(abspath $(WORK))/debs/fallback/libseccomp-dev/usr
FOR_TARGET := GOARCH=$(TARGET_GOARCH) GOARM=7 CC=$(TARGET_CC) PKG_CONFIG=true CGO_CFLAGS='-O2 -I$(SECCOMP)/include' CGO_LDFLAGS='$(SECCOMP)/lib/$(TRIPLET)/libseccomp.a'
# Debian 12 has no packages for riscv64.
FOR_PACKAGES := DEB_ARCH=$(FOREIGN) $(if $(filter riscv64-bookworm,$(FOREIGN)-$(shell . /etc/os-release && echo $$VERSION_CODENAME)),DEB_RELEASE=trixie)
endif
