package keys

import (
	"errors"
	"fmt"

	"atoll.dev/atoll/internal/host/account"
	"atoll.dev/atoll/internal/pki"
)

// Authority is an authority's two files, in PEM form.
type Authority struct {
	Key  []byte `json:"key"`
	Cert []byte `json:"cert"`
}

// Bundle is what a joining controller needs, but for etcd's authority.
type Bundle struct {
	Authority
	ServiceAccountKey       []byte    `json:"saKey"`
	ServiceAccountPublicKey []byte    `json:"saPub"`
	FrontProxy              Authority `json:"frontProxy"`
	EncryptionConfig        []byte    `json:"encryptionConfig"`
	// Bridges is empty until the authority has been replaced.
	Bridges []byte `json:"bridges,omitempty"`
}

type part struct {
	path   string
	data   *[]byte
	public bool
}

func (a *Authority) parts(files pki.Pair) []part {
	return []part{{files.Key, &a.Key, false}, {files.Cert, &a.Cert, true}}
}

func (b *Bundle) parts(d Dir) []part {
	return append(append(b.Authority.parts(d.CA()), b.FrontProxy.parts(d.FrontProxyCA())...),
		part{d.ServiceAccountKey(), &b.ServiceAccountKey, false},
		part{d.ServiceAccountPublicKey(), &b.ServiceAccountPublicKey, true},
		part{d.EncryptionConfig(), &b.EncryptionConfig, false})
}

// Export reads the bundle.
func (d Dir) Export() (Bundle, error) {
	var b Bundle
	err := read(b.parts(d))
	b.Bridges, _ = pki.Read(d.CA().Bridges())
	return b, err
}

// Import stores another controller's bundle.
func (d Dir) Import(b Bundle) error {
	parts := b.parts(d)
	if len(b.Bridges) > 0 {
		parts = append(parts, part{d.CA().Bridges(), &b.Bridges, true})
	}
	return write(parts)
}

// ExportEtcd reads etcd's authority.
func (d Dir) ExportEtcd() (Authority, error) {
	var a Authority
	err := read(a.parts(d.EtcdCA()))
	return a, err
}

// ImportEtcd stores another controller's etcd authority.
func (d Dir) ImportEtcd(a Authority) error { return write(a.parts(d.EtcdCA())) }

func read(parts []part) error {
	for _, p := range parts {
		var err error
		if *p.data, err = pki.Read(p.path); err != nil {
			return &pki.DamagedError{Path: p.path, Cause: err}
		}
	}
	return nil
}

func write(parts []part) error {
	var problems []error
	for _, p := range parts {
		switch {
		case len(*p.data) == 0:
			problems = append(problems, fmt.Errorf("the other controller sent nothing for %s; a controller can only join one that runs atoll", p.path))
		case p.public:
			problems = append(problems, pki.WritePublic(p.path, *p.data))
		default:
			problems = append(problems, pki.WriteSecret(p.path, *p.data, account.Account{}))
		}
	}
	return errors.Join(problems...)
}
