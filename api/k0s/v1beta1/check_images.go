package v1beta1

import (
	"regexp"
	"strings"
)

const noSystemImages = "has no effect: system components run from the atoll executable, without images"

var imageVersion = regexp.MustCompile(`^\w[\w.-]{0,127}(@[a-z0-9]+:[0-9a-f]{32,})?$`)

func (c *checker) checkImages() {
	images, balancing := c.spec.Images, c.spec.Network.NodeLocalLoadBalancing
	const policy path = "spec.images.default_pull_policy"
	if emptyOrOneOf(c, policy, images.DefaultPullPolicy, PullIfNotPresent, PullAlways, PullNever) &&
		changed(images.DefaultPullPolicy, PullIfNotPresent) && len(c.spec.Extensions.Helm.Charts) == 0 {
		c.notice(policy, "has no effect yet: it is for the containers of spec.extensions.helm.charts, and system components run without images")
	}
	if _, _, ok := SplitRepository(images.Repository); images.Repository != "" && !ok {
		c.invalid("spec.images.repository", "is not a registry with an optional path; write one such as registry.example.com or 192.0.2.5:5000/mirror, without a scheme, login or tag")
	}
	// What k0s prints for --include-images was not chosen by the user and
	// earns no notice. A final "*" stands for any patch release.
	const quay = "quay.io/k0sproject/"
	for _, image := range []struct {
		at           path
		given, usual Image
	}{
		{"spec.images.konnectivity", images.Konnectivity, Image{quay + "apiserver-network-proxy-agent", "v0.36.0-k0s.0"}},
		{"spec.images.pushgateway", images.PushGateway, Image{quay + "pushgateway-ttl", "1.4.0-k0s.2"}},
		{"spec.images.metricsserver", images.MetricsServer, Image{quay + "metrics-server", "v0.9.0-k0s.0"}},
		{"spec.images.kubeproxy", images.KubeProxy, Image{quay + "kube-proxy", "v1.37.*"}},
		{"spec.images.coredns", images.CoreDNS, Image{quay + "coredns", "1.14.6-k0s.0"}},
		{"spec.images.pause", images.Pause, Image{quay + "pause", "3.10.2-0"}},
		{"spec.images.calico.cni", images.Calico.CNI, Image{quay + "calico-cni", "v3.32.1-2"}},
		{"spec.images.calico.node", images.Calico.Node, Image{quay + "calico-node", "v3.32.1-2"}},
		{"spec.images.calico.kubecontrollers", images.Calico.KubeControllers, Image{quay + "calico-kube-controllers", "v3.32.1-2"}},
		{"spec.images.calico.windows.cni", images.Calico.Windows.CNI, Image{"docker.io/calico/cni-windows", "v3.32.1"}},
		{"spec.images.calico.windows.node", images.Calico.Windows.Node, Image{"docker.io/calico/node-windows", "v3.32.1"}},
		{"spec.images.kuberouter.cni", images.KubeRouter.CNI, Image{quay + "kube-router", "v2.10.0-iptables1.8.13-k0s.1"}},
		{"spec.images.kuberouter.cniInstaller", images.KubeRouter.CNIInstaller, Image{quay + "cni-node", "v1.9.1-k0s.1-mac-pinning"}},
		{"spec.images.windows.pause", images.Windows.Pause, Image{"registry.k8s.io/pause", "3.10.2"}},
		{"spec.images.windows.kubeproxy", images.Windows.KubeProxy, Image{"docker.io/sigwindowstools/kube-proxy", "v1.*"}},
		{nodeLocalPath + ".envoyProxy.image", balancing.EnvoyProxy.Image, Image{quay + "envoy-distroless", "v1.39.0"}},
		{nodeLocalPath + ".traefik.image", balancing.Traefik.Image, Image{quay + "traefik", "v3.7.8-k0s.0"}},
	} {
		if version := image.given.Version; version != "" && !imageVersion.MatchString(version) {
			c.invalid(image.at.Key("version"), "is not an image tag; write a tag with an optional digest, such as v1.2.3 or v1.2.3@sha256:...")
		} else if image.given.differsFrom(image.usual) {
			c.notice(image.at, noSystemImages)
		}
	}
}

func (i Image) differsFrom(usual Image) bool {
	if series, ok := strings.CutSuffix(usual.Version, "*"); ok && strings.HasPrefix(i.Version, series) {
		usual.Version = i.Version
	}
	return changed(i.Image, usual.Image) || changed(i.Version, usual.Version)
}

func (c *checker) checkPullPolicy(at path, policy PullPolicy) {
	if emptyOrOneOf(c, at, policy, PullIfNotPresent, PullAlways, PullNever) && changed(policy, PullIfNotPresent) {
		c.notice(at, noSystemImages)
	}
}
