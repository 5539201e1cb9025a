// Package nodecert holds a node's identity: one key, made at its first join and pinned by
// the cluster, and the client and serving certificates for that key.
package nodecert

import (
	"crypto"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"time"

	"atoll.dev/atoll/internal/host/account"
	"atoll.dev/atoll/internal/host/durable"
	"atoll.dev/atoll/internal/pki"
	"atoll.dev/atoll/internal/pki/rotation"
)

// Files names the parts of an identity below a node's PKI directory.
type Files struct {
	CA              string
	Client, Serving pki.Pair
	// Server holds the URL that the node joined at, or was last repointed to.
	Server string
	// Repointed exists while the node moves to a controller that its profile does not list.
	Repointed string
}

// FilesIn returns the files below pkiDir.
func FilesIn(pkiDir string) Files {
	dir := filepath.Join(pkiDir, "node")
	key := filepath.Join(dir, "node.key")
	return Files{
		CA:        filepath.Join(pkiDir, "ca.crt"),
		Client:    pki.Pair{Cert: filepath.Join(dir, "client.crt"), Key: key},
		Serving:   pki.Pair{Cert: filepath.Join(dir, "serving.crt"), Key: key},
		Server:    filepath.Join(dir, "server"),
		Repointed: filepath.Join(dir, "repointed.json"),
	}
}

// Identity is who a node is.
type Identity struct {
	Files
	Name string
	Key  crypto.Signer
}

// ErrNotJoined says that this host has no client certificate.
var ErrNotJoined = errors.New("this host has not joined a cluster")

// ErrKeyLost marks the damage that a token alone cannot mend.
var ErrKeyLost = errors.New("the cluster knows this node by that key")

// Load returns the identity of a node that has joined. The client certificate
// is written last, so its absence means an unfinished join.
func (f Files) Load() (Identity, error) {
	cert, err := pki.ReadCert(f.Client.Cert)
	if errors.Is(err, fs.ErrNotExist) {
		return Identity{}, ErrNotJoined
	} else if err != nil {
		return Identity{}, fmt.Errorf("%s is unusable: %w", f.Client.Cert, err)
	}
	name, ok := pki.NodeName(cert.Subject)
	if !ok {
		return Identity{}, fmt.Errorf("%s is no node's certificate", f.Client.Cert)
	}
	key, err := pki.ReadKey(f.Client.Key)
	if err == nil && !pki.Certifies(cert, key) {
		err = errors.New("it does not match the certificate")
	}
	if err != nil {
		return Identity{}, fmt.Errorf("%s is unusable (%w), and %w; put it back, or run `kubectl delete node %s`, remove %s and join again",
			f.Client.Key, err, ErrKeyLost, name, filepath.Dir(f.Client.Key))
	}
	if _, err := pki.ReadCert(f.CA); err != nil {
		return Identity{}, fmt.Errorf("%s is unusable: %w", f.CA, err)
	}
	return Identity{Files: f, Name: name, Key: key}, nil
}

// Prepare returns an identity that has no certificates yet. The key of an earlier attempt is kept.
func (f Files) Prepare(name string) (Identity, error) {
	if err := durable.MkdirAll(filepath.Dir(f.CA), 0o751); err != nil {
		return Identity{}, err
	}
	if err := durable.MkdirAll(filepath.Dir(f.Client.Key), 0o700); err != nil {
		return Identity{}, err
	}
	key, err := pki.EnsureKey(f.Client.Key, account.Account{})
	return Identity{Files: f, Name: name, Key: key}, err
}

// Expired reports whether the client certificate is past its end.
func (f Files) Expired() bool {
	cert, err := pki.ReadCert(f.Client.Cert)
	return err == nil && time.Now().After(cert.NotAfter)
}

// JoinedAt returns the URL that the node joined at, or nothing.
func (f Files) JoinedAt() string {
	text, _ := os.ReadFile(f.Server)
	return strings.TrimSpace(string(text))
}

// Current reports whether the certificate in path is for subject and needs no renewal.
func (id Identity) Current(path string, subject pki.Subject) bool {
	cert, err := pki.ReadCert(path)
	return err == nil && pki.Current(cert, subject, id.Key) && cert.Issuer.CommonName != subject.Name && !rotation.Host(filepath.Dir(id.CA)).Outdates(cert)
}
