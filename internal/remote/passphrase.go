package remote

import (
	"crypto/x509"
	"fmt"
	"io"
	"sync"

	"golang.org/x/crypto/ssh"
)

// keyring is what dials learn about keys.
type keyring struct {
	// accepted has the public keys with which a login has worked.
	accepted sync.Map

	unlocking turns
	unlocked  map[string]unlockResult
}

type unlockResult struct {
	signer ssh.AlgorithmSigner
	err    error
}

// lockedKey asks for its passphrase only once a server has said that it would accept the key.
type lockedKey struct {
	auth   *authenticator
	path   string
	data   []byte
	public ssh.PublicKey
}

func (k *lockedKey) PublicKey() ssh.PublicKey { return k.public }

func (k *lockedKey) Sign(rand io.Reader, data []byte) (*ssh.Signature, error) {
	return k.SignWithAlgorithm(rand, data, "")
}

func (k *lockedKey) SignWithAlgorithm(rand io.Reader, data []byte, algorithm string) (*ssh.Signature, error) {
	signer, err := k.unlock()
	if err != nil {
		k.auth.unusable = append(k.auth.unusable, err.Error())
		return nil, err
	}
	return signer.SignWithAlgorithm(rand, data, algorithm)
}

// unlock asks once for all hosts.
func (k *lockedKey) unlock() (ssh.AlgorithmSigner, error) {
	defer k.auth.pause()()
	ctx, ring := k.auth.ctx, &k.auth.dialer.keys
	release, err := ring.unlocking.take(ctx)
	if err != nil {
		return nil, err
	}
	defer release()
	result, asked := ring.unlocked[k.path]
	if asked {
		return result.signer, result.err
	}
	err = k.auth.dialer.askUntilRight(ctx, "Passphrase for "+k.path+": ", x509.IncorrectPasswordError, func(passphrase string) error {
		signer, err := ssh.ParsePrivateKeyWithPassphrase(k.data, []byte(passphrase))
		// The library's own signers all are.
		result.signer, _ = signer.(ssh.AlgorithmSigner)
		return err
	})
	if err != nil {
		result.err = fmt.Errorf("the passphrase of %s: %w", k.path, err)
	}
	if ring.unlocked == nil {
		ring.unlocked = map[string]unlockResult{}
	}
	if ctx.Err() == nil {
		ring.unlocked[k.path] = result
	}
	return result.signer, result.err
}
