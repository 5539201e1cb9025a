package pki

import (
	"crypto"
	"crypto/rand"
	"crypto/x509"
	"crypto/x509/pkix"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"time"

	"atoll.dev/atoll/internal/host/account"
	"atoll.dev/atoll/internal/host/clock"
)

// Certificates start this long before they are made, for hosts whose clocks lag.
const backdate = time.Hour

// Authority signs certificates.
type Authority struct {
	Cert *x509.Certificate
	// CertPEM is the whole certificate file, which may hold a chain.
	// Its first certificate is Cert.
	CertPEM []byte
	// Bridges follow each server's certificate, and lead from former authorities to this one.
	Bridges []byte
	key     crypto.Signer
}

// LoadAuthority reads an authority, with an error that names the file at fault.
func LoadAuthority(files Pair) (*Authority, error) {
	var a Authority
	var err error
	if a.CertPEM, err = Read(files.Cert); err == nil {
		a.Cert, err = ParseCert(a.CertPEM)
	}
	if err == nil && !a.Cert.IsCA {
		err = errors.New("it is no CA certificate")
	}
	if err != nil {
		return nil, &DamagedError{files.Cert, err}
	}
	if a.key, err = ReadKey(files.Key); err != nil {
		return nil, &DamagedError{files.Key, err}
	}
	if !Certifies(a.Cert, a.key) {
		return nil, &DamagedError{files.Key, fmt.Errorf("it is not the key of %s", files.Cert)}
	}
	// Without them, only clients that still trust a former authority are lost.
	if bridges, err := Read(files.Bridges()); err == nil {
		if _, err := ParseCert(bridges); err == nil {
			a.Bridges = bridges
		}
	}
	return &a, nil
}

// FoundAuthority makes an authority unless its certificate is there. Only the first
// start of a new cluster may call it. A key that an interrupted start left is used.
func FoundAuthority(files Pair, name string, lifetime time.Duration) error {
	if _, err := os.Lstat(files.Cert); !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	key, err := ReadKey(files.Key)
	if errors.Is(err, fs.ErrNotExist) {
		if key, err = NewKey(); err == nil {
			err = WriteKey(files.Key, key, account.Account{})
		}
	} else if err != nil {
		err = &DamagedError{files.Key, err}
	}
	if err != nil {
		return err
	}
	cert, err := selfSigned(name, key, lifetime)
	if err != nil {
		return err
	}
	return WritePublic(files.Cert, cert)
}

func selfSigned(name string, key crypto.Signer, lifetime time.Duration) ([]byte, error) {
	template := &x509.Certificate{
		Subject: pkix.Name{CommonName: name},
		// The authority outlives any correction of a clock that was wrong at its making.
		NotBefore:             time.Unix(0, 0),
		NotAfter:              clock.NoEarlierThanRelease(time.Now()).Add(lifetime),
		KeyUsage:              x509.KeyUsageCertSign | x509.KeyUsageCRLSign | x509.KeyUsageDigitalSignature,
		BasicConstraintsValid: true,
		IsCA:                  true,
	}
	der, err := x509.CreateCertificate(rand.Reader, template, template, key.Public(), key)
	return encodeCert(der), err
}

// Pool trusts all the certificates in the file, as the Kubernetes programs do.
func (a *Authority) Pool() *x509.CertPool {
	pool := x509.NewCertPool()
	pool.AppendCertsFromPEM(a.CertPEM)
	return pool
}

// Sign returns a certificate for key in PEM form.
func (a *Authority) Sign(subject Subject, key crypto.PublicKey, lifetime time.Duration) ([]byte, error) {
	der, err := x509.CreateCertificate(rand.Reader, subject.template(lifetime), a.Cert, key, a.key)
	if err != nil {
		return nil, fmt.Errorf("sign the certificate of %s: %w", subject.Name, err)
	}
	return encodeCert(der), nil
}

// Ensure leaves a certificate for subject in files. It is made anew when it is missing,
// damaged, from another authority, for other names, or due for renewal. The key stays
// if it can, so that a running server never sees a mismatched pair.
func (a *Authority) Ensure(files Pair, subject Subject, lifetime time.Duration, owner account.Account) error {
	key, err := EnsureKey(files.Key, owner)
	if err != nil {
		return err
	}
	if cert, err := ReadCert(files.Cert); err == nil && Current(cert, subject, key) &&
		cert.CheckSignatureFrom(a.Cert) == nil && cert.NotAfter.Sub(cert.NotBefore) <= lifetime+backdate {
		return nil
	}
	certPEM, err := a.Sign(subject, key.Public(), lifetime)
	if err != nil {
		return err
	}
	if len(subject.Hosts) > 0 && !subject.AlsoClient {
		certPEM = append(certPEM, a.Bridges...)
	}
	return WritePublic(files.Cert, certPEM)
}
