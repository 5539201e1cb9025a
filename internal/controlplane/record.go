package controlplane

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"

	"atoll.dev/atoll/api/k0s/v1beta1"
	"atoll.dev/atoll/internal/controlplane/joinapi"
	"atoll.dev/atoll/internal/host/durable"
	"atoll.dev/atoll/internal/host/layout"
)

// record is what a controller remembers of its cluster. It keeps a changed
// flag or a lost file from turning into a new, empty cluster.
type record struct {
	Name string `json:"name"`
	// ClusterID is set once the API has answered: from then on the datastore holds something to lose.
	ClusterID string        `json:"clusterID,omitempty"`
	Shape     joinapi.Shape `json:"cluster"`
	// Joining is set while a join has begun and not finished.
	Joining bool `json:"joining,omitempty"`
	// Joined is set on a controller that did not found its cluster.
	Joined             bool     `json:"joined,omitempty"`
	EtcdInitialCluster []string `json:"etcdInitialCluster,omitempty"`
	// Restored is set from a restore until the starts after it have done what was left to do.
	Restored *Restoration `json:"restored,omitempty"`

	// established says that this host has its cluster's keys, or once had them.
	established bool
}

func (p *Plane) shape() joinapi.Shape {
	n := p.spec.Network
	return joinapi.Shape{Storage: p.spec.Storage.Kind(), PodCIDR: n.PodPrefix().String(), ServiceCIDR: n.ServicePrefix().String(), DualStack: n.DualShape()}
}

func (p *Plane) loadRecord() (record, error) {
	data, err := os.ReadFile(p.Paths.ClusterFile())
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return record{}, err
	}
	var r record
	if err == nil && json.Unmarshal(data, &r) == nil && (r.Name != "" || r.Restored != nil) {
		r.Name, r.established = cmp.Or(r.Name, p.Hostname), !r.Joining
		return r, nil
	}
	// The record is lost or was never written; what else is on disk tells which.
	r = record{Name: p.Hostname, Shape: p.shape()}
	switch etcd, sqlite := p.etcd().HasData(), p.kine().HasData(); {
	case etcd && !sqlite:
		r.Shape.Storage, r.established = v1beta1.KindEtcd, true
	case sqlite && !etcd:
		r.Shape.Storage, r.established = v1beta1.KindSQLite, true
	case err == nil:
		return r, fmt.Errorf("%s is damaged, and there is no local datastore to rebuild it from; put it back from a backup, "+
			"or delete it if the storage settings and ranges are those that the cluster had", p.Paths.ClusterFile())
	default:
		_, adminErr := os.Stat(p.Paths.AdminKubeconfig())
		r.established = etcd || adminErr == nil
	}
	if _, err := os.Stat(p.Paths.KubeletKubeconfig()); err == nil && !r.established {
		return r, fmt.Errorf("%s belongs to a worker; run `atoll worker`, or `atoll reset` first to make this host a controller", p.Paths.Data)
	}
	return r, nil
}

func (p *Plane) saveRecord() error { return p.record.save(p.Paths) }

func (r record) save(paths layout.Paths) error {
	data, err := json.MarshalIndent(r, "", "  ")
	if err != nil {
		return err
	}
	return durable.WriteFile(paths.ClusterFile(), append(data, '\n'), 0o644)
}

// stillFounding reports whether this host began a cluster and has stored nothing, so that its settings may still be corrected.
func (p *Plane) stillFounding() bool {
	return !p.record.Joined && p.record.Restored == nil && p.record.ClusterID == "" && !p.etcd().HasData() && !p.kine().HasData()
}

// checkRecord compares the settings and the datastore with what the cluster had.
func (p *Plane) checkRecord() error {
	if !p.record.established || p.stillFounding() {
		p.record.Shape = p.shape()
		return nil
	}
	had := p.record.Shape
	if p.migrating() {
		had.Storage = v1beta1.KindEtcd
	}
	if had.Storage == v1beta1.KindSQLite && p.managesEtcd() && p.record.Restored == nil {
		return fmt.Errorf("%w\nset it back, or run `atoll etcd migrate` to have the next start move the objects to etcd", compareShapes(had, p.shape()))
	}
	if err := compareShapes(had, p.shape()); err != nil && p.record.Restored != nil {
		return fmt.Errorf("%w\na restored cluster keeps these; start it with the flags it had, and with the config that `atoll restore` wrote out", err)
	} else if err != nil {
		return fmt.Errorf("%w\nthese cannot change in a cluster that exists; set them back, or run `atoll reset` to start anew", err)
	}
	if err := p.placeRestoredData(); err != nil {
		return err
	}
	switch {
	case p.record.ClusterID == "" && p.record.Restored == nil, p.migrating():
		return nil
	case p.managesEtcd():
		return p.mendOrRefuse(p.etcd().CheckData())
	case p.spec.Storage.Type == v1beta1.StorageKine:
		return p.kine().CheckData()
	}
	return nil
}

func compareShapes(cluster, here joinapi.Shape) error {
	var problems []error
	for _, field := range []struct{ name, cluster, here string }{
		{"the storage (spec.storage, or --single)", cluster.Storage, here.Storage},
		{"spec.network.podCIDR", cluster.PodCIDR, here.PodCIDR},
		{"spec.network.serviceCIDR", cluster.ServiceCIDR, here.ServiceCIDR},
		{"spec.network.dualStack", cluster.DualStack.String(), here.DualStack.String()},
	} {
		if field.cluster != field.here {
			problems = append(problems, fmt.Errorf("%s is %s here, but the cluster has %s", field.name, field.here, field.cluster))
		}
	}
	return errors.Join(problems...)
}

func (p *Plane) recordClusterID(id string) error {
	if cmp.Or(p.record.ClusterID, id) != id {
		return fmt.Errorf("the datastore holds the cluster %s, but this controller belongs to %s; correct spec.storage or put the database back, or run `atoll reset` to start anew",
			id, p.record.ClusterID)
	}
	p.record.ClusterID = id
	return p.saveRecord()
}
