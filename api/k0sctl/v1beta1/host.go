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
	// Role says what the host runs. `single` is for a cluster's only host.
	Role Role `json:"role"`
	// NoTaints lets a `controller+worker` run any pod.
	NoTaints bool `json:"noTaints,omitempty"`
	// Reset removes the host from the cluster. A controller must stay unless every host goes.
	Reset bool `json:"reset,omitempty"`
	// AbandonVolumes lets `reset` remove the host although it holds bound local volumes.
	AbandonVolumes bool `json:"abandonVolumes,omitempty"`

	// SSH reaches the host with the built-in client. What is left out comes from ssh_config. A host has exactly one of
	// `ssh`, `openSSH` and `localhost`.
	SSH       *SSH      `json:"ssh,omitempty"`
	OpenSSH   *OpenSSH  `json:"openSSH,omitempty"`
	Localhost Localhost `json:"localhost,omitzero"`

	// Hostname is the node's name in lower case. Empty means the host's own.
	Hostname string `json:"hostname,omitempty"`
	// OS has no effect: atoll treats all distributions alike.
	OS string `json:"os,omitempty"`
	// PrivateInterface is the interface with the host's one address in the cluster. Empty means that it is detected.
	PrivateInterface string `json:"privateInterface,omitempty"`
	// PrivateAddress is the host's one IP address in the cluster. Empty means that it is detected.
	PrivateAddress string `json:"privateAddress,omitempty"`
	// DataDir is the absolute path of the data directory.
	//
	// It is never empty once decoded.
	DataDir string `json:"dataDir,omitempty"`
	// KubeletRootDir is the absolute path of the kubelet's directory. Empty means `kubelet` in the data directory.
	KubeletRootDir string `json:"kubeletRootDir,omitempty"`

	// UploadBinary fetches `k0sDownloadURL` on the operator's machine and uploads it.
	UploadBinary bool `json:"uploadBinary,omitempty"`
	// K0sBinaryPath is a local executable, which must prove to be atoll. Give at most one of this, `k0sDownloadURL` and
	// `useExistingK0s`; with none, atoll uploads itself.
	K0sBinaryPath string `json:"k0sBinaryPath,omitempty"`
	// K0sDownloadURL is the URL of the executable, which must prove to be atoll.
	K0sDownloadURL string `json:"k0sDownloadURL,omitempty"`
	// UseExistingK0s keeps the executable on the host, which must prove to be atoll.
	UseExistingK0s bool `json:"useExistingK0s,omitempty"`
	// K0sInstallPath is where the executable goes, with a link `atoll` beside it.
	//
	// It is never empty once decoded.
	K0sInstallPath string `json:"k0sInstallPath,omitempty"`

	// InstallFlags are flags for `atoll install`.
	//
	// They are as the file has them. InstallArgs gives the words to run.
	InstallFlags []string `json:"installFlags,omitempty"`
	// Environment holds variables for the service and for hooks, each on one line.
	Environment map[string]string `json:"environment,omitempty"`
	// Files are files to put on the host.
	Files []File `json:"files,omitempty"`
	Hooks Hooks  `json:"hooks,omitzero"`

	index int
	k3s   bool
}

// SSH reaches a host with the built-in client. User and Port are empty when
// the file leaves them to ssh_config.
type SSH struct {
	// Address is the host's IP address or name.
	Address string `json:"address"`
	// User is the login user.
	User string `json:"user,omitempty"`
	// Port is the SSH server's port.
	Port int `json:"port,omitempty"`
	// KeyPath is the path of a private key.
	KeyPath string `json:"keyPath,omitempty"`
	// HostKey pins the server's key, as in `ssh-ed25519 AAAA...`.
	HostKey string `json:"hostKey,omitempty"`
	// Bastion is a host to connect through, with the same keys as `ssh`.
	Bastion *SSH `json:"bastion,omitempty"`
}

// OpenSSH reaches a host with the system's ssh program.
type OpenSSH struct {
	// Address is the host's IP address or name, or an alias from ssh_config.
	Address string `json:"address"`
	// User is the login user.
	User string `json:"user,omitempty"`
	// Port is the SSH server's port.
	Port int `json:"port,omitempty"`
	// KeyPath is the path of a private key.
	KeyPath string `json:"keyPath,omitempty"`
	// ConfigPath is the path of an ssh_config file.
	ConfigPath string `json:"configPath,omitempty"`
	// DisableMultiplexing opens a connection for each command.
	DisableMultiplexing bool `json:"disableMultiplexing,omitempty"`
	// Options are options for `ssh -o`.
	//
	// Once decoded, booleans are "yes" and "no".
	Options map[string]string `json:"options,omitempty"`
}

// Localhost makes the operator's machine the host.
type Localhost struct {
	// Enabled uses this machine. `localhost: true` says the same.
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
