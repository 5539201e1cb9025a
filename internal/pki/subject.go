package pki

import (
	"crypto"
	"crypto/rand"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/pem"
	"errors"
	"fmt"
	"net"
	"slices"
	"strings"
	"time"

	certutil "k8s.io/client-go/util/cert"
)

// What Kubernetes expects in a node's certificates.
const (
	NodeGroup      = "system:nodes"
	nodeUserPrefix = "system:node:"
)

// Subject is whom a certificate is for.
type Subject struct {
	Name   string
	Groups []string
	// Hosts are the DNS names and addresses of a server. With none, the certificate is a client's.
	Hosts []string
	// AlsoClient lets a server present the certificate to its peers.
	AlsoClient bool
}

// NodeSubject is a kubelet's identity: as a client, or as a server when hosts are given.
func NodeSubject(node string, hosts ...string) Subject {
	return Subject{Name: nodeUserPrefix + node, Groups: []string{NodeGroup}, Hosts: hosts}
}

// NodeName returns the node that a subject stands for.
func NodeName(subject pkix.Name) (string, bool) {
	name, ok := strings.CutPrefix(subject.CommonName, nodeUserPrefix)
	return name, ok && name != "" && slices.Equal(subject.Organization, []string{NodeGroup})
}

func (s Subject) template(lifetime time.Duration) *x509.Certificate {
	now := time.Now()
	t := &x509.Certificate{
		Subject:               pkix.Name{CommonName: s.Name, Organization: s.Groups},
		NotBefore:             now.Add(-min(backdate, lifetime/10)),
		NotAfter:              now.Add(lifetime),
		KeyUsage:              x509.KeyUsageDigitalSignature,
		BasicConstraintsValid: true,
	}
	if len(s.Hosts) > 0 {
		t.ExtKeyUsage = append(t.ExtKeyUsage, x509.ExtKeyUsageServerAuth)
	}
	if len(s.Hosts) == 0 || s.AlsoClient {
		t.ExtKeyUsage = append(t.ExtKeyUsage, x509.ExtKeyUsageClientAuth)
	}
	for _, host := range slices.Compact(slices.Sorted(slices.Values(s.Hosts))) {
		if ip := net.ParseIP(host); ip != nil {
			t.IPAddresses = append(t.IPAddresses, ip)
		} else {
			t.DNSNames = append(t.DNSNames, host)
		}
	}
	return t
}

// Request returns a certificate request for the subject in PEM form.
func (s Subject) Request(key crypto.Signer) ([]byte, error) {
	t := s.template(0)
	der, err := x509.CreateCertificateRequest(rand.Reader,
		&x509.CertificateRequest{Subject: t.Subject, DNSNames: t.DNSNames, IPAddresses: t.IPAddresses}, key)
	if err != nil {
		return nil, err
	}
	return pem.EncodeToMemory(&pem.Block{Type: certutil.CertificateRequestBlockType, Bytes: der}), nil
}

// SelfSigned returns a certificate that nobody trusts, in PEM form.
func (s Subject) SelfSigned(key crypto.Signer, lifetime time.Duration) ([]byte, error) {
	t := s.template(lifetime)
	der, err := x509.CreateCertificate(rand.Reader, t, t, key.Public(), key)
	return encodeCert(der), err
}

// ReloadInterval is how often a client should look for a renewed certificate. The API checks an open connection's at each request.
const ReloadInterval = 10 * time.Second

// RenewalTime is when a third of a certificate's life is left.
func RenewalTime(cert *x509.Certificate) time.Time {
	// The controller manager's certificates begin five minutes early, which is most of a short one's life.
	const early, shortest = 5 * time.Minute, 2 * time.Minute
	span := cert.NotAfter.Sub(cert.NotBefore)
	return cert.NotAfter.Add(-max(span-early, min(span, shortest)) / 3)
}

// Current reports whether cert is for this subject and key, and in the first two thirds of its life.
func Current(cert *x509.Certificate, subject Subject, key crypto.Signer) bool {
	want, now := subject.template(0), time.Now()
	return Certifies(cert, key) && !now.Before(cert.NotBefore) && now.Before(RenewalTime(cert)) &&
		cert.Subject.CommonName == subject.Name && slices.Equal(cert.Subject.Organization, subject.Groups) &&
		slices.Equal(cert.DNSNames, want.DNSNames) && slices.EqualFunc(cert.IPAddresses, want.IPAddresses, net.IP.Equal)
}

// ParseNodeRequest returns a certificate request in PEM form that is signed with its own key, and the node that it is for.
func ParseNodeRequest(data []byte) (request *x509.CertificateRequest, node string, err error) {
	block, _ := pem.Decode(data)
	if block == nil {
		return nil, "", errors.New("the request is not in PEM form")
	}
	if request, err = x509.ParseCertificateRequest(block.Bytes); err == nil {
		err = request.CheckSignature()
	}
	if err != nil {
		return nil, "", fmt.Errorf("the request is damaged: %w", err)
	}
	node, ok := NodeName(request.Subject)
	if !ok {
		return nil, "", errors.New("the subject is no node")
	}
	return request, node, nil
}
