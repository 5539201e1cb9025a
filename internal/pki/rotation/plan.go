// Package rotation replaces a cluster's authorities in phases. A host stores the plan in one
// file, and its daemon derives the authorities' files from that at each start.
package rotation

import (
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"slices"
	"time"

	certutil "k8s.io/client-go/util/cert"

	"atoll.dev/atoll/internal/pki"
)

// Phase is how far a rotation has come. Hosts that are one phase apart understand each other.
type Phase int

// The phases, in order.
const (
	NotBegun Phase = iota
	// Trust has every host accept the new authorities beside the old.
	Trust
	// Sign has the new ones sign every certificate.
	Sign
	// Retire has no host accept the old ones.
	Retire
)

func (p Phase) String() string {
	return map[Phase]string{NotBegun: "not begun", Trust: "trust", Sign: "sign", Retire: "retire"}[p]
}

// KeyPair is an authority in PEM form.
type KeyPair struct {
	Cert []byte `json:"cert"`
	Key  []byte `json:"key,omitempty"`
}

// Change replaces one authority.
type Change struct {
	// Old is its certificate file as it was.
	Old []byte  `json:"old"`
	New KeyPair `json:"new"`
	// Bridges lead from former authorities to the new one.
	Bridges []byte `json:"bridges,omitempty"`
}

// Plan is a rotation. That of a worker has only Cluster, and no key.
type Plan struct {
	Phase      Phase   `json:"phase"`
	Cluster    Change  `json:"cluster"`
	FrontProxy *Change `json:"frontProxy,omitempty"`
	Etcd       *Change `json:"etcd,omitempty"`
}

// Request says what the new authorities are to be.
type Request struct {
	Lifetime     time.Duration `json:"lifetime"`
	EtcdLifetime time.Duration `json:"etcdLifetime"`
	// Own is the user's authority for the cluster, if there is one.
	Own *KeyPair `json:"own,omitempty"`
}

// Pods that have run through this many rotations still reach the API.
const maxBridges = 3

// New makes a plan from the authorities in a controller's PKI directory. It changes nothing.
func New(dir string, r Request) (Plan, error) {
	var p Plan
	cluster, err := newChange(pki.PairIn(dir, "ca"), "kubernetes-ca", r.Lifetime, r.Own)
	if err != nil {
		return p, err
	}
	p.Cluster = *cluster
	if p.FrontProxy, err = newChange(pki.PairIn(dir, "front-proxy-ca"), "kubernetes-front-proxy-ca", r.Lifetime, nil); err != nil {
		return p, err
	}
	etcd := pki.PairIn(dir, "etcd/ca")
	if _, err := os.Stat(etcd.Cert); errors.Is(err, fs.ErrNotExist) {
		return p, nil
	}
	p.Etcd, err = newChange(etcd, "etcd-ca", r.EtcdLifetime, nil)
	return p, err
}

func newChange(files pki.Pair, name string, lifetime time.Duration, own *KeyPair) (*Change, error) {
	old, err := pki.LoadAuthority(files)
	if err != nil {
		return nil, err
	}
	c := &Change{Old: old.CertPEM}
	if own != nil {
		c.New = *own
	} else if c.New.Cert, c.New.Key, err = pki.NewAuthority(fmt.Sprintf("%s@%d", name, time.Now().Unix()), lifetime); err != nil {
		return nil, err
	}
	successor, err := c.New.Check()
	if err != nil {
		return nil, err
	}
	if pki.Fingerprint(successor.PublicKey) == pki.Fingerprint(old.Cert.PublicKey) {
		return nil, errors.New("the new authority has the key of the present one; give one with a new key")
	}
	if slices.ContainsFunc(certificates(c.New.Cert), func(above *x509.Certificate) bool {
		return old.Cert.CheckSignatureFrom(above) == nil || slices.ContainsFunc(certificates(c.Old), above.Equal)
	}) {
		return nil, errors.New("the new file's chain also vouches for the present authority, which would stay valid; give the new certificate alone")
	}
	if c.Bridges, err = old.Bridge(successor); err != nil {
		return nil, err
	}
	earlier := certificates(old.Bridges)
	c.Bridges = append(c.Bridges, pki.EncodeCerts(earlier[:min(len(earlier), maxBridges-1)]...)...)
	return c, nil
}

// Check returns the certificate, if the pair can serve as an authority now.
func (k KeyPair) Check() (*x509.Certificate, error) {
	pair, err := tls.X509KeyPair(k.Cert, k.Key)
	if err != nil {
		return nil, fmt.Errorf("the new authority's certificate and key are unusable: %w", err)
	}
	switch cert, now := pair.Leaf, time.Now(); {
	case !cert.IsCA || cert.KeyUsage != 0 && cert.KeyUsage&x509.KeyUsageCertSign == 0:
		return nil, errors.New("the new certificate may sign no others; give that of an authority")
	case now.Before(cert.NotBefore) || now.After(cert.NotAfter):
		return nil, fmt.Errorf("the new authority is valid only from %s to %s; give another", cert.NotBefore.Format(time.DateTime), cert.NotAfter.Format(time.DateTime))
	}
	return pair.Leaf, nil
}

// ForWorker leaves out all that a worker must not have.
func (p Plan) ForWorker() Plan {
	return Plan{Phase: p.Phase, Cluster: Change{Old: p.Cluster.Old, New: KeyPair{Cert: p.Cluster.New.Cert}}}
}

// Introduces reports whether cert, in PEM form, is the plan's new authority for the cluster.
func (p Plan) Introduces(cert []byte) bool {
	return slices.EqualFunc(certificates(p.Cluster.New.Cert), certificates(cert), (*x509.Certificate).Equal)
}

// OldExpired reports whether an old authority has ended, so that the cluster is down and nothing is gained by phases.
func (p Plan) OldExpired(now time.Time) bool {
	for _, c := range p.changes() {
		if old := certificates(c.Old); len(old) > 0 && now.After(old[0].NotAfter) {
			return true
		}
	}
	return false
}

// changes are by the name of the authority's files.
func (p Plan) changes() map[string]*Change {
	changes := map[string]*Change{"ca": &p.Cluster, "front-proxy-ca": p.FrontProxy, "etcd/ca": p.Etcd}
	maps.DeleteFunc(changes, func(_ string, c *Change) bool { return c == nil })
	return changes
}

// trusted returns what the certificate file holds in a phase. The first one signs.
func (c Change) trusted(phase Phase) []*x509.Certificate {
	old, next := certificates(c.Old), certificates(c.New.Cert)
	return map[Phase][]*x509.Certificate{NotBegun: old, Trust: slices.Concat(old, next), Sign: slices.Concat(next, old), Retire: next}[phase]
}

func certificates(data []byte) []*x509.Certificate {
	certs, _ := certutil.ParseCertsPEM(data)
	return certs
}
