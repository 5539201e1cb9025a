package worker

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"maps"
	"net/netip"
	"path/filepath"
	"strconv"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	kubeletv1beta1 "k8s.io/kubelet/config/v1beta1"
	"sigs.k8s.io/yaml"

	"atoll.dev/atoll/internal/cmdline"
	"atoll.dev/atoll/internal/component"
	"atoll.dev/atoll/internal/host/ports"
	"atoll.dev/atoll/internal/host/preflight"
	"atoll.dev/atoll/internal/host/resolv"
	"atoll.dev/atoll/internal/profile"
	"atoll.dev/atoll/internal/supervise"
)

type kubelet struct {
	*Worker
	config kubeletv1beta1.KubeletConfiguration
	// second is the node's address of the other family, if it has one.
	second netip.Addr
}

func (w *Worker) newKubelet(s profile.Settings) (kubelet, error) {
	config := kubeletv1beta1.KubeletConfiguration{
		Authentication: kubeletv1beta1.KubeletAuthentication{
			X509:      kubeletv1beta1.KubeletX509Authentication{ClientCAFile: w.Identity.CA},
			Webhook:   kubeletv1beta1.KubeletWebhookAuthentication{Enabled: new(true)},
			Anonymous: kubeletv1beta1.KubeletAnonymousAuthentication{Enabled: new(false)},
		},
		Authorization:     kubeletv1beta1.KubeletAuthorization{Mode: kubeletv1beta1.KubeletAuthorizationModeWebhook},
		TLSCertFile:       w.Identity.Serving.Cert,
		TLSPrivateKeyFile: w.Identity.Serving.Key,
		TLSMinVersion:     "VersionTLS12",

		Port: 10250, HealthzPort: new(int32(10248)), HealthzBindAddress: "127.0.0.1",
		ContainerRuntimeEndpoint: "unix://" + w.criSocket(),
		ResolverConfig:           new(w.Paths.ResolvConf()),
		// The default lies under /usr, which is read-only on some hosts.
		VolumePluginDir: filepath.Join(w.Paths.KubeletRoot, "volumeplugins"),
		FailSwapOn:      new(false),
		FailCgroupV1:    new(false),
		// Only an iptables kube-proxy has a use for them, and it makes its own.
		MakeIPTablesUtilChains: new(false),
		FeatureGates:           map[string]bool{},
	}
	if preflight.InUserNamespace() {
		config.FeatureGates["KubeletInUserNamespace"] = true
	}
	maps.Copy(config.FeatureGates, s.KubeletGates)
	if len(s.Kubelet) > 0 {
		if err := json.Unmarshal(s.Kubelet, &config); err != nil {
			return kubelet{}, fmt.Errorf("the values of the worker profile %s do not fit this kubelet: %w", w.Profile, err)
		}
	}
	config.TypeMeta = metav1.TypeMeta{APIVersion: kubeletv1beta1.SchemeGroupVersion.String(), Kind: "KubeletConfiguration"}
	config.ClusterDNS, config.ClusterDomain = []string{s.DNSServiceIP.String()}, s.Domain
	config.RegisterWithTaints = append(config.RegisterWithTaints, w.Taints...)
	// The daemon renews the certificates, with the key that the cluster has pinned.
	config.RotateCertificates, config.ServerTLSBootstrap = false, false
	second, _ := w.secondAddress(s) // `status` names a host that has lost its first.
	return kubelet{w, config, second}, nil
}

// listener applies the user's flags, which win over the configuration file.
func (k kubelet) listener(hostFlag, host, portFlag string, port int32) ports.Need {
	need := ports.Need{Host: host, Port: int(port), For: "the kubelet", Setting: "--kubelet-extra-args=--" + portFlag + "=PORT"}
	if value, ok := cmdline.Value(k.KubeletArgs, hostFlag); ok {
		need.Host = value
	}
	if value, ok := cmdline.Value(k.KubeletArgs, portFlag); ok {
		need.Port, _ = strconv.Atoi(value)
	}
	return need
}

func (k kubelet) healthz() ports.Need {
	return k.listener("healthz-bind-address", k.config.HealthzBindAddress, "healthz-port", *cmp.Or(k.config.HealthzPort, new(int32)))
}

func (k kubelet) ports() []ports.Need {
	return []ports.Need{k.listener("address", k.config.Address, "port", k.config.Port), k.healthz()}
}

func (k kubelet) start(g *supervise.Group) error {
	data, err := yaml.Marshal(k.config)
	if err != nil {
		return err
	}
	if err := writeConfig(k.Paths.KubeletConfig(), data); err != nil {
		return err
	}
	flags := cmdline.Flags{
		"config": k.Paths.KubeletConfig(), "kubeconfig": k.Paths.KubeletKubeconfig(),
		"root-dir": k.Paths.KubeletRoot, "cert-dir": filepath.Join(k.Paths.KubeletRoot, "pki"),
		"hostname-override": k.Identity.Name, "node-ip": k.Address.String(),
		"v": k.LogLevels.For(component.Kubelet),
	}
	if len(k.Labels) > 0 {
		flags["node-labels"] = labels.FormatLabels(k.Labels)
	}
	if k.CloudProvider {
		flags["cloud-provider"] = "external"
	}
	args := flags.Args(nil, k.KubeletArgs...)
	// Last, as the user's flag may lack the second address, or name one that is not there.
	if k.second.IsValid() {
		args = append(args, "--node-ip="+cmdline.List([]netip.Addr{k.Address, k.second}))
	} else if k.SecondAddress.IsValid() {
		args = append(args, "--node-ip="+k.Address.String())
	}
	program := supervise.Program{
		Name: component.Kubelet, Args: args, Env: append(supervise.NoProxy(component.Kubelet), "PATH="+k.searchPath),
		Needs: []string{component.Containerd}, Before: func(context.Context) { k.dropEmptyCheckpoints(g.Log) },
	}
	if healthz := k.healthz(); healthz.Port != 0 {
		program.Probe = supervise.HTTPProbe("http://"+healthz.Address()+"/healthz", nil)
	}
	g.Start(program)
	return nil
}

// writeResolvConf writes what pods get that ask for the node's name servers rather than the cluster's.
func (w *Worker) writeResolvConf(s profile.Settings) error {
	config := resolv.ForPods()
	// The node's DNS server can reach a loopback stub on the pods' behalf.
	if len(config.Servers) == 0 && s.ServeDNS {
		config.Servers = []netip.Addr{s.DNSServiceIP}
	}
	return writeConfig(w.Paths.ResolvConf(), []byte(config.String()))
}
