package proxmox

import (
	"context"
	"encoding/json"
	"strings"
	"sync"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"atoll.dev/atoll/api/fleet/v1alpha1"
	"atoll.dev/atoll/internal/fleet/infra/proxmox/pve"
	"atoll.dev/atoll/internal/fleet/objects"
)

// Proxmox's storage locks time out when many clones run at once.
const clonesAtOnce = 3

// site is one Proxmox, as one token sees it. All machines with that token share its inventory.
type site struct {
	*pve.Client
	clones chan struct{}

	mu        sync.Mutex
	inventory pve.Inventory
	failure   error
	taken     time.Time
	// foreign holds the VMs that look like a cluster's and have proved not to be, so that they cost no more calls.
	foreign map[suspect]bool
}

type suspect struct {
	mark           string
	id, name, tags pve.Scalar
}

// look returns an inventory that is no older than that. A failure is kept as well, but not as long.
func (s *site) look(ctx context.Context, age time.Duration) (pve.Inventory, error) {
	asked := time.Now()
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.failure != nil {
		age = min(max(age, time.Second), 10*time.Second)
	}
	if asked.Sub(s.taken) >= age {
		s.taken = time.Now()
		s.inventory, s.failure = s.Inventory(ctx)
		for known := range s.foreign {
			if _, there := s.inventory.Find(known.id.Int()); !there {
				delete(s.foreign, known)
			}
		}
	}
	return s.inventory, s.failure
}

// isForeign notes that verdict if it is given, and reports what is known.
func (s *site) isForeign(who suspect, verdict bool) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	if verdict {
		s.foreign[who] = true
	}
	return s.foreign[who]
}

// sites finds a machine's, with one read of each Secret for each period.
type sites struct {
	mu       sync.Mutex
	byLogin  map[pve.Login]*site
	bySecret map[client.ObjectKey]known
}

type known struct {
	*site
	at time.Time
}

func (all *sites) of(ctx context.Context, api objects.API, m *v1alpha1.Machine) (*site, error) {
	all.mu.Lock()
	defer all.mu.Unlock()
	key := client.ObjectKey{Namespace: m.Namespace, Name: m.Spec.Identity}
	last := all.bySecret[key]
	if time.Since(last.at) < min(api.Period, 10*time.Second) {
		return last.site, nil
	}
	secret, err := objects.Identity(ctx, api, key.Namespace, key.Name)
	// People delete the Secret with the same command as the deployment.
	if apierrors.IsNotFound(err) && last.site != nil && m.DeletionTimestamp != nil {
		return last.site, nil
	} else if err != nil {
		return nil, err
	}
	login, err := pve.ReadLogin(secret)
	if err != nil {
		return nil, err
	}
	if all.byLogin == nil {
		all.byLogin, all.bySecret = map[pve.Login]*site{}, map[client.ObjectKey]known{}
	}
	if all.byLogin[login] == nil {
		all.byLogin[login] = &site{Client: pve.New(login), clones: make(chan struct{}, clonesAtOnce), foreign: map[suspect]bool{}}
	}
	all.bySecret[key] = known{all.byLogin[login], time.Now()}
	return all.byLogin[login], nil
}

// deed is one line of a VM's description, and the only proof of whose it is. A copy inherits it, but has another ID.
type deed struct {
	Mark    string `json:"mark"`
	Machine string `json:"machine"`
	Pool    string `json:"pool,omitempty"`
	ID      int    `json:"id"`
	Address string `json:"address,omitempty"`
}

const deedPrefix = "atoll-fleet: "

func (d deed) description(cluster client.ObjectKey) string {
	line, _ := json.Marshal(d) // Those types cannot fail.
	return "A machine of the cluster " + cluster.String() + ". Without the next line, its manager takes it for gone.\n\n" + deedPrefix + string(line) + "\n"
}

// deedIn is empty unless the VM is the very one that the deed was written for.
func deedIn(config pve.Config, id int) (d deed) {
	_, rest, _ := strings.Cut(string(config["description"]), deedPrefix)
	line, _, _ := strings.Cut(rest, "\n")
	if json.Unmarshal([]byte(line), &d) != nil || d.ID != id || config["template"].Int() != 0 {
		return deed{}
	}
	return d
}
