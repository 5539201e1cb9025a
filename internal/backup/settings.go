package backup

import (
	"cmp"
	"errors"
	"fmt"
	"net/netip"

	"sigs.k8s.io/yaml"

	"atoll.dev/atoll/api/k0s/v1beta1"
)

// settings is what a restore needs of a config. The rest may well be refused by this version, and is corrected afterwards.
type settings struct {
	Network Ranges `json:"network"`
	Storage struct {
		Type v1beta1.StorageType `json:"type"`
		Kine struct {
			DataSource string `json:"dataSource"`
		} `json:"kine"`
		Etcd struct {
			ExternalCluster *struct{} `json:"externalCluster"`
		} `json:"etcd"`
	} `json:"storage"`
}

func (s settings) externalEtcd() bool {
	return s.Storage.Etcd.ExternalCluster != nil && s.Storage.Type != v1beta1.StorageKine
}

func readSettings(config []byte) (settings, error) {
	var file struct {
		Spec settings `json:"spec"`
	}
	// The parser's error could quote a password.
	if yaml.Unmarshal(config, &file) != nil {
		return file.Spec, errors.New("its config is no ClusterConfig")
	}
	ranges, defaults := &file.Spec.Network, v1beta1.Default().Spec.Network
	ranges.PodCIDR, ranges.ServiceCIDR = cmp.Or(ranges.PodCIDR, defaults.PodCIDR), cmp.Or(ranges.ServiceCIDR, defaults.ServiceCIDR)
	for _, cidr := range []string{ranges.PodCIDR, ranges.ServiceCIDR} {
		if _, err := netip.ParsePrefix(cidr); err != nil {
			return file.Spec, fmt.Errorf("its config has %q for a range", cidr)
		}
	}
	var err error
	ranges.DualStack, err = readDualStack(config)
	return file.Spec, err
}

func readDualStack(config []byte) (v1beta1.DualShape, error) {
	var file struct {
		Spec struct {
			API     struct{ Address, ExternalAddress string }
			Network struct {
				DualStack            v1beta1.DualStack
				PrimaryAddressFamily v1beta1.AddressFamily
			}
		}
	}
	if yaml.Unmarshal(config, &file) != nil {
		return v1beta1.DualShape{}, errors.New("its config has no valid spec.network.dualStack")
	}
	spec, given := v1beta1.Default().Spec, file.Spec
	spec.API.Address, spec.API.ExternalAddress = given.API.Address, given.API.ExternalAddress
	spec.Network.DualStack, spec.Network.PrimaryAddressFamily = given.Network.DualStack, given.Network.PrimaryAddressFamily
	spec.ImplyPrimaryFamily()
	return spec.Network.DualShape(), nil
}

// StorageKind names the datastore that the cluster had, as v1beta1.Storage.Kind does.
func (s Summary) StorageKind() string {
	storage := v1beta1.Storage{Type: s.Storage}
	if !s.HasDatastore && s.Storage == v1beta1.StorageEtcd {
		return v1beta1.KindExternalEtcd
	} else if !s.HasDatastore {
		settings, _ := readSettings(s.Config)
		storage.Kine.DataSource = settings.Storage.Kine.DataSource
	}
	return storage.Kind()
}
