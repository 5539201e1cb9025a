package remote

import (
	"cmp"
	"context"
	"fmt"
	"net"
	"strconv"
	"strings"

	"golang.org/x/crypto/ssh"
)

// FirstContact returns a server's host key, for SSH.HostKey. It logs in first: a machine that
// does not open to the key may be another's, or may not have made its own host keys yet.
func FirstContact(ctx context.Context, target SSH, key ssh.Signer) (string, error) {
	address := net.JoinHostPort(target.Address, strconv.Itoa(cmp.Or(target.Port, 22)))
	conn, err := new(net.Dialer).DialContext(ctx, "tcp", address)
	if err != nil {
		return "", err
	}
	defer conn.Close()
	defer context.AfterFunc(ctx, func() { _ = conn.Close() })()
	var shown string
	user := cmp.Or(target.User, "root")
	session, _, _, err := ssh.NewClientConn(conn, address, &ssh.ClientConfig{
		User: user, Auth: []ssh.AuthMethod{ssh.PublicKeys(key)},
		HostKeyAlgorithms: []string{ssh.KeyAlgoED25519, ssh.KeyAlgoECDSA256, ssh.KeyAlgoECDSA384, ssh.KeyAlgoECDSA521, ssh.KeyAlgoRSASHA512, ssh.KeyAlgoRSASHA256},
		HostKeyCallback: func(_ string, _ net.Addr, hostKey ssh.PublicKey) error {
			shown = strings.TrimSpace(string(ssh.MarshalAuthorizedKey(hostKey)))
			return nil
		},
	})
	if err != nil {
		return "", fmt.Errorf("ssh to %s@%s: %w", user, address, err)
	}
	_ = session.Close() // Nothing was sent.
	return shown, nil
}
