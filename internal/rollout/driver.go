package rollout

import (
	"context"
	"io"
	"net"
	"net/netip"
	"time"

	k0s "atoll.dev/atoll/api/k0s/v1beta1"
	"atoll.dev/atoll/api/k0sctl/v1beta1"
	"atoll.dev/atoll/internal/airgap/kit"
	"atoll.dev/atoll/internal/remote"
	"atoll.dev/atoll/internal/rollout/kube"
)

// Driver is all that the engine knows of a distribution.
type Driver interface {
	// DefaultExecutable is the local file to upload when none is named, and Version is its version. Both may be empty.
	DefaultExecutable() string
	Version() string
	// Identify proves that a local file is the distribution's executable.
	Identify(path string) (Build, error)
	// Settings reads a cluster's config, which may be nil, and the flags of one of its controllers. It is pure.
	Settings(config []byte, controller v1beta1.Host) (Settings, error)
	// Setup says what a host must have. It is pure.
	Setup(Placement) (Setup, error)
	// Cargo says where a kit's parts go on a host. It is pure.
	Cargo(v1beta1.Host, *k0s.ClusterConfig) Cargo
	// InspectBackup verifies a whole archive.
	InspectBackup(io.Reader) (Backup, error)

	// LiveConfigDiffers and SetLiveConfig serve clusters that keep their config in the API.
	LiveConfigDiffers(ctx context.Context, api *kube.Client, config []byte) (bool, error)
	SetLiveConfig(ctx context.Context, api *kube.Client, config []byte) error

	// NodeKeys returns the key by which the cluster knows each node, and Admit makes it know one more.
	NodeKeys(context.Context, *kube.Client) (map[string]string, error)
	Admit(context.Context, *kube.Client, Installation) error

	// Updating says how far an update is that the cluster carries out by itself. It is empty while there is none.
	Updating(context.Context, *kube.Client) (string, error)

	// On returns the distribution on one host.
	On(*remote.Host, v1beta1.Host) Node
}

// Node acts on one host. Any call may be repeated after it was cut off.
type Node interface {
	// Observe comes first, and changes nothing.
	Observe(context.Context) (Installation, error)

	// Use makes the later calls run another executable than the one that Observe found.
	Use(executable string)
	Version(context.Context) (string, error)
	ClusterID(context.Context) (string, error)
	// Vet asks the executable whether a node could start here.
	Vet(context.Context, Setup) (warnings []string, err error)
	// Listen answers with word at each address, until stop is called.
	Listen(ctx context.Context, addresses []netip.AddrPort, word string) (stop func(), err error)
	// Call dials each address, and returns the ports that failed. If a word is given, it must be the answer.
	Call(ctx context.Context, addresses []netip.AddrPort, word string) (failed []uint16, err error)

	// Install writes the config and the service. token is empty for a host that needs none, or none any more.
	Install(ctx context.Context, s Setup, token string) error
	Start(context.Context) error
	Stop(context.Context) error
	// Await returns once the daemon works, with its lesser troubles, or else with the reason why it does not.
	Await(ctx context.Context, limit time.Duration) (troubles []string, err error)
	// Try has the running daemon replace its executable by a staged one. If it has returned to the old one, rejection says why.
	Try(ctx context.Context, staged string, limit time.Duration) (rejection string, err error)
	// CallOffTrial leaves the host with the executable that it had before the trial.
	CallOffTrial(context.Context) error
	// Hold keeps pods from being stopped until release, and at most for limit.
	Hold(ctx context.Context, limit time.Duration) (release func(), err error)
	// Repoint tells a worker of a controller that it does not know.
	Repoint(ctx context.Context, api string) error
	// Wipe removes the node and all that Install wrote. It returns the directory of the scheduled backups, if any stay.
	Wipe(ctx context.Context, purgeBackups bool) (backups string, err error)

	Controller
}

// Controller is the part of Node that only a controller answers.
type Controller interface {
	Token(ctx context.Context, forController bool, lifetime time.Duration) (token string, revoke func(context.Context) error, err error)
	Kubeconfig(context.Context) ([]byte, error)
	DialAPI(context.Context) (net.Conn, error)
	Members(context.Context, *kube.Client) ([]Member, error)
	// Dismiss makes the cluster forget another controller.
	Dismiss(context.Context, Member) error
	// Migrate has the next start move the objects to the datastore of the config that it then finds.
	Migrate(context.Context) error
	Backup(ctx context.Context, archive io.Writer, withImages bool) (warnings []string, err error)
	// BackUpInPlace leaves a backup on the host, and returns its path.
	BackUpInPlace(context.Context) (string, error)
	Restore(ctx context.Context, archive io.Reader) (warnings []string, err error)
}

