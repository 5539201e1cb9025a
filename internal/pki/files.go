// Package pki makes and checks a cluster's keys, certificates and kubeconfigs.
package pki

import (
	"crypto"
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/sha256"
	"crypto/x509"
	"encoding/hex"
	"encoding/pem"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"

	certutil "k8s.io/client-go/util/cert"
	"k8s.io/client-go/util/keyutil"

	"atoll.dev/atoll/internal/host/account"
	"atoll.dev/atoll/internal/host/durable"
)

// Pair names the files of a certificate and its key.
type Pair struct{ Cert, Key string }

// PairIn returns dir/name.crt and dir/name.key.
func PairIn(dir, name string) Pair {
	return Pair{Cert: filepath.Join(dir, name+".crt"), Key: filepath.Join(dir, name+".key")}
}

// Bridges is the file in which former authorities vouch for this one.
func (p Pair) Bridges() string { return strings.TrimSuffix(p.Cert, ".crt") + ".bridges.crt" }

// DamagedError names a file that cannot be made again without locking the cluster out.
type DamagedError struct {
	Path  string
	Cause error
}

func (e *DamagedError) Error() string {
	return fmt.Sprintf("%s is unusable (%v) and is never generated anew; put it back from a backup or another controller", e.Path, e.Cause)
}

func (e *DamagedError) Unwrap() error { return e.Cause }

// Read returns a file's content, and takes an empty file for a damaged one.
func Read(path string) ([]byte, error) {
	data, err := os.ReadFile(path)
	var pathErr *fs.PathError
	switch {
	case errors.As(err, &pathErr):
		return nil, pathErr.Err
	case err == nil && len(data) == 0:
		return nil, errors.New("the file is empty")
	}
	return data, err
}

// ReadKey reads a private key in PEM form.
func ReadKey(path string) (crypto.Signer, error) {
	data, err := Read(path)
	if err != nil {
		return nil, err
	}
	key, err := keyutil.ParsePrivateKeyPEM(data)
	if err != nil {
		return nil, err
	}
	signer, ok := key.(crypto.Signer)
	if !ok {
		return nil, errors.New("the key cannot sign")
	}
	return signer, nil
}

// ReadCert reads the first certificate of a PEM file.
func ReadCert(path string) (*x509.Certificate, error) {
	data, err := Read(path)
	if err != nil {
		return nil, err
	}
	return ParseCert(data)
}

// ParseCert returns the first certificate in PEM data.
func ParseCert(data []byte) (*x509.Certificate, error) {
	certs, err := certutil.ParseCertsPEM(data)
	if err != nil {
		return nil, err
	}
	return certs[0], nil
}

// NewKey makes a P-256 key: RSA keys would cost seconds on a small machine's first start.
func NewKey() (crypto.Signer, error) { return ecdsa.GenerateKey(elliptic.P256(), rand.Reader) }

// EncodeKey returns a private key in PEM form.
func EncodeKey(key crypto.Signer) ([]byte, error) { return keyutil.MarshalPrivateKeyToPEM(key) }

// WriteKey stores a private key for its owner's eyes only.
func WriteKey(path string, key crypto.Signer, owner account.Account) error {
	data, err := EncodeKey(key)
	if err != nil {
		return err
	}
	return WriteSecret(path, data, owner)
}

// WriteSecret stores data for its owner's eyes only.
func WriteSecret(path string, data []byte, owner account.Account) error {
	if err := durable.WriteFile(path, data, 0o600); err != nil {
		return err
	}
	return owner.Own(path)
}

// Protect makes an existing secret its owner's alone, whoever placed it.
func Protect(path string, owner account.Account) error {
	path, err := filepath.EvalSymlinks(path)
	if err != nil {
		return err
	}
	return errors.Join(os.Chmod(path, 0o600), owner.Own(path))
}

// WritePublic stores a certificate or public key.
func WritePublic(path string, data []byte) error { return durable.WriteFile(path, data, 0o644) }

// EnsureKey returns the key in path, and makes one if there is no usable one.
// It is for keys that nothing else depends on.
func EnsureKey(path string, owner account.Account) (crypto.Signer, error) {
	if key, err := ReadKey(path); err == nil {
		return key, Protect(path, owner)
	}
	key, err := NewKey()
	if err != nil {
		return nil, err
	}
	return key, WriteKey(path, key, owner)
}

// Fingerprint identifies a public key.
func Fingerprint(key crypto.PublicKey) string {
	der, err := x509.MarshalPKIXPublicKey(key)
	if err != nil {
		return ""
	}
	sum := sha256.Sum256(der)
	return "sha256:" + hex.EncodeToString(sum[:])
}

// Certifies reports whether cert is for key.
func Certifies(cert *x509.Certificate, key crypto.Signer) bool {
	return Fingerprint(cert.PublicKey) == Fingerprint(key.Public())
}

func encodeCert(der []byte) []byte {
	return pem.EncodeToMemory(&pem.Block{Type: certutil.CertificateBlockType, Bytes: der})
}
