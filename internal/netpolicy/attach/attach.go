// Package attach is the talk between the CNI plugin atoll-policy and the daemon. The plugin
// runs for every pod, so this package imports only the standard library.
package attach

import (
	"encoding/json"
	"errors"
	"fmt"
	"net"
	"path/filepath"
	"time"
)

// Plugin is the plugin's name in a network's configuration.
const Plugin = "atoll-policy"

// The daemon answers well within this, and the kubelet waits longer.
const answerLimit = 90 * time.Second

// Socket returns where the daemon listens, given the directory of the address leases.
func Socket(leases string) string { return filepath.Join(leases, "policy.sock") }

// Request tells of a pod's new interface. The runtime's own record of one has the same form.
type Request struct {
	Sandbox string `json:"containerId"`
	// Args are the keys and values of CNI_ARGS.
	Args [][2]string `json:"cniArgs"`
	// Result is what the bridge plugin returned.
	Result json.RawMessage `json:"result"`
}

// Reply has no Error if the pod may start.
type Reply struct {
	Error string `json:"error,omitempty"`
}

// Send returns once the pod's rules are in the kernel.
func (r Request) Send(socket string) error {
	conn, err := net.Dial("unix", socket)
	if err != nil {
		return fmt.Errorf("the atoll daemon, which applies network policies, does not answer: %w", err)
	}
	defer conn.Close()
	if err := errors.Join(conn.SetDeadline(time.Now().Add(answerLimit)), json.NewEncoder(conn).Encode(r)); err != nil {
		return fmt.Errorf("tell the atoll daemon of the pod: %w", err)
	}
	var reply Reply
	if err := json.NewDecoder(conn).Decode(&reply); err != nil {
		return fmt.Errorf("wait for the atoll daemon to apply network policies: %w", err)
	}
	if reply.Error != "" {
		return errors.New(reply.Error)
	}
	return nil
}
