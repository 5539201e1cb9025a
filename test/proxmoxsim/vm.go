package proxmoxsim

import (
	"cmp"
	"crypto/rand"
	"crypto/sha1"
	"errors"
	"fmt"
	"maps"
	"net/url"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"
)

type machine struct {
	uuid, node, template string
	config               map[string]string
	running              bool
	// cpus and memory are what it was started with.
	cpus, memory int
	address      string

	changed time.Time
	shown   object
}

func number(text string, fallback int) int {
	n, _ := strconv.Atoi(text)
	return cmp.Or(n, fallback)
}

var (
	diskSize = regexp.MustCompile(`size=(\d+)([MG])`)
	mac      = regexp.MustCompile(`([0-9A-F]{2}:){5}[0-9A-F]{2}`)
	ip       = regexp.MustCompile(`ip=([0-9.]+)/`)
	encoded  = regexp.MustCompile(`^[-%a-zA-Z0-9_.!~*'()]*$`)
	dnsName  = regexp.MustCompile(`^[a-zA-Z0-9]([a-zA-Z0-9.-]*[a-zA-Z0-9])?$`)
)

func (m *machine) diskMiB() int {
	size := diskSize.FindStringSubmatch(m.config["scsi0"])
	if size == nil {
		return 0
	}
	return number(size[1], 0) * map[string]int{"M": 1, "G": 1024}[size[2]]
}

func (m *machine) digest() string { return fmt.Sprintf("%x", sha1.Sum(fmt.Append(nil, m.config))) }

func (m *machine) configured() (cpus, memory int) {
	return number(m.config["cores"], 1) * number(m.config["sockets"], 1), number(m.config["memory"], 512)
}

func (m *machine) state() object {
	status, cpus, memory := "running", m.cpus, m.memory
	if !m.running {
		status = "stopped"
		cpus, memory = m.configured()
	}
	return object{
		"status": status, "name": m.config["name"], "template": number(m.config["template"], 0),
		"cpus": cpus, "maxcpu": cpus, "maxmem": int64(memory) << 20, "maxdisk": int64(m.diskMiB()) << 20,
	}
}

func (m *machine) guest() Guest {
	g := Guest{UUID: m.uuid, Name: m.config["name"], Template: m.template, User: m.config["ciuser"]}
	g.Keys, _ = url.PathUnescape(m.config["sshkeys"])
	if static := ip.FindStringSubmatch(m.config["ipconfig0"]); static != nil {
		g.Address = static[1]
	}
	return g
}

func newMAC() string {
	random := make([]byte, 3)
	_, _ = rand.Read(random)
	return fmt.Sprintf("BC:24:11:%02X:%02X:%02X", random[0], random[1], random[2])
}

func (s *Sim) clone(c Call, from int, source *machine) (answer, *Refusal) {
	p := c.Parameters
	id, target := number(p["newid"], 0), cmp.Or(p["target"], source.node)
	switch {
	case id < 100:
		return nil, badParameter("newid", "value must have a minimum value of 100")
	case p["name"] != "" && !dnsName.MatchString(p["name"]):
		return nil, badParameter("name", "invalid format - value does not look like a valid DNS name")
	case p["storage"] != "" && p["full"] != "1" && source.config["template"] == "1":
		return nil, failure("parameter 'storage' not allowed for linked clones")
	case target != source.node && !strings.HasPrefix(source.config["scsi0"], "ceph:"):
		return nil, failure("can't clone VM to node '%s' (VM uses local storage)", target)
	case target != source.node && cmp.Or(p["storage"], "ceph") != "ceph":
		return nil, failure("can't clone to non-shared storage '%s'", p["storage"])
	case s.vms[id] != nil:
		return nil, failure("unable to create VM %d: config file already exists", id)
	}
	m := &machine{uuid: rand.Text(), node: source.node, template: source.config["name"], config: map[string]string{"lock": "clone"}}
	s.vms[id] = m
	config := maps.Clone(source.config)
	delete(config, "template")
	config["name"], config["description"] = cmp.Or(p["name"], "Copy-of-VM-"+config["name"]), cmp.Or(p["description"], config["description"])
	config["net0"] = mac.ReplaceAllString(config["net0"], newMAC())
	return s.begin("qmclone", source.node, from, func() error {
		s.locked(func() { m.node, m.config, m.changed = target, config, time.Now() })
		return nil
	}, func() { delete(s.vms, id) })
}

func (s *Sim) config(_ Call, _ int, m *machine) (answer, *Refusal) {
	config := object{"digest": m.digest()}
	for key, value := range m.config {
		// memory stays a text.
		if config[key] = value; slices.Contains([]string{"cores", "sockets", "template", "onboot", "protection", "ciupgrade"}, key) {
			config[key] = number(value, 0)
		}
	}
	return config, nil
}

