// Package token reads and writes join tokens in k0s's format: base64 of gzip of a kubeconfig.
package token

import (
	"bytes"
	"compress/gzip"
	"encoding/base64"
	"errors"
	"fmt"
	"io"
	"net"
	"net/netip"
	"net/url"
	"strings"

	"k8s.io/client-go/tools/clientcmd"
	"k8s.io/client-go/tools/clientcmd/api"
	bootstraputil "k8s.io/cluster-bootstrap/token/util"

	"atoll.dev/atoll/internal/pki"
)

// MaxSize limits a token, both as text and unpacked. A real one has about 1 KiB.
const MaxSize = 256 << 10

// Role is what a token lets a host become.
type Role string

// The roles.
const (
	Worker     Role = "worker"
	Controller Role = "controller"
)

// ParseRole checks a role given by the user.
func ParseRole(name string) (Role, error) {
	if role := Role(name); role == Worker || role == Controller {
		return role, nil
	}
	return "", fmt.Errorf("there is no role %q; use worker or controller", name)
}

// The kubeconfig's user name carries the role.
var userNames = map[Role]string{Worker: "kubelet-bootstrap", Controller: "controller-bootstrap"}

// Token is all that a new host needs to find, trust and enter a cluster.
type Token struct {
	Role Role
	// Server is the URL of the API for workers, and of the join API for controllers.
	Server string
	CA     []byte
	// Bearer is the secret, in the form <id>.<secret>.
	Bearer string
}

// New returns a token with a fresh secret.
func New(role Role, server string, ca []byte) (Token, error) {
	bearer, err := bootstraputil.GenerateBootstrapToken()
	return Token{Role: role, Server: server, CA: ca, Bearer: bearer}, err
}

// ID is the public part, by which a token is listed and invalidated.
func (t Token) ID() string {
	id, _, _ := strings.Cut(t.Bearer, ".")
	return id
}

// String keeps the secret out of logs.
func (t Token) String() string { return fmt.Sprintf("%s token %s", t.Role, t.ID()) }

// Encode returns the text that users pass around.
func (t Token) Encode() (string, error) {
	kubeconfig, err := pki.Kubeconfig{
		ClusterName: "k0s", ContextName: "k0s", UserName: userNames[t.Role],
		Cluster: api.Cluster{Server: t.Server, CertificateAuthorityData: t.CA},
		User:    api.AuthInfo{Token: t.Bearer},
	}.Encode()
	if err != nil {
		return "", err
	}
	var packed bytes.Buffer
	zip := gzip.NewWriter(&packed)
	if _, err := zip.Write(kubeconfig); err != nil {
		return "", err
	}
	if err := zip.Close(); err != nil {
		return "", err
	}
	return base64.StdEncoding.EncodeToString(packed.Bytes()), nil
}

// Decode reads a token for role. Line breaks and spaces from copying do no harm.
// Its errors never quote the token.
func Decode(text string, role Role) (Token, error) {
	t, err := decode(text)
	if err != nil {
		return Token{}, fmt.Errorf("the join token is unusable: %w; copy the whole output of `atoll token create --role %s`", err, role)
	}
	if t.Role != role {
		return Token{}, fmt.Errorf("this is a %s token; make one with `atoll token create --role %s`", t.Role, role)
	}
	return t, nil
}

func decode(text string) (Token, error) {
	if len(text) > MaxSize {
		return Token{}, fmt.Errorf("it is larger than %d KiB", MaxSize>>10)
	}
	text = strings.Join(strings.Fields(strings.TrimPrefix(text, "\ufeff")), "")
	if text == "" {
		return Token{}, errors.New("it is empty")
	}
	packed, err := base64.RawStdEncoding.DecodeString(strings.TrimRight(text, "="))
	if err != nil {
		return Token{}, errors.New("it is not base64")
	}
	zip, err := gzip.NewReader(bytes.NewReader(packed))
	if err != nil {
		return Token{}, errors.New("it does not begin as a token does")
	}
	kubeconfig, err := io.ReadAll(io.LimitReader(zip, MaxSize+1))
	if err != nil {
		return Token{}, errors.New("it is cut short or altered")
	}
	if len(kubeconfig) > MaxSize {
		return Token{}, fmt.Errorf("it unpacks to more than %d KiB", MaxSize>>10)
	}
	return fromKubeconfig(kubeconfig)
}

func fromKubeconfig(kubeconfig []byte) (Token, error) {
	config, err := clientcmd.Load(kubeconfig)
	if err != nil {
		return Token{}, errors.New("it holds no kubeconfig")
	}
	context := config.Contexts[config.CurrentContext]
	if context == nil || config.Clusters[context.Cluster] == nil || config.AuthInfos[context.AuthInfo] == nil {
		return Token{}, errors.New("it names no cluster and user")
	}
	cluster := config.Clusters[context.Cluster]
	t := Token{Server: cluster.Server, CA: cluster.CertificateAuthorityData, Bearer: config.AuthInfos[context.AuthInfo].Token}
	for role, user := range userNames {
		if user == context.AuthInfo {
			t.Role = role
		}
	}
	if t.Role == "" || !bootstraputil.IsValidBootstrapToken(t.Bearer) {
		return Token{}, errors.New("it holds no bootstrap credential")
	}
	if _, err := pki.ParseCert(t.CA); err != nil {
		return Token{}, errors.New("it holds no CA certificate")
	}
	_, err = HostPort(t.Server)
	return t, err
}

// HostPort returns the address to dial for a server's URL.
func HostPort(server string) (string, error) {
	u, err := url.Parse(server)
	if err != nil || u.Scheme != "https" || u.Hostname() == "" {
		return "", fmt.Errorf("the server %q is not of the form https://host:port", server)
	}
	if u.Port() == "" {
		return net.JoinHostPort(u.Hostname(), "443"), nil
	}
	return u.Host, nil
}

// ServerAddr returns the address in a server's URL, which is unset if that has a name instead.
func ServerAddr(server string) netip.Addr {
	hostPort, _ := HostPort(server)
	addr, _ := netip.ParseAddrPort(hostPort)
	return addr.Addr()
}
