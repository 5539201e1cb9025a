package backup

import (
	"bufio"
	"bytes"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"strings"

	"filippo.io/age"
	"filippo.io/age/agessh"
	"filippo.io/age/armor"
	"golang.org/x/crypto/ssh"

	"atoll.dev/atoll/internal/host/bounded"
)

const (
	ageMagic = "age-encryption.org/"
	// EncryptedSuffix ends the name of an encrypted archive.
	EncryptedSuffix = ".age"
	keyFileLimit    = bounded.Limit(1)
	recipientKinds  = "an age1... recipient or an ssh-ed25519 or ssh-rsa public key"
)

// Recipient is someone who can decrypt an archive.
type Recipient = age.Recipient

// ParseRecipients reads the values of --encrypt-to. Each is a public key, or a file with one on each line.
func ParseRecipients(values []string) ([]Recipient, error) {
	var recipients []Recipient
	for _, value := range values {
		recipient, parseErr := parseRecipient(value)
		if parseErr == nil {
			recipients = append(recipients, recipient)
			continue
		}
		if isPrivate(value) {
			return nil, errors.New("--encrypt-to was given a private key; give it the public one")
		}
		text, err := keyFileLimit.ReadFile(value)
		if errors.Is(err, fs.ErrNotExist) {
			return nil, fmt.Errorf("--encrypt-to: %.80q is neither a file nor %s", value, recipientKinds)
		} else if err != nil {
			return nil, fmt.Errorf("--encrypt-to: %w", err)
		}
		listed, err := parseRecipientFile(string(text))
		if err != nil {
			return nil, fmt.Errorf("--encrypt-to: %s %w", value, err)
		}
		recipients = append(recipients, listed...)
	}
	return recipients, nil
}

func isPrivate(text string) bool {
	return strings.Contains(text, "AGE-SECRET-KEY-") || strings.Contains(text, "PRIVATE KEY-----")
}

func parseRecipient(text string) (Recipient, error) {
	if strings.HasPrefix(text, "age1") {
		return age.ParseX25519Recipient(text)
	}
	return agessh.ParseRecipient(text)
}

func parseRecipientFile(text string) ([]Recipient, error) {
	if isPrivate(text) {
		return nil, errors.New("holds a private key; give the public one")
	}
	var recipients []Recipient
	for i, line := range strings.Split(text, "\n") {
		if line = strings.TrimSpace(line); line == "" || line[0] == '#' {
			continue
		}
		recipient, err := parseRecipient(line)
		if err != nil {
			// The line is not quoted, as this may be the wrong file and hold secrets.
			return nil, fmt.Errorf("has something in line %d that is not %s", i+1, recipientKinds)
		}
		recipients = append(recipients, recipient)
	}
	if len(recipients) == 0 {
		return nil, errors.New("names no recipient")
	}
	return recipients, nil
}

type unclosed struct{ io.Writer }

func (unclosed) Close() error { return nil }

// Encrypt returns a writer that encrypts into w, or passes through if there are no recipients. Its Close ends the stream and leaves w open.
func Encrypt(w io.Writer, recipients []Recipient) (io.WriteCloser, error) {
	if len(recipients) == 0 {
		return unclosed{w}, nil
	}
	return age.Encrypt(w, recipients...)
}

func startsWith(r *bufio.Reader, prefix string) bool {
	start, _ := r.Peek(len(prefix))
	return string(start) == prefix
}

func isEncrypted(r *bufio.Reader) bool { return startsWith(r, ageMagic) || startsWith(r, armor.Header) }

// Identities are private keys that may open an archive.
type Identities []age.Identity

// ReadIdentities reads the files of --identity, each with age identities or an SSH private key.
func ReadIdentities(files []string) (Identities, error) {
	var identities Identities
	for _, file := range files {
		data, err := keyFileLimit.ReadFile(file)
		if err != nil {
			return nil, fmt.Errorf("--identity: %w", err)
		}
		if listed, err := age.ParseIdentities(bytes.NewReader(data)); err == nil {
			identities = append(identities, listed...)
			continue
		}
		identity, err := agessh.ParseIdentity(data)
		if locked := new(ssh.PassphraseMissingError); errors.As(err, &locked) {
			return nil, fmt.Errorf("--identity: %s has a passphrase; use a copy without one, or decrypt the backup with `age -d` first", file)
		} else if err != nil {
			return nil, fmt.Errorf("--identity: %s holds neither an age identity nor an Ed25519 or RSA private key for SSH", file)
		}
		identities = append(identities, identity)
	}
	return identities, nil
}

// Decrypt returns the plain archive in r, which may be encrypted or not.
func Decrypt(r io.Reader, identityFiles []string) (io.Reader, error) {
	identities, err := ReadIdentities(identityFiles)
	if err != nil {
		return nil, err
	}
	return identities.Decrypt(r)
}

// Decrypt returns the plain archive in r, which may be encrypted or not.
func (ids Identities) Decrypt(r io.Reader) (io.Reader, error) {
	buffered := bufio.NewReader(r)
	switch {
	case !isEncrypted(buffered):
		return buffered, nil
	case len(ids) == 0:
		return nil, errors.New("the backup is encrypted; name the private key's file with --identity")
	case startsWith(buffered, armor.Header):
		r = armor.NewReader(buffered)
	default:
		r = buffered
	}
	plain, err := age.Decrypt(r, ids...)
	if mismatch := new(age.NoIdentityMatchError); errors.As(err, &mismatch) {
		return nil, errors.New("the backup was not encrypted to a key given with --identity; name the right one")
	} else if err != nil {
		return nil, fmt.Errorf("the backup cannot be decrypted: %w; fetch it again, or choose another", err)
	}
	return plain, nil
}
