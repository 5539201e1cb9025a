# The .deb and the .rpm of `make dist`. They start no service: `atoll install` writes one.
name: atoll
arch: ${ARCH}
version: ${VERSION}
version_schema: none
section: admin
maintainer: The atoll authors
description: Kubernetes from one file, with no internet
license: Apache-2.0
deb:
  compression: gzip
rpm:
  buildhost: atoll
  compression: gzip
contents:
  - {src: "${EXECUTABLE}", dst: /usr/bin/atoll, expand: true, file_info: {mode: 0755}}
  - {src: "${NOTICES}", dst: /usr/share/doc/atoll/copyright, expand: true, file_info: {mode: 0644}}
