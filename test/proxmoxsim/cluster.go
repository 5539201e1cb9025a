package proxmoxsim

import (
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"
	"time"
)

var privileges = strings.Fields(`VM.Allocate VM.Audit VM.Clone VM.PowerMgmt VM.Config.CPU VM.Config.Memory VM.Config.Disk VM.Config.Network VM.Config.Options
	VM.Config.Cloudinit VM.GuestAgent.Audit Datastore.AllocateSpace Datastore.Audit SDN.Use`)

func (s *Sim) permissions(c Call) (answer, *Refusal) {
	has := object{}
	for _, privilege := range privileges {
		if !s.lacks(c.Parameters["path"], privilege) {
			has[privilege] = 1
		}
	}
	return object{c.Parameters["path"]: has}, nil
}

// A VM's name, status and size reach the inventory this late.
const inventoryLag = 500 * time.Millisecond

func (s *Sim) resources(Call) (answer, *Refusal) {
	var rows []object
	for _, node := range slices.Sorted(maps.Keys(s.online)) {
		rows = append(rows,
			object{"type": "node", "node": node, "status": map[bool]string{true: "online", false: "offline"}[s.online[node]]},
			object{"type": "storage", "node": node, "storage": "ceph", "shared": 1, "status": "available"},
			object{"type": "storage", "node": node, "storage": "local-lvm", "shared": 0, "status": "available"})
	}
	for _, id := range slices.Sorted(maps.Keys(s.vms)) {
		m := s.vms[id]
		if s.lacks(fmt.Sprint("/vms/", id), "VM.Audit") {
			continue
		}
		if time.Since(m.changed) > inventoryLag {
			m.shown = m.state()
		}
		row := object{"type": "qemu", "id": fmt.Sprint("qemu/", id), "vmid": id, "node": m.node, "status": "unknown"}
		if s.online[m.node] {
			maps.Copy(row, m.shown)
		}
		for _, key := range []string{"tags", "lock"} {
			if m.config[key] != "" {
				row[key] = m.config[key]
			}
		}
		rows = append(rows, row)
	}
	return rows, nil
}

func (s *Sim) nextID(c Call) (answer, *Refusal) {
	id, asked := 100, c.Parameters["vmid"] != ""
	if asked {
		id, _ = strconv.Atoi(c.Parameters["vmid"])
	}
	for ; s.vms[id] != nil; id++ {
		if asked {
			return nil, badParameter("vmid", fmt.Sprintf("VM %d already exists", id))
		}
	}
	return strconv.Itoa(id), nil
}

type task struct {
	node string
	// status is empty while it runs.
	status string
}

// begin runs work a moment later and without the lock. undo is called under the lock if the task fails.
func (s *Sim) begin(kind, node string, id int, work func() error, undo func()) (answer, *Refusal) {
	upid := fmt.Sprintf("UPID:%s:%08X:%08X:%08X:%s:%d:%s:", node, len(s.tasks), 1, time.Now().Unix(), kind, id, TokenID)
	t := &task{node: node}
	s.tasks[upid] = t
	s.running.Go(func() {
		time.Sleep(150 * time.Millisecond)
		faults, status := s.injected(), ""
		if faults.Task != nil {
			status = faults.Task(kind, id)
		}
		if status == "" {
			if err := work(); err != nil {
				status = err.Error()
			}
		}
		if status == "" {
			status = map[bool]string{true: "OK", false: "WARNINGS: 1"}[id%2 == 0]
		} else if undo != nil {
			s.locked(undo)
		}
		if faults.Ended != nil {
			faults.Ended(kind, id, status)
		}
		s.locked(func() { t.status = status })
	})
	return upid, nil
}

func (s *Sim) locked(work func()) {
	s.mu.Lock()
	defer s.mu.Unlock()
	work()
}

func (s *Sim) taskStatus(c Call) (answer, *Refusal) {
	switch t := s.tasks[c.Parameters["upid"]]; {
	case t == nil || t.node != c.Parameters["node"]:
		return nil, badParameter("upid", "no such task")
	case t.status == "":
		return object{"status": "running"}, nil
	default:
		return object{"status": "stopped", "exitstatus": t.status}, nil
	}
}
