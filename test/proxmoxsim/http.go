package proxmoxsim

import (
	"encoding/json"
	"fmt"
	"net/http"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"
)

// answer is a JSON value. Proxmox's have no fixed types.
type answer = any

type object = map[string]answer

func failure(format string, args ...any) *Refusal {
	return &Refusal{Status: http.StatusInternalServerError, Reason: fmt.Sprintf(format, args...)}
}

func badParameter(name, text string) *Refusal {
	return &Refusal{http.StatusBadRequest, "Parameter verification failed.", map[string]string{name: text}}
}

const vmRoute = "/nodes/{node}/qemu/{vmid}"

func (s *Sim) routes() http.Handler {
	mux := http.NewServeMux()
	// Each handler runs under the lock. known lists its parameters.
	on := func(method, route, known string, handle func(Call) (answer, *Refusal)) {
		mux.HandleFunc(method+" /api2/json"+route, func(w http.ResponseWriter, r *http.Request) {
			data, refusal := s.handle(r, route, strings.Fields(known), handle)
			reply(w, data, refusal)
		})
	}
	mux.HandleFunc("/", func(w http.ResponseWriter, r *http.Request) {
		reply(w, nil, &Refusal{Status: http.StatusNotImplemented, Reason: fmt.Sprintf("Method '%s %s' not implemented", r.Method, r.URL.Path)})
	})
	on("GET", "/version", "", func(Call) (answer, *Refusal) { return object{"version": "9.1.3", "release": "9.1"}, nil })
	on("GET", "/access/permissions", "path", s.permissions)
	on("GET", "/cluster/resources", "type", s.resources)
	on("GET", "/cluster/nextid", "vmid", s.nextID)
	on("GET", "/nodes/{node}/tasks/{upid}/status", "", s.taskStatus)
	on("POST", vmRoute+"/clone", "newid name description full storage target pool", s.onVM("VM.Clone", s.clone))
	on("GET", vmRoute+"/config", "", s.onVM("VM.Audit", s.config))
	on("PUT", vmRoute+"/config", "digest delete cores sockets memory balloon net0 ipconfig0 ciuser sshkeys ciupgrade nameserver tags onboot protection agent name description",
		s.onVM("VM.Config.Options", s.configure))
	on("PUT", vmRoute+"/resize", "disk size digest", s.onVM("VM.Config.Disk", s.resize))
	on("GET", vmRoute+"/status/current", "", s.onVM("VM.Audit", s.status))
	on("POST", vmRoute+"/status/start", "", s.onVM("VM.PowerMgmt", s.start))
	on("POST", vmRoute+"/status/stop", "", s.onVM("VM.PowerMgmt", s.stop))
	on("POST", vmRoute+"/status/shutdown", "timeout forceStop", s.onVM("VM.PowerMgmt", s.stop))
	on("DELETE", vmRoute, "purge", s.onVM("VM.Allocate", s.destroy))
	on("GET", vmRoute+"/agent/network-get-interfaces", "", s.onVM("VM.GuestAgent.Audit", s.interfaces))
	return mux
}

var pathParameter = regexp.MustCompile(`{(\w+)}`)

func (s *Sim) handle(r *http.Request, route string, known []string, handle func(Call) (answer, *Refusal)) (data answer, refusal *Refusal) {
	switch hasBody := r.Method == http.MethodPost || r.Method == http.MethodPut; {
	case r.ContentLength < 0 || !hasBody && r.ContentLength > 0 || r.ContentLength > 512<<10 || r.ParseForm() != nil:
		return nil, &Refusal{Status: http.StatusNotImplemented, Reason: "unsupported content"}
	case r.Header.Get("Authorization") != "PVEAPIToken="+TokenID+"="+Secret:
		time.Sleep(3 * time.Second)
		return nil, &Refusal{Status: http.StatusUnauthorized, Reason: "authentication failure"}
	}
	c := Call{r.Method, route, map[string]string{}}
	for name := range r.Form {
		if c.Parameters[name] = r.Form.Get(name); !slices.Contains(known, name) {
			refusal = badParameter(name, "property is not defined in schema and the schema does not allow additional properties")
		}
	}
	for _, match := range pathParameter.FindAllStringSubmatch(route, -1) {
		c.Parameters[match[1]] = r.PathValue(match[1])
	}
	s.mu.Lock()
	s.calls[c.Method+" "+route]++
	if s.schema != nil {
		s.violations = append(s.violations, s.schema.check(c)...)
	}
	s.mu.Unlock()
	faults := s.injected()
	if refusal == nil && faults.Before != nil {
		refusal = faults.Before(c)
	}
	if refusal != nil {
		return nil, refusal
	}
	s.mu.Lock()
	if node, named := c.Parameters["node"]; named && !s.online[node] {
		refusal = &Refusal{Status: 595, Reason: "No route to host"}
	} else {
		data, refusal = handle(c)
	}
	s.mu.Unlock()
	if faults.After != nil && refusal == nil {
		faults.After(c)
	}
	return data, refusal
}

// reply puts a failure's text into the status line alone, as versions before 2025 do.
func reply(w http.ResponseWriter, data answer, refusal *Refusal) {
	if refusal == nil {
		w.Header().Set("Content-Type", "application/json;charset=UTF-8")
		_ = json.NewEncoder(w).Encode(object{"data": data})
		return
	}
	conn, _, err := http.NewResponseController(w).Hijack()
	if err != nil {
		return
	}
	defer conn.Close()
	body, _ := json.Marshal(object{"data": nil, "errors": refusal.Errors})
	fmt.Fprintf(conn, "HTTP/1.1 %d %s\r\nConnection: close\r\nContent-Length: %d\r\n\r\n%s", refusal.Status, refusal.Reason, len(body), body)
}

// lacks is called under the lock.
func (s *Sim) lacks(path, privilege string) bool {
	return s.faults.Denied != nil && s.faults.Denied(path, privilege)
}

func (s *Sim) onVM(privilege string, handle func(Call, int, *machine) (answer, *Refusal)) func(Call) (answer, *Refusal) {
	return func(c Call) (answer, *Refusal) {
		id, _ := strconv.Atoi(c.Parameters["vmid"])
		switch m := s.vms[id]; {
		case s.lacks(fmt.Sprint("/vms/", id), privilege):
			return nil, &Refusal{Status: http.StatusForbidden, Reason: fmt.Sprintf("Permission check failed (/vms/%d, %s)", id, privilege)}
		case m == nil || m.node != c.Parameters["node"]:
			return nil, failure("Configuration file 'nodes/%s/qemu-server/%d.conf' does not exist", c.Parameters["node"], id)
		case c.Method != http.MethodGet && m.config["lock"] != "":
			return nil, failure("VM is locked (%s)", m.config["lock"])
		case c.Parameters["digest"] != "" && c.Parameters["digest"] != m.digest():
			return nil, failure("checksum mismatch (file change by other user?)")
		default:
			return handle(c, id, m)
		}
	}
}
