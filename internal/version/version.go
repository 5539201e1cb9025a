// Package version says which atoll this is and what it bundles.
package version

import (
	"cmp"
	"runtime/debug"
	"strings"
)

// Set by the linker: these programs are built apart and embedded, so the executable's build info lacks them.
var runc, cniPlugins string

// operatorsKubernetes is set by the linker only for atollctl, which does not link Kubernetes.
var operatorsKubernetes string

var hasPayload = true

// stamp counts atoll's releases for one Kubernetes version. The linker sets it, in a form that Identify finds in the file.
// It has no default, as the linker would leave that in the file too.
var stamp string

const (
	stampKey = "atoll.release="
	unknown  = "unknown"
)

// Atoll returns the Kubernetes version plus ours, such as v1.37.2+atoll.0.
func Atoll() string {
	return Kubernetes() + releaseMark + cmp.Or(strings.TrimSuffix(strings.TrimPrefix(stamp, stampKey), ";"), "0")
}

// Kubernetes returns the linked Kubernetes version, such as v1.37.2.
func Kubernetes() string { return cmp.Or(operatorsKubernetes, linked("k8s.io/kubernetes")) }

// Executable is the running atoll, even if its file has been replaced since. It is empty in atollctl and in a build
// with no payload, neither of which would make a node of another host.
func Executable() string {
	if operatorsKubernetes != "" || !hasPayload {
		return ""
	}
	return "/proc/self/exe"
}

// KubernetesMinor returns the linked Kubernetes release, such as 1.37.
func KubernetesMinor() string {
	v := strings.TrimPrefix(Kubernetes(), "v")
	if patch := strings.LastIndex(v, "."); patch > 0 {
		return v[:patch]
	}
	return v
}

// Component is a bundled program.
type Component struct{ Name, Version string }

// Components lists atoll and what it bundles. The first entry keeps k0s's key, which scripts look for.
func Components() []Component {
	return []Component{
		{"k0s", Atoll()},
		{"atoll", Atoll()},
		{"runc", orUnknown(runc)},
		{"containerd", linked("github.com/containerd/containerd/v2")},
		{"kubernetes", Kubernetes()},
		{"kine", linked("github.com/k3s-io/kine")},
		{"etcd", linked("go.etcd.io/etcd/server/v3")},
		{"konnectivity", linked("sigs.k8s.io/apiserver-network-proxy")},
		{"coredns", linked("github.com/coredns/coredns")},
		{"cni-plugins", orUnknown(cniPlugins)},
	}
}

func linked(module string) string {
	if info, ok := debug.ReadBuildInfo(); ok {
		for _, dep := range info.Deps {
			if dep.Path == module {
				return dep.Version
			}
		}
	}
	return unknown
}

func orUnknown(v string) string {
	if v == "" {
		return unknown
	}
	return v
}
