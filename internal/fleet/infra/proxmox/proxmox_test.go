package proxmox

import (
	"fmt"
	"net"
	"net/url"
	"strings"
	"testing"

	"atoll.dev/atoll/api/fleet/v1alpha1"
	"atoll.dev/atoll/internal/fleet/infra/proxmox/pve"
	"atoll.dev/atoll/internal/host/hosttest"
	"atoll.dev/atoll/test/proxmoxsim"
)

func made(settings, placement string) v1alpha1.Make {
	return v1alpha1.Make{Identity: "a", Settings: []byte("{" + settings + "}"), Placement: []byte("{" + placement + "}")}
}

func TestBadSettingsAreNamed(t *testing.T) {
	for want, m := range map[string]v1alpha1.Make{
		"vmTemplate is missing":     made("", ""),
		`unknown field "brigde"`:    made("template: a, brigde: b", ""),
		"no bridge's name":          made("template: a, bridge: 'b,tag=1'", ""),
		"one public key on each":    made("template: a, publicKey: 'ssh-ed25519 AAAA'", ""),
		"storage is for full":       made("template: a", "storage: b"),
		"neither an IPv4 address":   made("template: a", "prefix: 24, addresses: [192.0.2.9-192.0.2.1]"),
		"is not within 10.0.0.0/24": made("template: a", "prefix: 24, gateway: 10.0.0.1, addresses: [192.0.2.9]"),
		"prefix 0 is not":           made("template: a", "addresses: [192.0.2.9]"),
	} {
		hosttest.WantError(t, Check(m), want)
	}
}

func TestAPoolGivesOnlyHostAddresses(t *testing.T) {
	s, err := readSpec(made("template: a", "prefix: 29, gateway: 192.0.2.2, addresses: [192.0.2.0-192.0.2.3, 192.0.2.6 - 192.0.2.7]"))
	hosttest.Must(t, err)
	taken := map[string]bool{"192.0.2.3": true}
	for address := s.freeAddress(taken); address.IsValid(); address = s.freeAddress(taken) {
		taken[address.String()] = true
	}
	hosttest.WantText(t, fmt.Sprint(taken), "map[192.0.2.1:true 192.0.2.3:true 192.0.2.6:true]")
}

func simulated(t *testing.T) (*proxmoxsim.Sim, map[string][]byte) {
	sim, err := proxmoxsim.New(nil, []net.IP{net.IPv4(127, 0, 0, 1)}, "one", "two")
	hosttest.Must(t, err)
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	hosttest.Must(t, err)
	t.Cleanup(func() {
		_ = listener.Close()
		hosttest.Must(t, sim.Settle())
	})
	go sim.Serve(listener)
	sim.Put(proxmoxsim.Template(9000, "one", "shared", "ceph"))
	sim.Put(proxmoxsim.Template(9001, "one", "local", "local-lvm"))
	return sim, map[string][]byte{
		"url": []byte("https://" + listener.Addr().String() + "/api2/json/"), "token": []byte(proxmoxsim.TokenID), "secret": []byte(proxmoxsim.Secret + "\n"), "root_ca": []byte(sim.RootCA),
	}
}

func TestAVMsLife(t *testing.T) {
	sim, secret := simulated(t)
	login, err := pve.ReadLogin(secret)
	hosttest.Must(t, err)
	api, ctx, at := pve.New(login), t.Context(), pve.VM{Node: "two", ID: 101}
	_, err = api.Config(ctx, at)
	if free, _ := api.IsFree(ctx, at.ID); !pve.NotThere(err) || !free {
		t.Fatalf("a VM that is missing gives %v, and free is %t", err, free)
	}
	own := deed{Mark: "m", Machine: "a", ID: at.ID}
	clone := pve.Clone{To: at, Name: "a", Description: "Somebody's note.\n" + own.description(struct{ Namespace, Name string }{}) + "And more."}
	hosttest.Must(t, api.Clone(ctx, pve.VM{Node: "one", ID: 9000}, clone))
	if err := api.Clone(ctx, pve.VM{Node: "one", ID: 9000}, clone); !pve.Says(err, "already exists") || !pve.Certain(err) {
		t.Fatal("a second clone gives", err)
	}
	config, err := api.Config(ctx, at)
	if disk, size := config.BootDisk(); err != nil || disk != "scsi0" || size != 3584<<20 || deedIn(config, at.ID) != own || deedIn(config, 102) != (deed{}) {
		t.Fatal(config, err)
	}
	hosttest.Must(t, api.Resize(ctx, at, config, "scsi0", 8))
	keys := url.Values{"sshkeys": {pve.EncodeKeys("ssh-ed25519 a+b/c= me", "")}, "protection": {"0"}}
	hosttest.WantError(t, api.Configure(ctx, at, config, keys), "checksum mismatch")
	config, _ = api.Config(ctx, at)
	hosttest.Must(t, api.Configure(ctx, at, config, keys))
	hosttest.WantText(t, sim.VMs()[0].Config["sshkeys"], "ssh-ed25519%20a%2Bb%2Fc%3D%20me%0A")
	for range 2 {
		hosttest.Must(t, api.Start(ctx, at))
	}
	hosttest.WantError(t, api.Destroy(ctx, at), "is running")
	hosttest.Must(t, api.Shutdown(ctx, at))
	sim.Inject(proxmoxsim.Faults{Task: func(string, int) string { return "unexpected status" }})
	if err := api.Destroy(ctx, at); err == nil || pve.Certain(err) {
		t.Fatal("a task with no known outcome gives", err)
	}
}

func TestExamineNamesWhatIsLacking(t *testing.T) {
	sim, secret := simulated(t)
	examine := func(m v1alpha1.Make) string {
		var lines []string
		for _, f := range Examine(t.Context(), secret, m) {
			lines = append(lines, fmt.Sprintf("%s: %s %v", f.Subject, f.Note, f.Fault))
		}
		return strings.Join(lines, "\n")
	}
	hosttest.WantText(t, examine(made("template: local", "")), "local: [one] <nil>", "guest agent switched off", "/storage/local-lvm:  <nil>")
	hosttest.WantText(t, examine(made("template: local", "nodes: [two]")), "give each node one of that name")
	sim.Inject(proxmoxsim.Faults{Denied: func(path, privilege string) bool { return path == "/pool/p" && privilege == "VM.Config.Cloudinit" }})
	hosttest.WantText(t, examine(made("template: '9000'", "pool: p")), "9000: [one two] <nil>", "lacks [VM.Config.Cloudinit]")
	secret["insecure"] = []byte("true")
	hosttest.WantText(t, examine(made("template: shared", "")), "TLS is always verified")
	delete(secret, "insecure")
	delete(secret, "root_ca")
	hosttest.WantText(t, examine(made("template: shared", "")), "unknown authority")
}
