// Package proxmoxsim imitates the HTTPS API of a Proxmox VE cluster, for tests. It shares no code with atoll's client.
package proxmoxsim

import (
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"encoding/pem"
	"errors"
	"io"
	"log"
	"maps"
	"math/big"
	"net"
	"net/http"
	"os"
	"slices"
	"sync"
	"time"
)

// The only token.
const (
	TokenID = "atoll@pve!fleet"
	Secret  = "0c5d7a1e-test"
)

// SchemaVariable may name a copy of Proxmox's API schema, against which each request is then checked.
const SchemaVariable = "ATOLL_PROXMOX_SCHEMA"

// Guest is what cloud-init would tell a VM.
type Guest struct {
	UUID, Name, Template, User, Keys string
	// Address is empty for DHCP.
	Address string
}

// Hypervisor runs the guests.
type Hypervisor interface {
	// Boot returns the guest's address.
	Boot(Guest) (string, error)
	PowerOff(Guest) error
	Remove(Guest) error
}

// Call is one request. Route is its path in the schema, such as /nodes/{node}/qemu/{vmid}/clone.
type Call struct {
	Method, Route string
	Parameters    map[string]string
}

// Refusal is a call's failure.
type Refusal struct {
	Status int
	Reason string
	Errors map[string]string
}

// Faults may each be nil. All but Denied are called without the lock, so they may use the methods of Sim.
type Faults struct {
	// Before may refuse a call. After comes once it has taken effect, before the caller hears of that.
	Before func(Call) *Refusal
	After  func(Call)
	// Task may fail one with a message, and Ended is told when one has.
	Task  func(kind string, id int) string
	Ended func(kind string, id int, status string)
	// Denied says which privileges the token lacks.
	Denied func(path, privilege string) bool
}

// Sim is a cluster of nodes. The storage "ceph" is shared, and "local-lvm" is not.
type Sim struct {
	// RootCA is in PEM.
	RootCA string

	hypervisor  Hypervisor
	certificate tls.Certificate
	schema      *schema

	mu         sync.Mutex
	faults     Faults
	online     map[string]bool
	vms        map[int]*machine
	tasks      map[string]*task
	calls      map[string]int
	violations []string
	running    sync.WaitGroup
}

// New makes one whose certificate has those addresses. Without a hypervisor, no guest boots.
func New(hypervisor Hypervisor, addresses []net.IP, nodes ...string) (*Sim, error) {
	s := &Sim{hypervisor: hypervisor, online: map[string]bool{}, vms: map[int]*machine{}, tasks: map[string]*task{}, calls: map[string]int{}}
	for _, node := range nodes {
		s.online[node] = true
	}
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	if err != nil {
		return nil, err
	}
	self := &x509.Certificate{SerialNumber: big.NewInt(1), NotAfter: time.Now().Add(24 * time.Hour), IPAddresses: addresses, IsCA: true, BasicConstraintsValid: true}
	der, err := x509.CreateCertificate(rand.Reader, self, self, key.Public(), key)
	s.certificate, s.RootCA = tls.Certificate{Certificate: [][]byte{der}, PrivateKey: key}, string(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: der}))
	if path := os.Getenv(SchemaVariable); path != "" && err == nil {
		s.schema, err = readSchema(path)
	}
	return s, err
}

// Serve answers until the listener is closed. Like Proxmox it speaks only HTTP/1.1, which has reason phrases.
func (s *Sim) Serve(listener net.Listener) {
	server := &http.Server{Handler: s.routes(), ErrorLog: log.New(io.Discard, "", 0)}
	_ = server.Serve(tls.NewListener(listener, &tls.Config{Certificates: []tls.Certificate{s.certificate}}))
	_ = server.Close()
}

// Settle waits for all tasks, and returns the requests that the schema does not allow.
func (s *Sim) Settle() (err error) {
	s.running.Wait()
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, violation := range s.violations {
		err = errors.Join(err, errors.New(violation))
	}
	return err
}

// Inject replaces all faults.
func (s *Sim) Inject(f Faults) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.faults = f
}

func (s *Sim) injected() Faults {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.faults
}

// SetOnline cuts a node off from the others, or brings it back. Its guests run on.
func (s *Sim) SetOnline(node string, online bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.online[node] = online
}

// Calls counts the requests so far, by method and route.
func (s *Sim) Calls() map[string]int {
	s.mu.Lock()
	defer s.mu.Unlock()
	return maps.Clone(s.calls)
}

// VM is a copy of one's state.
type VM struct {
	ID      int
	Node    string
	Running bool
	Config  map[string]string
}

// VMs lists all but the templates, in order.
func (s *Sim) VMs() (all []VM) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, id := range slices.Sorted(maps.Keys(s.vms)) {
		if m := s.vms[id]; m.config["template"] != "1" {
			all = append(all, VM{id, m.node, m.running, maps.Clone(m.config)})
		}
	}
	return all
}

// Put makes VMs as a person would, or replaces their place and config.
func (s *Sim) Put(all ...VM) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, v := range all {
		if s.vms[v.ID] == nil {
			s.vms[v.ID] = &machine{uuid: rand.Text()}
		}
		s.vms[v.ID].node, s.vms[v.ID].config = v.Node, maps.Clone(v.Config)
	}
}

// Template is a cloud image's. Only one with agent in its name has the guest agent in its disk.
func Template(id int, node, name, storage string) VM {
	return VM{ID: id, Node: node, Config: map[string]string{
		"name": name, "template": "1", "cores": "1", "memory": "1024", "boot": "order=ide2;scsi0", "serial0": "socket", "tags": "debian", "protection": "1",
		"scsi0": storage + ":base-disk-0,size=3584M", "ide2": storage + ":vm-cloudinit,media=cdrom,size=4M", "net0": "virtio=BC:24:11:00:00:01,bridge=vmbr0,firewall=1",
	}}
}
