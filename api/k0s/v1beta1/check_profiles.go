package v1beta1

import (
	"encoding/json"
	"maps"
	"math"
	"slices"
	"strconv"
	"strings"
	"time"

	"k8s.io/apimachinery/pkg/api/resource"
	"k8s.io/apimachinery/pkg/util/validation"
	kubeletv1beta1 "k8s.io/kubelet/config/v1beta1"
)

func (c *checker) checkWorkerProfiles() {
	names := map[string]path{}
	for i, profile := range c.spec.WorkerProfiles {
		at := path("spec.workerProfiles").Index(i)
		c.dnsLabel(at.Key("name"), profile.Name, "the name that workers pass to --profile")
		c.unique(names, at.Key("name"), profile.Name)
		if len(profile.Values) == 0 {
			continue
		}
		var kubelet kubeletv1beta1.KubeletConfiguration
		if err := json.Unmarshal(profile.Values, &kubelet); err != nil {
			c.invalid(at.Key("values"), "cannot be read: %v", err)
			continue
		}
		c.checkKubeletOwnedFields(at.Key("values"), &kubelet)
		c.checkKubeletPolicies(at.Key("values"), &kubelet)
		c.checkKubeletResources(at.Key("values"), &kubelet)
	}
}

func (c *checker) dnsLabel(at path, name, what string) {
	if c.required(at, name, what) && len(validation.IsDNS1123Label(name)) > 0 {
		c.invalid(at, `%s is not a valid name; use up to 63 lower-case letters, digits and inner "-"`, quote(name))
	}
}

// checkKubeletOwnedFields refuses what is not a profile's to set.
func (c *checker) checkKubeletOwnedFields(at path, kubelet *kubeletv1beta1.KubeletConfiguration) {
	emptyOrOneOf(c, at.Key("apiVersion"), kubelet.APIVersion, kubeletv1beta1.SchemeGroupVersion.String())
	emptyOrOneOf(c, at.Key("kind"), kubelet.Kind, "KubeletConfiguration")
	for _, owned := range []struct{ key, instead string }{
		{"clusterDNS", "it follows from spec.network.serviceCIDR"},
		{"clusterDomain", "set spec.network.clusterDomain"},
		{"staticPodURL", "use staticPodPath"},
		{"staticPodURLHeader", "use staticPodPath"},
	} {
		if c.node.Has(at.Key(owned.key)) {
			c.invalid(at.Key(owned.key), "cannot be set in a profile; remove it: %s", owned.instead)
		}
	}
	for _, key := range []string{"rotateCertificates", "serverTLSBootstrap"} {
		if c.node.Has(at.Key(key)) {
			c.notice(at.Key(key), "has no effect: atoll obtains and renews the kubelet's certificates")
		}
	}
}

// checkKubeletPolicies covers the settings that profiles commonly change. The
// kubelet checks the rest when it starts.
func (c *checker) checkKubeletPolicies(at path, kubelet *kubeletv1beta1.KubeletConfiguration) {
	emptyOrOneOf(c, at.Key("cgroupDriver"), kubelet.CgroupDriver, "cgroupfs", "systemd")
	emptyOrOneOf(c, at.Key("cpuManagerPolicy"), kubelet.CPUManagerPolicy, "none", "static")
	emptyOrOneOf(c, at.Key("memoryManagerPolicy"), kubelet.MemoryManagerPolicy, "None", "Static")
	emptyOrOneOf(c, at.Key("topologyManagerPolicy"), kubelet.TopologyManagerPolicy, "none", "best-effort", "restricted", "single-numa-node")
	emptyOrOneOf(c, at.Key("memorySwap").Key("swapBehavior"), kubelet.MemorySwap.SwapBehavior, "NoSwap", "LimitedSwap")
	c.between(at.Key("maxPods"), int(kubelet.MaxPods), 0, math.MaxInt32)
	c.between(at.Key("port"), int(kubelet.Port), 0, maxPort)
	c.between(at.Key("readOnlyPort"), int(kubelet.ReadOnlyPort), 0, maxPort)

	high, low := kubelet.ImageGCHighThresholdPercent, kubelet.ImageGCLowThresholdPercent
	if high != nil {
		c.between(at.Key("imageGCHighThresholdPercent"), int(*high), 0, 100)
	}
	if low != nil {
		c.between(at.Key("imageGCLowThresholdPercent"), int(*low), 0, 100)
	}
	if high != nil && low != nil && *low >= *high {
		c.invalid(at.Key("imageGCLowThresholdPercent"), "is not below imageGCHighThresholdPercent; lower it")
	}
	if kubelet.ShutdownGracePeriodCriticalPods.Duration > kubelet.ShutdownGracePeriod.Duration {
		c.invalid(at.Key("shutdownGracePeriodCriticalPods"), "is longer than shutdownGracePeriod, of which it is a part; lengthen that")
	}
}

var (
	reservableResources = []string{"cpu", "memory", "ephemeral-storage", "pid"}
	evictionSignals     = []string{
		"memory.available", "allocatableMemory.available", "pid.available",
		"nodefs.available", "nodefs.inodesFree",
		"imagefs.available", "imagefs.inodesFree",
		"containerfs.available", "containerfs.inodesFree",
	}
)

func (c *checker) checkKubeletResources(at path, kubelet *kubeletv1beta1.KubeletConfiguration) {
	const amount, threshold = "an amount such as 500m or 1Gi", "an amount such as 500Mi or a share such as 10%"
	for _, setting := range []struct {
		key     string
		entries map[string]string
		names   []string
		valid   func(string) bool
		want    string
	}{
		{"kubeReserved", kubelet.KubeReserved, reservableResources, isQuantity, amount},
		{"systemReserved", kubelet.SystemReserved, reservableResources, isQuantity, amount},
		{"evictionHard", kubelet.EvictionHard, evictionSignals, isThreshold, threshold},
		{"evictionSoft", kubelet.EvictionSoft, evictionSignals, isThreshold, threshold},
		{"evictionMinimumReclaim", kubelet.EvictionMinimumReclaim, evictionSignals, isThreshold, threshold},
		{"evictionSoftGracePeriod", kubelet.EvictionSoftGracePeriod, evictionSignals, isDuration, "a duration such as 90s"},
	} {
		for _, name := range slices.Sorted(maps.Keys(setting.entries)) {
			entry, value := at.Key(setting.key).Key(name), setting.entries[name]
			if oneOf(c, entry, name, setting.names...) && !setting.valid(value) {
				c.invalid(entry, "%s is not valid; write %s", quote(value), setting.want)
			}
		}
	}
}

func isQuantity(text string) bool {
	quantity, err := resource.ParseQuantity(text)
	return err == nil && quantity.Sign() >= 0
}

func isThreshold(text string) bool {
	if number, ok := strings.CutSuffix(text, "%"); ok {
		percent, err := strconv.ParseFloat(number, 64)
		return err == nil && percent >= 0 && percent <= 100
	}
	return isQuantity(text)
}

func isDuration(text string) bool {
	d, err := time.ParseDuration(text)
	return err == nil && d >= 0
}
