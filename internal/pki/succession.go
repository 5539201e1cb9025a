package pki

import (
	"bytes"
	"crypto/rand"
	"crypto/sha256"
	"crypto/x509"
	"encoding/hex"
	"errors"
	"time"
)

// A cluster is known by its first authority. Once that is replaced, this line of ca.crt carries the ID on.
const clusterLine = "# atoll cluster "

// ClusterID is derived from ca.crt, the one thing that all hosts, tokens and backups of a cluster hold. It is empty if that is unusable.
func ClusterID(caFile []byte) string {
	cert, err := ParseCert(caFile)
	if err != nil {
		return ""
	}
	if rest, carried := bytes.CutPrefix(caFile, []byte(clusterLine)); carried {
		id, _, _ := bytes.Cut(rest, []byte("\n"))
		return string(id)
	}
	sum := sha256.Sum256(cert.RawSubjectPublicKeyInfo)
	return hex.EncodeToString(sum[:16])
}

// WithClusterID returns a ca.crt of these certificates that stands for the cluster id.
func WithClusterID(id string, certs []byte) []byte {
	return append([]byte(clusterLine+id+"\n"), certs...)
}

// EncodeCerts returns certificates in PEM form.
func EncodeCerts(certs ...*x509.Certificate) (data []byte) {
	for _, cert := range certs {
		data = append(data, encodeCert(cert.Raw)...)
	}
	return data
}

// NewAuthority returns the certificate and key of one that signs itself, in PEM form.
func NewAuthority(name string, lifetime time.Duration) (cert, key []byte, err error) {
	signer, err := NewKey()
	if err != nil {
		return nil, nil, err
	}
	cert, certErr := selfSigned(name, signer, lifetime)
	key, keyErr := EncodeKey(signer)
	return cert, key, errors.Join(certErr, keyErr)
}

// Bridge vouches for a successor, so that a client which trusts only this authority accepts the successor's servers.
// It gives this authority's own certificates no standing with anyone.
func (a *Authority) Bridge(successor *x509.Certificate) ([]byte, error) {
	der, err := x509.CreateCertificate(rand.Reader, &x509.Certificate{
		RawSubject: successor.RawSubject, SubjectKeyId: successor.SubjectKeyId, NotBefore: a.Cert.NotBefore, NotAfter: a.Cert.NotAfter,
		KeyUsage: x509.KeyUsageCertSign, BasicConstraintsValid: true, IsCA: true,
	}, a.Cert, successor.PublicKey, a.key)
	return encodeCert(der), err
}
