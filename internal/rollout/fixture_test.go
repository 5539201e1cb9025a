package rollout

import (
	"fmt"
	"net/netip"
	"slices"
	"strings"
	"testing"

	"atoll.dev/atoll/api/k0sctl/v1beta1"
	"atoll.dev/atoll/internal/clusterfile"
	"atoll.dev/atoll/internal/host/address"
	"atoll.dev/atoll/internal/remote"
	"atoll.dev/atoll/internal/rollout/kube"
	"atoll.dev/atoll/internal/rollout/machine"
)

// pureDriver has only what a plan may call, so a plan that did any I/O would panic.
type pureDriver struct{ Driver }

func (pureDriver) Setup(p Placement) (Setup, error) {
	return Setup{Executable: p.Host.K0sInstallPath, Args: p.Host.InstallArgs(v1beta1.InstallOptions{Address: p.Address, Joins: true})}, nil
}

var executable = remote.Bytes([]byte("atoll"))

// site is a file and facts that fit it. Host number n is named hn, and has 192.0.2.n beside the NAT address that all share.
type site struct {
	*Facts
	file    *clusterfile.File
	options Options
}

// declare takes each host's role, and more of its fields after a comma. The hosts are blank.
func declare(t *testing.T, hosts ...string) *site {
	t.Helper()
	text := "apiVersion: k0sctl.k0sproject.io/v1beta1\nkind: Cluster\nmetadata: {name: site}\nspec:\n  hosts:\n"
	for i, host := range hosts {
		text += fmt.Sprintf("  - {hostname: h%d, ssh: {address: 192.0.2.%[1]d}, role: %s}\n", i+1, host)
	}
	file, err := clusterfile.Load(clusterfile.Source{Paths: []string{"-"}, Stdin: strings.NewReader(text), LookupEnv: func(string) (string, bool) { return "", false }})
	if err != nil {
		t.Fatal(err)
	}
	s := &site{file: file, options: Options{Operator: "me@desk"}, Facts: &Facts{Settings: Settings{
		Shape:   Shape{Storage: "etcd", Pods: netip.MustParsePrefix("10.244.0.0/16"), Services: netip.MustParsePrefix("10.96.0.0/12")},
		APIPort: 6443, NodePorts: []uint16{6443, 8132}, PeerPorts: []uint16{9443, 2380},
	}}}
	for i, declared := range file.Cluster.Spec.Hosts {
		h := &HostFacts{Host: declared, Reach: map[netip.AddrPort]Reach{}, Machine: machine.Facts{Kernel: "Linux", Arch: "amd64", Hostname: "debian", Init: "systemd"}}
		if !h.Reset {
			h.Executable = Executable{Build: Build{Arch: "amd64", Version: "v1.37.2+atoll.0"}, Content: executable}
		}
		addAddress(h, "eth0", "10.0.2.15/24").DefaultRoute = true
		addAddress(h, "eth1", fmt.Sprintf("192.0.2.%d/24", i+1))
		s.Hosts = append(s.Hosts, h)
	}
	return s
}

func addAddress(h *HostFacts, device, prefix string) *machine.Address {
	h.Machine.Addresses = append(h.Machine.Addresses, machine.Address{Local: address.Local{Prefix: netip.MustParsePrefix(prefix), Interface: device, Up: true}})
	return &h.Machine.Addresses[len(h.Machine.Addresses)-1]
}

// running is declare for a cluster that is as declared, its hosts marked reset included.
func running(t *testing.T, hosts ...string) *site {
	s := declare(t, hosts...)
	s.Cluster = &ClusterFacts{}
	var apis []string
	for _, h := range s.Hosts {
		addr := h.Machine.Addresses[1].Addr()
		setup, _ := pureDriver{}.Setup(Placement{Host: h.Host, Address: addr})
		h.Installed = Installation{
			Version: "v1.37.2+atoll.0", Service: true, Enabled: true, Running: true, Setup: setup, Role: h.Role, DataDir: h.DataDir, KubeletDir: h.DataDir + "/kubelet",
			State: true, Member: true, ClusterID: "ours", Name: h.Hostname, Address: addr,
		}
		h.Record = Record{Cluster: "site", ClusterID: "ours"}
		h.Executable.Installed = remote.FileState{Exists: true, Digest: executable.Digest(), Mode: 0o755}
		if h.RunsPods() {
			s.Cluster.Nodes = append(s.Cluster.Nodes, kube.Node{Name: h.Hostname, Address: addr, Ready: true})
		}
		if h.Serves = h.IsController(); h.Serves {
			h.Installed.Shape = s.Settings.Shape
			s.Cluster.Members = append(s.Cluster.Members, Member{Name: h.Hostname, Address: addr, Alive: true})
			apis = append(apis, addr.String()+":6443")
		}
	}
	for _, h := range s.Hosts {
		h.Installed.Controllers = apis
	}
	return s
}

// wipe makes host number n blank. The cluster still has its Node, and counts its member as dead.
func (s *site) wipe(n int) {
	h := s.Hosts[n-1]
	h.Installed, h.Record, h.Serves, h.Executable.Installed = Installation{}, Record{}, false, remote.FileState{}
	for i, member := range s.Cluster.Members {
		s.Cluster.Members[i].Alive = member.Alive && member.Name != h.Hostname
	}
	if !slices.ContainsFunc(s.Hosts, func(h *HostFacts) bool { return h.Serves }) {
		s.Cluster = nil
	}
}

// cutOff makes host number n unreachable.
func (s *site) cutOff(n int) {
	s.wipe(n)
	s.Hosts[n-1] = &HostFacts{Host: s.Hosts[n-1].Host, Unreachable: fmt.Errorf("no route to host")}
}

func (s *site) plan() *Plan { return NewPlan(s.file, s.Facts, pureDriver{}, s.options) }

// steps checks the stages that change something, each written as "step: host host".
func (s *site) steps(t *testing.T, want ...string) *Plan {
	t.Helper()
	plan := s.plan()
	if len(plan.Problems) > 0 {
		t.Fatal(&Refusal{Problems: plan.Problems})
	}
	var got []string
	for _, stage := range plan.Stages {
		if slices.Contains([]Step{UploadExecutables, VetHosts, AwaitNodes, RememberFile}, stage.Step) {
			continue
		}
		text := string(stage.Step) + ":"
		for _, h := range stage.Hosts {
			text += " " + h.Label()
		}
		got = append(got, text)
	}
	if !slices.Equal(got, want) {
		t.Fatalf("the steps are\n%s\nwant\n%s", strings.Join(got, "\n"), strings.Join(want, "\n"))
	}
	return plan
}

// refuses checks that the plan has no step, and one problem for each text.
func (s *site) refuses(t *testing.T, want ...string) {
	t.Helper()
	plan := s.plan()
	refusal := &Refusal{Problems: plan.Problems}
	if len(plan.Stages) > 0 || len(plan.Problems) != len(want) {
		t.Fatalf("got %d stages and %d problems, want none and %d; %v", len(plan.Stages), len(plan.Problems), len(want), refusal)
	}
	for i, part := range want {
		if !strings.Contains(plan.Problems[i].String(), part) {
			t.Fatalf("problem %d lacks %q; %v", i, part, refusal)
		}
	}
}
