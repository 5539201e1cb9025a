package hostkeys

import (
	"crypto/hmac"
	"crypto/sha1"
	"encoding/base64"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"

	"golang.org/x/crypto/ssh"
	"golang.org/x/crypto/ssh/knownhosts"

	"atoll.dev/atoll/internal/host/bounded"
	"atoll.dev/atoll/internal/remote/sshconfig"
)

const (
	authority = "@cert-authority"
	revoked   = "@revoked"
)

// entry is a line of a known_hosts file.
type entry struct {
	file   string
	line   int
	marker string
	key    ssh.PublicKey
}

func (e entry) plain() bool { return e.marker == "" }

const fileLimit bounded.Limit = 128

// entries returns the lines about the server, and those about its host without the port, on which ssh falls back.
func (p Policy) entries() (own, portless []entry, err error) {
	for _, file := range slices.Concat(p.UserFiles, p.GlobalFiles) {
		data, err := fileLimit.ReadFile(file)
		if errors.Is(err, fs.ErrNotExist) || errors.Is(err, syscall.ENOTDIR) {
			continue
		} else if err != nil {
			return nil, nil, fmt.Errorf("read the known hosts: %w", err)
		}
		for i, line := range strings.Split(string(data), "\n") {
			e := entry{file: file, line: i + 1}
			fields := strings.Fields(line)
			if len(fields) > 0 && (fields[0] == authority || fields[0] == revoked) {
				e.marker, fields = fields[0], fields[1:]
			}
			if len(fields) < 3 || fields[0][0] == '#' {
				continue
			}
			list := &own
			if !names(fields[0], p.name()) {
				if list = &portless; !names(fields[0], p.Host) {
					continue
				}
			}
			if e.key, _, _, _, err = ssh.ParseAuthorizedKey([]byte(fields[1] + " " + fields[2])); err == nil {
				*list = append(*list, e)
			}
		}
	}
	return own, portless, nil
}

// names reports whether the first field of a line covers name.
func names(field, name string) bool {
	hashed, isHashed := strings.CutPrefix(field, "|1|")
	if !isHashed {
		return sshconfig.MatchList(strings.Split(strings.ToLower(field), ","), strings.ToLower(name))
	}
	encodedSalt, sum, _ := strings.Cut(hashed, "|")
	salt, err := base64.StdEncoding.DecodeString(encodedSalt)
	mac := hmac.New(sha1.New, salt)
	mac.Write([]byte(name))
	return err == nil && base64.StdEncoding.EncodeToString(mac.Sum(nil)) == sum
}

// record appends with one write, so that it cannot mix with another program's.
func (p Policy) record(path string, key ssh.PublicKey) error {
	if err := os.MkdirAll(filepath.Dir(path), 0o700); err != nil {
		return err
	}
	name := p.name()
	if p.Hash {
		name = knownhosts.HashHostname(name)
	}
	line := name + " " + string(ssh.MarshalAuthorizedKey(key))
	if old, _ := os.ReadFile(path); len(old) > 0 && old[len(old)-1] != '\n' {
		line = "\n" + line
	}
	file, err := os.OpenFile(path, os.O_WRONLY|os.O_APPEND|os.O_CREATE, 0o600)
	if err != nil {
		return err
	}
	_, err = file.WriteString(line)
	return errors.Join(err, file.Close())
}