func (s *Sim) configure(c Call, _ int, m *machine) (answer, *Refusal) {
	changes := maps.Clone(c.Parameters)
	if !encoded.MatchString(changes["sshkeys"]) {
		return nil, badParameter("sshkeys", "invalid format - invalid urlencoded string")
	}
	if tags, given := changes["tags"]; given {
		changes["tags"] = strings.Join(slices.Compact(slices.Sorted(strings.SplitSeq(strings.ToLower(tags), ";"))), ";")
	}
	if card, given := changes["net0"]; given && !mac.MatchString(card) {
		changes["net0"] = strings.Replace(card, "virtio", "virtio="+newMAC(), 1)
	}
	maps.Copy(m.config, changes)
	for _, key := range append(strings.Split(changes["delete"], ","), "node", "vmid", "digest", "delete") {
		delete(m.config, key)
	}
	m.changed = time.Now()
	return nil, nil
}

func (s *Sim) resize(c Call, id int, m *machine) (answer, *Refusal) {
	gib := number(strings.TrimSuffix(c.Parameters["size"], "G"), 0)
	if c.Parameters["disk"] != "scsi0" || gib == 0 {
		return nil, failure("cannot resize '%s' to %s", c.Parameters["disk"], c.Parameters["size"])
	}
	return s.begin("resize", m.node, id, func() (err error) {
		s.locked(func() {
			if gib*1024 < m.diskMiB() {
				err = errors.New("shrinking disks is not supported")
			} else {
				m.config["scsi0"] = diskSize.ReplaceAllString(m.config["scsi0"], fmt.Sprintf("size=%dG", gib))
			}
		})
		return err
	}, nil)
}

func (s *Sim) status(_ Call, _ int, m *machine) (answer, *Refusal) { return m.state(), nil }

func (s *Sim) start(_ Call, id int, m *machine) (answer, *Refusal) {
	if m.running {
		return nil, failure("VM %d already running", id)
	}
	guest := m.guest()
	m.cpus, m.memory = m.configured()
	m.running, m.changed = true, time.Now()
	return s.begin("qmstart", m.node, id, func() (err error) {
		address := cmp.Or(guest.Address, fmt.Sprint("192.0.2.", 100+id%100))
		if s.hypervisor != nil {
			address, err = s.hypervisor.Boot(guest)
		}
		s.locked(func() { m.address = address })
		return err
	}, func() { m.running = false })
}

func (s *Sim) stop(_ Call, id int, m *machine) (answer, *Refusal) {
	guest := m.guest()
	return s.begin("qmstop", m.node, id, func() (err error) {
		if s.hypervisor != nil {
			err = s.hypervisor.PowerOff(guest)
		}
		s.locked(func() { m.running, m.changed = false, time.Now() })
		return err
	}, nil)
}

func (s *Sim) destroy(_ Call, id int, m *machine) (answer, *Refusal) {
	if m.config["protection"] == "1" {
		return nil, failure("can't remove VM %d - protection mode enabled", id)
	} else if m.running {
		return nil, failure("VM %d is running - destroy failed", id)
	}
	guest := m.guest()
	m.config["lock"] = "destroyed"
	return s.begin("qmdestroy", m.node, id, func() (err error) {
		if s.hypervisor != nil {
			err = s.hypervisor.Remove(guest)
		}
		s.locked(func() { delete(s.vms, id) })
		return err
	}, func() { delete(m.config, "lock") })
}

func (s *Sim) interfaces(_ Call, id int, m *machine) (answer, *Refusal) {
	switch {
	case m.config["agent"] != "1":
		return nil, failure("No QEMU guest agent configured")
	case !m.running:
		return nil, failure("VM %d is not running", id)
	case m.address == "" || !strings.Contains(m.template, "agent"):
		return nil, failure("QEMU guest agent is not running")
	}
	addresses := func(all ...string) (list []object) {
		for _, address := range all {
			list = append(list, object{"ip-address": address, "prefix": 24})
		}
		return list
	}
	return object{"result": []object{
		{"name": "lo", "hardware-address": "00:00:00:00:00:00", "ip-addresses": addresses("127.0.0.1")},
		{"name": "docker0", "hardware-address": "02:42:00:00:00:01", "ip-addresses": addresses("172.17.0.1")},
		{"name": "eth1", "hardware-address": "02:42:00:00:00:02"},
		{"name": "eth0", "hardware-address": strings.ToLower(mac.FindString(m.config["net0"])), "ip-addresses": addresses("fe80::1", m.address)},
	}}, nil
}
