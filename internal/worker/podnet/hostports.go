package podnet

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"

	"atoll.dev/atoll/internal/host/layout"
	"atoll.dev/atoll/internal/host/netnames"
)

// attachment is the part that we need of what the runtime records for each pod.
type attachment struct {
	ContainerID  string          `json:"containerId"`
	Interface    string          `json:"ifName"`
	Namespace    string          `json:"netns"`
	Capabilities portMappings    `json:"capabilityArgs"`
	Result       json.RawMessage `json:"result"`
}

type portMappings struct {
	PortMappings []json.RawMessage `json:"portMappings"`
}

type portmapCall struct {
	plugin
	CNIVersion    string          `json:"cniVersion"`
	Name          string          `json:"name"`
	RuntimeConfig portMappings    `json:"runtimeConfig"`
	PrevResult    json.RawMessage `json:"prevResult"`
}

// RestoreHostPorts writes the hostPort rules of running pods again. The portmap plugin
// writes them once, at a pod's start, so nothing else brings them back after a flush.
func RestoreHostPorts(ctx context.Context, pluginDir, searchPath string) error {
	records, err := filepath.Glob(filepath.Join(layout.CNIResults, netnames.Network+"-*"))
	if err != nil {
		return err
	}
	var problems []error
	for _, record := range records {
		var a attachment
		data, err := os.ReadFile(record)
		if err != nil || json.Unmarshal(data, &a) != nil || len(a.Capabilities.PortMappings) == 0 {
			continue
		}
		// Records outlive a reboot; their pods do not.
		if _, err := os.Stat(a.Namespace); err != nil {
			continue
		}
		// Adding twice would double the rules.
		problems = append(problems, a.portmap(ctx, "DEL", pluginDir, searchPath), a.portmap(ctx, "ADD", pluginDir, searchPath))
	}
	return errors.Join(problems...)
}

func (a attachment) portmap(ctx context.Context, verb, pluginDir, searchPath string) error {
	input, err := json.Marshal(portmapCall{
		plugin: portmap, CNIVersion: cniVersion, Name: netnames.Network, RuntimeConfig: a.Capabilities, PrevResult: a.Result,
	})
	if err != nil {
		return err
	}
	cmd := exec.CommandContext(ctx, filepath.Join(pluginDir, portmap.Type))
	cmd.Stdin = bytes.NewReader(input)
	cmd.Env = []string{
		"PATH=" + searchPath, "CNI_PATH=" + pluginDir, "CNI_COMMAND=" + verb,
		"CNI_CONTAINERID=" + a.ContainerID, "CNI_NETNS=" + a.Namespace, "CNI_IFNAME=" + a.Interface,
	}
	if output, err := cmd.CombinedOutput(); err != nil {
		return fmt.Errorf("restore the host ports of the pod sandbox %s: %w: %s", a.ContainerID, err, output)
	}
	return nil
}
