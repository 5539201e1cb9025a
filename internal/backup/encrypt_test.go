package backup

import (
	"bytes"
	"crypto/ed25519"
	"encoding/pem"
	"errors"
	"path/filepath"
	"strings"
	"testing"

	"filippo.io/age"
	"golang.org/x/crypto/ssh"

	"atoll.dev/atoll/internal/backup/backuptest"
	"atoll.dev/atoll/internal/host/hosttest"
)

func keyFile(t *testing.T, content string) string {
	path := filepath.Join(t.TempDir(), "key")
	hosttest.Write(t, path, content)
	return path
}

func newAgeKey(t *testing.T) *age.X25519Identity {
	key, err := age.GenerateX25519Identity()
	must(t, err)
	return key
}

func open(archive []byte, identityFiles ...string) error {
	plain, err := Decrypt(bytes.NewReader(archive), identityFiles)
	if err == nil {
		_, err = Inspect(plain)
	}
	return err
}

func TestEncryption(t *testing.T) {
	ageKey := newAgeKey(t)
	public, private, keyErr := ed25519.GenerateKey(nil)
	sshPublic, publicErr := ssh.NewPublicKey(public)
	sshPrivate, privateErr := ssh.MarshalPrivateKey(private, "")
	locked, lockedErr := ssh.MarshalPrivateKeyWithPassphrase(private, "", []byte("word"))
	must(t, errors.Join(keyErr, publicErr, privateErr, lockedErr))
	recipients, err := ParseRecipients([]string{ageKey.Recipient().String(), keyFile(t, "# ops\n\n"+string(ssh.MarshalAuthorizedKey(sshPublic)))})
	must(t, err)
	var sealed bytes.Buffer
	w, err := Encrypt(&sealed, recipients)
	must(t, err)
	_, err = w.Write(backuptest.Format1)
	must(t, errors.Join(err, w.Close()))
	archive, ageFile := sealed.Bytes(), keyFile(t, ageKey.String())

	must(t, open(archive, ageFile))
	must(t, open(archive, keyFile(t, string(pem.EncodeToMemory(sshPrivate)))))
	must(t, open(backuptest.Format1))
	hosttest.WantError(t, open(archive), "--identity")
	hosttest.WantError(t, open(archive, keyFile(t, newAgeKey(t).String())), "not encrypted to a key")
	hosttest.WantError(t, open(archive, keyFile(t, string(pem.EncodeToMemory(locked)))), "passphrase")
	hosttest.WantError(t, open(archive, keyFile(t, "text")), "holds neither")
	hosttest.WantError(t, open(archive[:len(archive)-1], ageFile), "cannot be used")
}

func TestBadRecipients(t *testing.T) {
	private := newAgeKey(t).String()
	for value, want := range map[string]string{
		"age1misspelt":              "neither a file nor",
		"":                          "neither a file nor",
		private:                     "private key",
		keyFile(t, private):         "private key",
		keyFile(t, "# nobody\n"):    "names no recipient",
		keyFile(t, "\npassword=x1"): "line 2",
	} {
		_, err := ParseRecipients([]string{value})
		hosttest.WantError(t, err, "--encrypt-to", want)
		if text := err.Error(); strings.Contains(text, private) || strings.Contains(text, "password") {
			t.Errorf("the error shows a secret: %s", text)
		}
	}
}
