package e2e

import (
	"context"
	"encoding/json"
	"errors"
	"net"
	"net/netip"
	"net/url"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"sigs.k8s.io/yaml"

	"atoll.dev/atoll/api/fleet/v1alpha1"
	"atoll.dev/atoll/internal/fleet/infra/proxmox/pve"
	"atoll.dev/atoll/internal/lab"
	"atoll.dev/atoll/internal/rollout/kube"
	"atoll.dev/atoll/test/proxmoxsim"
)

// proxmoxSite is the simulator, or a real Proxmox as the file in ATOLL_PROXMOX describes it.
type proxmoxSite struct {
	Secret map[string]string `json:"secret"`
	// Templates are two, of which the second is the newer. Placement is the value of proxmox.
	Templates []string        `json:"templates"`
	Placement json.RawMessage `json:"placement"`
	VirtualIP string          `json:"virtualIP"`

	// sim is nil for a real one. hands is for what a person does there.
	sim   *proxmoxsim.Sim
	hands *pve.Client
}

// newProxmox takes a real one only for a test whose VMs boot. The others inject faults.
func newProxmox(t testing.TB, boots bool) (site, *proxmoxSite) {
	p := &proxmoxSite{}
	if file := os.Getenv("ATOLL_PROXMOX"); file != "" && boots {
		text, err := os.ReadFile(file)
		must(t, errors.Join(err, yaml.UnmarshalStrict(text, p)))
		p.hands = pve.New(pve.Login{URL: p.Secret["url"], TokenID: p.Secret["token"], Secret: p.Secret["secret"], RootCA: p.Secret["root_ca"]})
		return newSiteOf(t, lab.Spec{Egress: true}), p
	}
	s := newSite(t)
	server := s.host(t, lab.HostSpec{Name: "pve", Address: netip.MustParseAddr("192.0.2.5")})
	var hypervisor proxmoxsim.Hypervisor
	if boots {
		hypervisor = labHypervisor{s}
	}
	local, err := net.Listen("tcp", "127.0.0.1:0")
	must(t, err)
	p.sim, err = proxmoxsim.New(hypervisor, []net.IP{net.IPv4(127, 0, 0, 1), server.Address().AsSlice()}, "pve1", "pve2", "pve3")
	must(t, err)
	t.Cleanup(func() { must(t, errors.Join(local.Close(), p.sim.Settle())) })
	go p.sim.Serve(local)
	go p.sim.Serve(server.listen(t, ":8006"))
	p.Templates, p.VirtualIP, p.Placement = []string{"debian", "debian-new"}, "192.0.2.210", []byte(`{"addresses": ["192.0.2.20-192.0.2.99"]}`)
	for i, name := range append(p.Templates, "debian-agent") {
		p.sim.Put(proxmoxsim.Template(9000+i, "pve1", name, "ceph"))
	}
	p.Secret = map[string]string{"url": "https://192.0.2.5:8006", "token": proxmoxsim.TokenID, "secret": proxmoxsim.Secret, "root_ca": p.sim.RootCA}
	p.hands = pve.New(pve.Login{URL: "https://" + local.Addr().String(), TokenID: proxmoxsim.TokenID, Secret: proxmoxsim.Secret, RootCA: p.sim.RootCA})
	return s, p
}

// names lists the VMs whose names begin so. A clone that is under way has no name, and is counted for any.
func (p *proxmoxSite) names(t testing.TB, prefix string) (names []string) {
	t.Helper()
	if p.sim == nil {
		inventory, err := p.hands.Inventory(t.Context())
		must(t, err)
		for _, row := range inventory {
			names = append(names, string(row.Name)+string(row.Lock))
		}
	} else {
		for _, vm := range p.sim.VMs() {
			names = append(names, vm.Config["name"]+vm.Config["lock"])
		}
	}
	return slices.Sorted(slices.Values(slices.DeleteFunc(names, func(name string) bool { return name != "clone" && !strings.HasPrefix(name, prefix) })))
}

func vmOf(t testing.TB, m *v1alpha1.Machine) (vm pve.VM) {
	must(t, json.Unmarshal(m.Status.Infrastructure.Record, &vm))
	return vm
}

func (p *proxmoxSite) config(t testing.TB, m *v1alpha1.Machine) pve.Config {
	t.Helper()
	config, err := p.hands.Config(t.Context(), vmOf(t, m))
	must(t, err)
	return config
}

func (p *proxmoxSite) stop(t testing.TB, m *v1alpha1.Machine) {
	t.Helper()
	must(t, p.hands.Stop(t.Context(), vmOf(t, m)))
}

// destroy may have to stop the VM again, as the manager starts one that it finds stopped.
func (p *proxmoxSite) destroy(t testing.TB, m *v1alpha1.Machine) {
	t.Helper()
	eventually(t, func() error {
		p.stop(t, m)
		return p.hands.Destroy(t.Context(), vmOf(t, m))
	})
}

// resize takes effect by a restart.
func (p *proxmoxSite) resize(t testing.TB, m *v1alpha1.Machine, cores string) {
	t.Helper()
	must(t, p.hands.Configure(t.Context(), vmOf(t, m), p.config(t, m), url.Values{"cores": {cores}}))
	p.stop(t, m)
	must(t, p.hands.Start(t.Context(), vmOf(t, m)))
}

// labHypervisor makes each VM a lab host with systemd and sshd, and does cloud-init's part.
type labHypervisor struct{ site }

const cloudInit = `
[ "$1" = root ] || { useradd --create-home --shell /bin/sh "$1"; echo "$1 ALL=(ALL) NOPASSWD: ALL" >"/etc/sudoers.d/$1"; }
echo "$3" >/etc/template
cd "$(getent passwd "$1" | cut -d: -f6)"; umask 077; mkdir -p .ssh; printf '%s\n' "$2" >.ssh/keys; chown -R "$1:" .ssh; mv .ssh/keys .ssh/authorized_keys
`

func (l labHypervisor) Boot(g proxmoxsim.Guest) (string, error) {
	ctx := context.Background()
	if h, err := l.Host(g.Name); err == nil {
		return h.Address().String(), h.Start(ctx)
	}
	static, _ := netip.ParseAddr(g.Address)
	// The executable is for the stand-in for K3s. atoll's own driver uploads another.
	h, err := l.AddHost(ctx, lab.HostSpec{Name: g.Name, Address: static, DefaultRoute: true, System: lab.System{
		Archive: filepath.Join(os.Getenv("ATOLL_IMAGES"), "debian-root.tar"), Init: lab.Systemd, WithExecutable: true,
	}})
	if err != nil {
		return "", err
	}
	err = kube.Until(ctx, time.Minute, func(ctx context.Context) error {
		_, err := h.Output(ctx, "sh", "-c", "systemctl is-system-running --wait; systemctl is-active ssh")
		return err
	})
	if err == nil {
		_, err = h.Output(ctx, "sh", "-ec", cloudInit, "sh", g.User, g.Keys, g.Template)
	}
	return h.Address().String(), err
}

func (l labHypervisor) with(g proxmoxsim.Guest, do func(*lab.Host) error) error {
	h, err := l.Host(g.Name)
	if errors.Is(err, lab.ErrNotFound) {
		return nil
	} else if err != nil {
		return err
	}
	return do(h)
}

func (l labHypervisor) PowerOff(g proxmoxsim.Guest) error { return l.with(g, (*lab.Host).Stop) }
func (l labHypervisor) Remove(g proxmoxsim.Guest) error   { return l.with(g, (*lab.Host).Remove) }
