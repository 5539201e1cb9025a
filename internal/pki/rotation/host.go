package rotation

import (
	"crypto/tls"
	"crypto/x509"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"time"

	"atoll.dev/atoll/internal/host/account"
	"atoll.dev/atoll/internal/host/durable"
	"atoll.dev/atoll/internal/pki"
)

// Host is a node's PKI directory.
type Host string

func (h Host) planFile() string { return filepath.Join(string(h), "rotation.json") }

// Stored returns the rotation that is under way here, or nil.
func (h Host) Stored() (*Plan, error) {
	data, err := os.ReadFile(h.planFile())
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	} else if err != nil {
		return nil, err
	}
	var p Plan
	if json.Unmarshal(data, &p) != nil || p.check() != nil {
		return nil, fmt.Errorf("%s is damaged; remove it, and run `atoll cluster rotate-ca` again", h.planFile())
	}
	return &p, nil
}

func (p Plan) check() error {
	for _, c := range p.changes() {
		if p.Phase < NotBegun || p.Phase > Retire || len(certificates(c.Old)) == 0 || len(certificates(c.New.Cert)) == 0 {
			return errors.New("the rotation is incomplete")
		}
		if len(c.New.Key) > 0 {
			if _, err := tls.X509KeyPair(c.New.Cert, c.New.Key); err != nil {
				return err
			}
		}
	}
	return nil
}

// Store has the daemon's next start take the host to the plan's phase. It never takes a host back.
func (h Host) Store(p Plan) error {
	trusts, err := h.trusts(p)
	if err := errors.Join(err, p.check()); err != nil {
		return err
	}
	if _, err := os.Stat(pki.PairIn(string(h), "ca").Key); err == nil && len(p.Cluster.New.Key) == 0 {
		return errors.New("this host is a controller, and the rotation lacks the keys; correct its role in the file")
	}
	p.Phase = max(p.Phase, trusts)
	if stored, _ := h.Stored(); stored != nil && stored.Introduces(p.Cluster.New.Cert) {
		p.Phase = max(p.Phase, stored.Phase)
	}
	data, err := json.Marshal(p)
	if err != nil {
		return err
	}
	return pki.WriteSecret(h.planFile(), data, account.Account{})
}

// trusts returns the phase that ca.crt is in.
func (h Host) trusts(p Plan) (Phase, error) {
	file := pki.PairIn(string(h), "ca").Cert
	data, err := pki.Read(file)
	if err != nil {
		return NotBegun, fmt.Errorf("%s: %w", file, err)
	}
	for phase := NotBegun; phase <= Retire; phase++ {
		if slices.EqualFunc(certificates(data), p.Cluster.trusted(phase), (*x509.Certificate).Equal) {
			return phase, nil
		}
	}
	return NotBegun, fmt.Errorf("%s holds other authorities than the cluster's; copy that file from a controller, and restart the daemon", file)
}

// Reached returns the last phase that the host has completed.
func (h Host) Reached(p Plan) (Phase, error) {
	phase, err := h.trusts(p)
	for _, name := range []string{"server", "node/client", "node/serving"} {
		if cert, err := pki.ReadCert(pki.PairIn(string(h), name).Cert); err == nil && !p.signed(cert) {
			phase = min(phase, Trust)
		}
	}
	return phase, err
}

func (p Plan) signed(cert *x509.Certificate) bool {
	signer, err := pki.ParseCert(p.Cluster.New.Cert)
	return err == nil && cert.CheckSignatureFrom(signer) == nil
}

// Outdates reports whether a rotation has come so far that cert must be replaced.
func (h Host) Outdates(cert *x509.Certificate) bool {
	p, _ := h.Stored()
	return p != nil && p.Phase >= Sign && !p.signed(cert)
}

// Apply writes the authorities' files as the stored plan has them. Only a starting daemon may call it.
func (h Host) Apply() error {
	p, err := h.Stored()
	if p == nil || p.Phase == NotBegun {
		return err
	}
	// The cluster's authority goes last, as it tells how far the host is.
	changes := p.changes()
	for _, name := range slices.Backward(slices.Sorted(maps.Keys(changes))) {
		c, files := changes[name], pki.PairIn(string(h), name)
		certs := pki.EncodeCerts(c.trusted(p.Phase)...)
		if name == "ca" {
			certs = pki.WithClusterID(pki.ClusterID(c.Old), certs)
		}
		if p.Phase >= Sign && len(c.New.Key) > 0 {
			if err := errors.Join(pki.WritePublic(files.Bridges(), c.Bridges), pki.WriteSecret(files.Key, c.New.Key, account.Account{})); err != nil {
				return err
			}
		}
		if err := pki.WritePublic(files.Cert, certs); err != nil {
			return err
		}
	}
	return nil
}

// End forgets a plan that has been carried out.
func (h Host) End() error {
	p, err := h.Stored()
	if p == nil {
		return err
	}
	if phase, err := h.Reached(*p); err != nil || phase != Retire {
		return errors.Join(errors.New("the rotation has not finished on this host"), err)
	}
	// The authority's date makes a scheduled backup due, and the last one may hold the plan.
	return errors.Join(durable.Remove(h.planFile()), os.Chtimes(pki.PairIn(string(h), "ca").Cert, time.Time{}, time.Now()))
}
