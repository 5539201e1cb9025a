#!/usr/bin/env bash
# Prints the linker flags that strip a program and give it the versions in go.mod.
# The linker ignores a variable that a program lacks, so one set serves them all.
set -euo pipefail
cd "$(dirname "$0")/.."

version() { go list -m -f '{{.Version}}' "$1"; }

kubernetes=$(version k8s.io/kubernetes)
containerd=$(version github.com/containerd/containerd/v2)
kine=$(version github.com/k3s-io/kine)
runc=$(version github.com/opencontainers/runc)
cni=$(version github.com/containernetworking/plugins)
IFS=. read -r major minor _ <<<"${kubernetes#v}"
# The release's date, not today's, so that the same source gives the same file.
released=$(go list -m -f '{{.Time.UTC.Format "2006-01-02T15:04:05Z"}}' k8s.io/kubernetes)

flags=(-s -w)
for package in k8s.io/component-base/version k8s.io/client-go/pkg/version; do
	flags+=(
		-X "$package.gitVersion=$kubernetes"
		-X "$package.gitMajor=$major"
		-X "$package.gitMinor=$minor"
		# A module records no commit, and the default is an unexpanded git placeholder.
		-X "$package.gitCommit="
		-X "$package.gitTreeState=clean"
		-X "$package.buildDate=$released"
	)
done
flags+=(
	-X "github.com/containerd/containerd/v2/version.Version=${containerd#v}"
	-X "github.com/k3s-io/kine/pkg/version.Version=$kine"
	-X "github.com/containernetworking/plugins/pkg/utils/buildversion.BuildVersion=$cni"
	-X "atoll.dev/atoll/internal/version.runc=$runc"
	-X "atoll.dev/atoll/internal/version.cniPlugins=$cni"
)
echo "${flags[*]}"
