package v1beta1

import (
	"cmp"
	"net"
	"strconv"

	"atoll.dev/atoll/api/yamldoc"
)

// Role says what a host runs.
type Role string

// The roles.
const (
	RoleController       Role = "controller"
	RoleControllerWorker Role = "controller+worker"
	RoleSingle           Role = "single"
	RoleWorker           Role = "worker"
)

// Where things go on a host unless the file says otherwise.
const (
	DefaultDataDir     = "/var/lib/k0s"
	DefaultInstallPath = "/usr/local/bin/k0s"
	DefaultConfigPath  = "/etc/k0s/k0s.yaml"
	DefaultTokenPath   = "/etc/k0s/k0stoken"
)

// Host is one machine. Once it is decoded, Role, NoTaints, Hostname, DataDir
// and KubeletRootDir include what InstallFlags say about them.
type Host struct {
	Role     Role `json:"role"`
	NoTaints bool `json:"noTaints,omitempty"`
	// Reset removes the host from the cluster.
	Reset bool `json:"reset,omitempty"`
	// AbandonVolumes consents to that although the host holds bound local volumes.
	AbandonVolumes bool `json:"abandonVolumes,omitempty"`

	// Exactly one of these three is set.
	SSH       *SSH      `json:"ssh,omitempty"`
	OpenSSH   *OpenSSH  `json:"openSSH,omitempty"`
	Localhost Localhost `json:"localhost,omitzero"`

	// Hostname is the node's name in lower case. Empty means the host's own.
	Hostname string `json:"hostname,omitempty"`
	// OS has no effect: atoll treats all distributions alike.
	OS               string `json:"os,omitempty"`
	PrivateInterface string `json:"privateInterface,omitempty"`
	// PrivateAddress is an IP address, or empty.
	PrivateAddress string `json:"privateAddress,omitempty"`
	// DataDir is never empty once decoded.
	DataDir        string `json:"dataDir,omitempty"`
	KubeletRootDir string `json:"kubeletRootDir,omitempty"`

	// UploadBinary with K0sDownloadURL fetches on the operator's machine and not on the host.
	UploadBinary bool `json:"uploadBinary,omitempty"`
	// At most one of these three is set. With none, atoll uploads itself.
	K0sBinaryPath  string `json:"k0sBinaryPath,omitempty"`
	K0sDownloadURL string `json:"k0sDownloadURL,omitempty"`
	UseExistingK0s bool   `json:"useExistingK0s,omitempty"`
	// K0sInstallPath is never empty once decoded.
	K0sInstallPath string `json:"k0sInstallPath,omitempty"`

	// InstallFlags are as the file has them. InstallArgs gives the words to run.
	InstallFlags []string          `json:"installFlags,omitempty"`
	Environment  map[string]string `json:"environment,omitempty"`
	Files        []File            `json:"files,omitempty"`
	Hooks        Hooks             `json:"hooks,omitzero"`

	index int
	k3s   bool
}

// SSH reaches a host with the built-in client. User and Port are empty when
// the file leaves them to ssh_config.
type SSH struct {
	Address string `json:"address"`
	User    string `json:"user,omitempty"`
	Port    int    `json:"port,omitempty"`
	KeyPath string `json:"keyPath,omitempty"`
	// HostKey pins the server's key, as "type base64".
	HostKey string `json:"hostKey,omitempty"`
	Bastion *SSH   `json:"bastion,omitempty"`
}

// OpenSSH reaches a host with the system's ssh program.
type OpenSSH struct {
	// Address may be an alias from ssh_config.
	Address             string `json:"address"`
	User                string `json:"user,omitempty"`
	Port                int    `json:"port,omitempty"`
	KeyPath             string `json:"keyPath,omitempty"`
	ConfigPath          string `json:"configPath,omitempty"`
	DisableMultiplexing bool   `json:"disableMultiplexing,omitempty"`
	// Options go to ssh as -o. Once decoded, booleans are "yes" and "no".
	Options map[string]string `json:"options,omitempty"`
}

// Localhost makes the operator's machine the host.
type Localhost struct {
	Enabled bool `json:"enabled"`
}

// IsController reports whether the host runs a control plane.
func (h Host) IsController() bool {
	return h.Role == RoleController || h.Role == RoleControllerWorker || h.Role == RoleSingle
}

// RunsPods reports whether the host is a Node.
func (h Host) RunsPods() bool { return h.Role != RoleController }

// Path returns the host's place in the file, such as spec.hosts[1].
func (h Host) Path() yamldoc.Path { return yamldoc.Path("spec.hosts").Index(h.index) }

// Label names the host in logs: its hostname, or else where it is reached.
func (h Host) Label() string {
	address, port := h.endpoint()
	if port != 0 && port != sshPort {
		address = net.JoinHostPort(address, strconv.Itoa(port))
	}
	return cmp.Or(h.Hostname, address)
}

const sshPort = 22

func (h Host) endpoint() (address string, port int) {
	switch {
	case h.SSH != nil:
		return h.SSH.Address, h.SSH.Port
	case h.OpenSSH != nil:
		return h.OpenSSH.Address, h.OpenSSH.Port
	}
	return "localhost", 0
}
