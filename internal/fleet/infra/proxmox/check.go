package proxmox

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"

	"atoll.dev/atoll/api/fleet/v1alpha1"
	"atoll.dev/atoll/internal/fleet/infra/proxmox/pve"
)

// Finding is the outcome of one check.
type Finding struct {
	Subject string
	// Fault is nil if it has passed. Note is a risk, or a fact.
	Fault error
	Note  string
}

var vmPrivileges = []string{
	"VM.Allocate", "VM.Audit", "VM.PowerMgmt", "VM.Config.CPU", "VM.Config.Memory", "VM.Config.Disk", "VM.Config.Network", "VM.Config.Options", "VM.Config.Cloudinit",
}

// Examine tests a token and a template for machines of one make. It changes nothing.
func Examine(ctx context.Context, secret map[string][]byte, made v1alpha1.Make) []Finding {
	s, err := readSpec(made)
	login, loginErr := pve.ReadLogin(secret)
	if err := cmp.Or(err, loginErr); err != nil {
		return []Finding{{Subject: "the settings", Fault: err}}
	}
	api := pve.New(login)
	version, err := api.Version(ctx)
	findings := []Finding{{Subject: "the login", Fault: err, Note: "Proxmox VE " + version}}
	if err != nil {
		return findings
	}
	inventory, err := api.Inventory(ctx)
	var sources map[string]pve.VM
	if err == nil {
		sources, err = s.sources(ctx, api, inventory)
	}
	findings = append(findings, Finding{Subject: "the nodes for " + s.Template, Fault: err, Note: fmt.Sprint(slices.Sorted(maps.Keys(sources)))})
	needs := map[string][]string{"/vms": vmPrivileges}
	if s.Pool != "" {
		needs = map[string][]string{"/pool/" + s.Pool: vmPrivileges}
	}
	if len(s.pool) == 0 {
		agent := "VM.GuestAgent.Audit"
		if version < "9" {
			agent = "VM.Monitor"
		}
		for path := range needs {
			needs[path] = append(slices.Clone(vmPrivileges), agent)
		}
	}
	for _, template := range slices.Compact(slices.SortedFunc(maps.Values(sources), func(a, b pve.VM) int { return a.ID - b.ID })) {
		config, err := api.Config(ctx, template)
		if findings = append(findings, s.examineTemplate(template, config, err)); err != nil {
			continue
		}
		needs[fmt.Sprint("/vms/", template.ID)] = []string{"VM.Audit", "VM.Clone"}
		needs["/sdn/zones/localnetwork/"+cmp.Or(s.Bridge, pve.Property(config["net0"], "bridge"))] = []string{"SDN.Use"}
		for _, drive := range config.Drives() {
			// Without Audit the inventory does not say whether it is shared.
			needs["/storage/"+cmp.Or(s.Storage, config.Storage(drive))] = []string{"Datastore.AllocateSpace", "Datastore.Audit"}
		}
	}
	for _, path := range slices.Sorted(maps.Keys(needs)) {
		has, err := api.Privileges(ctx, path)
		if lacking := slices.DeleteFunc(slices.Clone(needs[path]), func(name string) bool { return slices.Contains(has, name) }); err == nil && len(lacking) > 0 {
			err = fmt.Errorf("the token lacks %v; grant them to it and to its user with `pveum acl modify %s`", lacking, path)
		}
		findings = append(findings, Finding{Subject: "the privileges on " + path, Fault: err})
	}
	return findings
}

func (s spec) examineTemplate(template pve.VM, config pve.Config, err error) Finding {
	if err == nil {
		err = checkTemplate(config)
	}
	f := Finding{Subject: fmt.Sprintf("the template %d on %s", template.ID, template.Node), Fault: err}
	if err != nil {
		return f
	}
	_, disk := config.BootDisk()
	switch agent := pve.Property(config["agent"], "") + pve.Property(config["agent"], "enabled"); {
	case len(s.pool) == 0 && agent != "1":
		f.Note = "it has the guest agent switched off; DHCP needs qemu-guest-agent in its disk"
	case s.DiskGiB > 0 && disk > int64(s.DiskGiB)<<30:
		f.Note = fmt.Sprintf("its disk has %d GiB, and is not shrunk to %d", disk>>30, s.DiskGiB)
	case config["serial0"] == "":
		f.Note = "it has no serial0, without which some cloud images do not boot from a disk that has grown"
	}
	return f
}
