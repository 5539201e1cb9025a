package remote

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"net"
	"slices"
	"strings"

	"golang.org/x/crypto/ssh"
	"golang.org/x/crypto/ssh/agent"

	"atoll.dev/atoll/internal/host/bounded"
)

func blob(key ssh.PublicKey) string { return string(key.Marshal()) }

// newAuthenticator gathers the keys for a hop: those named, then the agent's others, and last those that take a passphrase.
func (d *Dialer) newAuthenticator(ctx context.Context, to *hop) (*authenticator, error) {
	a := &authenticator{ctx: ctx, dialer: d, to: to, pause: func() func() { return func() {} }}
	if d.Key != nil {
		a.untried = []credential{{"the given key", d.Key(to.HostName)}}
		return a, nil
	}
	inAgent := a.agentKeys()
	paths := to.IdentityFiles
	if to.keyPath != "" {
		paths = append([]string{to.keyPath}, paths...)
	} else if len(paths) == 0 {
		paths = to.DefaultIdentityFiles
	}
	var ready, locked []credential
	for _, path := range paths {
		signer, err := a.signerFor(path, inAgent)
		_, isLocked := signer.(*lockedKey)
		switch {
		case path == to.keyPath && (errors.Is(err, fs.ErrNotExist) || errors.Is(err, fs.ErrPermission)):
			a.close()
			return nil, fmt.Errorf("keyPath: %w", err)
		case errors.Is(err, fs.ErrNotExist):
		case err != nil:
			a.unusable = append(a.unusable, err.Error())
		case isLocked:
			locked = append(locked, a.certified(path, signer, inAgent)...)
		default:
			ready = append(ready, a.certified(path, signer, inAgent)...)
		}
	}
	if !to.IdentitiesOnly {
		for _, signer := range inAgent {
			ready = append(ready, a.certified("", signer, nil)...)
		}
	}
	var proven, others []credential
	seen := map[string]bool{}
	for _, key := range append(ready, locked...) {
		id := blob(key.signer.PublicKey())
		if _, accepted := d.keys.accepted.Load(id); accepted && !seen[id] {
			proven = append(proven, key)
		} else if !seen[id] {
			others = append(others, key)
		}
		seen[id] = true
	}
	a.untried = append(proven, others...)
	return a, nil
}

func (a *authenticator) agentKeys() []ssh.Signer {
	if a.to.IdentityAgent == "" {
		return nil
	}
	ctx, cancel := context.WithTimeout(a.ctx, defaultConnectTimeout)
	defer cancel()
	conn, err := new(net.Dialer).DialContext(ctx, "unix", a.to.IdentityAgent)
	var signers []ssh.Signer
	if err == nil {
		a.agent = conn
		defer context.AfterFunc(ctx, a.close)()
		signers, err = agent.NewClient(conn).Signers()
	}
	if err != nil {
		a.unusable = append(a.unusable, "ssh-agent: "+err.Error())
	}
	return signers
}

const keyFileLimit bounded.Limit = 1

// signerFor returns the key of a file, which may be its public half. The agent's copy is preferred, as it needs no passphrase.
func (a *authenticator) signerFor(path string, inAgent []ssh.Signer) (ssh.Signer, error) {
	public := readPublicKey(path)
	if public != nil {
		path = strings.TrimSuffix(path, ".pub")
	}
	data, err := keyFileLimit.ReadFile(path)
	if err == nil {
		var signer ssh.Signer
		if signer, err = ssh.ParsePrivateKey(data); err == nil {
			return signer, nil
		}
	}
	var encrypted *ssh.PassphraseMissingError
	if errors.As(err, &encrypted) && encrypted.PublicKey != nil {
		public = encrypted.PublicKey
	} else if public == nil {
		public = readPublicKey(path + ".pub")
	}
	if public != nil {
		if i := slices.IndexFunc(inAgent, func(s ssh.Signer) bool { return blob(s.PublicKey()) == blob(public) }); i >= 0 {
			return inAgent[i], nil
		}
	}
	key := &lockedKey{auth: a, path: path, data: data, public: public}
	switch {
	case encrypted == nil && public != nil:
		return nil, fmt.Errorf("the key of %s is not in ssh-agent, and the file cannot be used: %s", path, rootCause(err).Error())
	case encrypted == nil && data == nil:
		return nil, err
	case encrypted == nil:
		return nil, fmt.Errorf("%s is not a private key: %w", path, err)
	case !a.mayAsk():
		return nil, fmt.Errorf("%s needs a passphrase, and there is no terminal or SSH_ASKPASS to ask", path)
	case public == nil:
		// The old PEM format hides even the public half.
		return key.unlock()
	}
	return key, nil
}

func readPublicKey(path string) ssh.PublicKey {
	data, err := keyFileLimit.ReadFile(path)
	if err != nil {
		return nil
	}
	key, _, _, _, _ := ssh.ParseAuthorizedKey(data)
	return key
}

// certified returns a key's certificates, then the key itself. path is empty for a key that only the agent has.
func (a *authenticator) certified(path string, signer ssh.Signer, inAgent []ssh.Signer) (keys []credential) {
	name := "the keys in ssh-agent"
	var candidates []ssh.PublicKey
	if path != "" {
		name = path
		candidates = append(candidates, readPublicKey(strings.TrimSuffix(path, ".pub")+"-cert.pub"))
	}
	for _, file := range a.to.CertificateFiles {
		candidates = append(candidates, readPublicKey(file))
	}
	for _, held := range inAgent {
		parsed, _ := ssh.ParsePublicKey(held.PublicKey().Marshal())
		candidates = append(candidates, parsed)
	}
	for _, candidate := range candidates {
		if certificate, ok := candidate.(*ssh.Certificate); ok {
			// This fails for another key's certificate.
			if withCertificate, err := ssh.NewCertSigner(certificate, signer); err == nil {
				keys = append(keys, credential{name, withCertificate})
			}
		}
	}
	return append(keys, credential{name, signer})
}