// Cargo is what a host gets beside its declared files.
type Cargo struct {
	// Executable is the kind of the distribution's own.
	Executable kit.Kind
	// Archives are the paths of the image archives of a node.
	Archives map[kit.Kind]string
	// Charts is the directory for those of a controller. It is empty if the distribution takes none.
	Charts string
	// Helper is where atoll goes, on a host of another distribution that needs it.
	Helper string
}

// Build describes an executable.
type Build struct {
	Arch string
	// Version is what the executable calls itself.
	Version string
}

// Settings are the parts of a cluster's config that bear on a rollout.
type Settings struct {
	Shape
	// MigratesFrom is the storage whose objects can move to this Shape's, if there is one.
	MigratesFrom string
	// IPv6 says that the hosts go by addresses of that family.
	IPv6 bool
	// Address is set if the config fixes the controller's address.
	Address netip.Addr
	// External is the host:port of a balancer in front of the API, if there is one.
	External string
	// Virtual lists the addresses that the controllers hold in turn.
	Virtual []string
	// OnlyOnAddress says that the API listens on no other address of a controller.
	OnlyOnAddress bool
	APIPort       uint16
	// NodePorts are dialled by nodes on each controller, and PeerPorts by the other controllers.
	NodePorts, PeerPorts []uint16
}

// Shape is what cannot change once a cluster exists.
type Shape struct {
	Storage        string
	Pods, Services netip.Prefix
	// DualStack describes the second family, and is empty without one.
	DualStack string
	// CommonFlags are those on which the controllers must agree at all times. Only a lone one can change them.
	CommonFlags string
}

// Placement is a host's place in its cluster.
type Placement struct {
	Host    v1beta1.Host
	Address netip.Addr
	// Config is the cluster's, and may be nil.
	Config        []byte
	DynamicConfig bool
	// Founds is set for the one start that makes the cluster.
	Founds bool
}

// Setup is how a host runs its daemon.
type Setup struct {
	Executable        string
	Args, Environment []string
	// Config is nil on a worker.
	Config []byte
	// Marks are what Args give the Node.
	Marks kube.Marks
}

// Installation is what a host has of the distribution.
type Installation struct {
	// Foreign says what else owns the host. Then nothing more is known, and nothing may be done.
	Foreign string
	// Version is that of an executable that works there, if there is one. RunningVersion is the daemon's.
	Version, RunningVersion string
	// Guards is set if the daemon can try a new executable and return to its own, and OnTrial from the proposal to the verdict.
	Guards, OnTrial bool

	// Service says whether Setup is that of an installed service.
	Service, Enabled, Running bool
	Setup                     Setup
	Role                      v1beta1.Role
	DataDir, KubeletDir       string

	// State is set if there is anything to wipe, and Member once the host has all it needs to start without a token.
	State, Member bool
	// HalfRestored and LostData are set on a controller that has its cluster's keys, but not its objects.
	HalfRestored, LostData bool
	// ClusterID is the same on all hosts of a cluster. Datastore tells apart clusters that were given one CA.
	ClusterID, Datastore string
	// Name, Address and Shape are what the host has settled on, if it has.
	Name    string
	Address netip.Addr
	Shape   Shape
	// NodeKey identifies the key that a worker has joined with.
	NodeKey string
	// Controllers are the host:port pairs at which a worker looks for the API.
	Controllers []string
	// Troubles are the running daemon's own complaints, and Warnings the risks that it sees.
	Troubles, Warnings []string
}

// Member is a controller as its cluster knows it.
type Member struct {
	Name    string
	Address netip.Addr
	Alive   bool
	// Seat is how the datastore knows it. It is empty if the datastore is not on the controllers.
	Seat string
}

// Backup describes an archive.
type Backup struct {
	// Digest tells it from other archives.
	Digest    string
	ClusterID string
	Created   time.Time
	Shape     Shape
	Config    []byte
}
