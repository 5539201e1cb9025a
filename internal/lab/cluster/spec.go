// Package cluster runs a Kubernetes cluster on the hosts of a lab.
package cluster

import (
	"errors"
	"fmt"
	"io"
	"os"
	"slices"
	"strconv"
	"strings"

	"atoll.dev/atoll/api/k0s/v1beta1"
)

// maxHosts is well within one segment, and far beyond what one machine runs well.
const maxHosts = 100

// Spec describes a cluster.
type Spec struct {
	// Name is the lab's name.
	Name string
	// Executable is the atoll that the hosts run.
	Executable  string
	Controllers int
	// Workers may be zero, in which case the controllers run the pods.
	Workers int
	// ConfigFile is the controllers' k0s.yaml, or empty for the defaults.
	ConfigFile string
	Egress     bool
	Publish    []Publication
}

// Publication offers a port of the nodes on the machine's 127.0.0.1.
type Publication struct {
	// Port is the machine's. Zero picks a free one.
	Port     uint16
	NodePort uint16
}

// ParsePublication reads PORT:NODEPORT.
func ParsePublication(text string) (Publication, error) {
	left, right, _ := strings.Cut(text, ":")
	port, leftErr := strconv.ParseUint(left, 10, 16)
	nodePort, rightErr := strconv.ParseUint(right, 10, 16)
	if leftErr != nil || rightErr != nil || nodePort == 0 {
		return Publication{}, fmt.Errorf("cannot publish %q; give a port of this machine and a NodePort, as in 8080:30080", text)
	}
	return Publication{Port: uint16(port), NodePort: uint16(nodePort)}, nil
}

// plan is a checked Spec.
type plan struct {
	Spec
	controllers, workers []string
	// config is nil for the defaults.
	config []byte
	// ownCNI means that nodes stay NotReady until the user installs a pod network.
	ownCNI bool
}

func (s Spec) plan() (*plan, error) {
	switch {
	case s.Controllers < 1:
		return nil, errors.New("a cluster needs at least one controller")
	case s.Workers < 0:
		return nil, errors.New("the number of workers cannot be negative; with 0 the controllers run the pods")
	case s.Workers > maxHosts-s.Controllers:
		return nil, fmt.Errorf("a lab has at most %d hosts; ask for fewer", maxHosts)
	}
	p := &plan{Spec: s, controllers: numbered(controllerRole, s.Controllers), workers: numbered(workerRole, s.Workers)}
	if s.ConfigFile == "" {
		return p, nil
	}
	return p, p.readConfig()
}

func (p *plan) readConfig() error {
	file, err := os.Open(p.ConfigFile)
	if err != nil {
		return fmt.Errorf("read the config: %w", err)
	}
	defer file.Close()
	// One byte too many is enough for Parse to refuse the size.
	if p.config, err = io.ReadAll(io.LimitReader(file, v1beta1.MaxSize+1)); err != nil {
		return fmt.Errorf("read the config: %w", err)
	}
	config, _, err := v1beta1.Parse(p.ConfigFile, p.config)
	if err != nil {
		return err
	}
	if p.Controllers > 1 && !config.Spec.Storage.Joinable() {
		err = fmt.Errorf("%s stores the cluster in SQLite, which controllers cannot share; use etcd or one controller", p.ConfigFile)
	}
	p.ownCNI = config.Spec.Network.Provider == v1beta1.ProviderCustom
	return err
}

func numbered(r role, count int) []string {
	var names []string
	for i := range count {
		names = append(names, fmt.Sprintf("%s%d", r, i+1))
	}
	return names
}

// nodes names the hosts that run pods.
func (p *plan) nodes() []string {
	if len(p.workers) == 0 {
		return p.controllers
	}
	return p.workers
}

func (p *plan) runsPods(host string) bool { return slices.Contains(p.nodes(), host) }
