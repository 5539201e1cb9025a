// Package hostkeys decides whether a server's key is to be trusted, from known_hosts files as OpenSSH reads them.
// The reader in x/crypto gives up at a line that it cannot parse, and does not tell which types of key it knows.
package hostkeys

import (
	"bytes"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"

	"golang.org/x/crypto/ssh"
)

// Policy is how one server's key is judged.
type Policy struct {
	Host string
	Port int
	// Pinned, if set, is the only key to accept, and no file counts.
	Pinned ssh.PublicKey
	// New keys go to the first of UserFiles.
	UserFiles, GlobalFiles []string
	// Strict refuses an unknown key in place of recording it. Hash records it under a hashed name.
	Strict, Hash bool
	// Recorded is told of a first contact.
	Recorded func(notice string)
}

// name is what the files call the server.
func (p Policy) name() string {
	if p.Port == 22 {
		return p.Host
	}
	return fmt.Sprintf("[%s]:%d", p.Host, p.Port)
}

var (
	plainAlgorithms = []string{
		ssh.KeyAlgoED25519, ssh.KeyAlgoECDSA256, ssh.KeyAlgoECDSA384, ssh.KeyAlgoECDSA521,
		ssh.KeyAlgoRSASHA512, ssh.KeyAlgoRSASHA256, ssh.KeyAlgoRSA,
	}
	certificateAlgorithms = []string{
		ssh.CertAlgoED25519v01, ssh.CertAlgoECDSA256v01, ssh.CertAlgoECDSA384v01, ssh.CertAlgoECDSA521v01,
		ssh.CertAlgoRSASHA512v01, ssh.CertAlgoRSASHA256v01,
	}
)

// Algorithms returns the host key algorithms to ask for, so that a server with several keys shows one that is known.
func (p Policy) Algorithms() ([]string, error) {
	known := []entry{{key: p.Pinned}}
	if p.Pinned == nil {
		own, portless, err := p.entries()
		if err != nil {
			return nil, err
		}
		known = own
		if !slices.ContainsFunc(own, entry.plain) {
			known = append(known, portless...)
		}
	}
	var first, last []string
	if slices.ContainsFunc(known, func(e entry) bool { return e.marker == authority }) {
		first = slices.Clone(certificateAlgorithms)
	}
	for _, algorithm := range plainAlgorithms {
		keyType := algorithm
		if strings.HasPrefix(algorithm, "rsa-") {
			keyType = ssh.KeyAlgoRSA
		}
		if slices.ContainsFunc(known, func(e entry) bool { return e.plain() && e.key.Type() == keyType }) {
			first = append(first, algorithm)
		} else {
			last = append(last, algorithm)
		}
	}
	return append(first, last...), nil
}

// deciding makes looking a key up and recording it one step.
var deciding sync.Mutex

// Check accepts a key that is known or certified, records one of a server that is not, and refuses any other.
func (p Policy) Check(shown ssh.PublicKey) error {
	key := shown
	certificate, _ := shown.(*ssh.Certificate)
	if certificate != nil {
		key = certificate.Key
	}
	if p.Pinned != nil {
		if !same(key, p.Pinned) {
			return fmt.Errorf("the host shows the key %s, but hostKey is %s: correct hostKey if the host was reinstalled", describe(key), describe(p.Pinned))
		}
		return nil
	}
	deciding.Lock()
	defer deciding.Unlock()
	own, portless, err := p.entries()
	if err != nil {
		return err
	}
	all := slices.Concat(own, portless)
	for _, e := range all {
		if e.marker == revoked && (same(e.key, key) || same(e.key, shown) || certificate != nil && same(e.key, certificate.SignatureKey)) {
			return fmt.Errorf("the host key %s is revoked in %s:%d: give the host a new key", describe(key), e.file, e.line)
		}
	}
	var invalid error
	if certificate != nil && slices.ContainsFunc(all, func(e entry) bool { return e.marker == authority && same(e.key, certificate.SignatureKey) }) {
		if invalid = p.checkCertificate(certificate); invalid == nil {
			return nil
		}
	}
	isKey := func(e entry) bool { return e.plain() && same(e.key, key) }
	switch i := slices.IndexFunc(own, entry.plain); {
	case slices.ContainsFunc(own, isKey):
		return nil
	case i >= 0:
		if sameType := slices.IndexFunc(own, func(e entry) bool { return e.plain() && e.key.Type() == key.Type() }); sameType >= 0 {
			i = sameType
		}
		return fmt.Errorf("the host key has changed: the host shows %s, but %s:%d has %s. Someone may be in between. "+
			"If the host was reinstalled, forget the old key with: ssh-keygen -R '%s' -f '%[2]s'",
			describe(key), own[i].file, own[i].line, describe(own[i].key), p.name())
	case slices.ContainsFunc(portless, isKey):
		return nil
	case invalid != nil:
		return fmt.Errorf("the host's certificate is not valid for %s: %w", p.Host, invalid)
	case p.Strict:
		return fmt.Errorf("the host key %s is unknown, and ssh_config sets StrictHostKeyChecking: add the key to known_hosts, or set hostKey", describe(key))
	}
	return p.trustOnFirstContact(key)
}

func (p Policy) checkCertificate(certificate *ssh.Certificate) error {
	if certificate.CertType != ssh.HostCert {
		return errors.New("it is a user's")
	}
	return new(ssh.CertChecker).CheckCert(p.Host, certificate)
}

func (p Policy) trustOnFirstContact(key ssh.PublicKey) error {
	if len(p.UserFiles) == 0 || p.UserFiles[0] == "/dev/null" {
		p.Recorded(fmt.Sprintf("The host key of %s, %s, is accepted unchecked: there is no known_hosts file to record it in.", p.name(), describe(key)))
		return nil
	}
	if err := p.record(p.UserFiles[0], key); err != nil {
		return fmt.Errorf("cannot record the host key %s (%w): name a writable file in SSH_KNOWN_HOSTS, or set hostKey", describe(key), err)
	}
	p.Recorded(fmt.Sprintf("First contact with %s: recorded its host key %s in %s.", p.name(), describe(key), p.UserFiles[0]))
	return nil
}

func same(a, b ssh.PublicKey) bool { return bytes.Equal(a.Marshal(), b.Marshal()) }

func describe(key ssh.PublicKey) string { return key.Type() + " " + ssh.FingerprintSHA256(key) }
