package token

import (
	"bytes"
	"compress/gzip"
	"crypto/x509"
	"encoding/base64"
	"errors"
	"fmt"
	"io"
	"reflect"
	"regexp"
	"strings"
	"testing"
	"time"

	"sigs.k8s.io/yaml"

	"atoll.dev/atoll/internal/host/hosttest"
	"atoll.dev/atoll/internal/pki"
	"atoll.dev/atoll/internal/supervise"
)

const (
	secret = "0123456789secret"
	bearer = "abc123." + secret
	server = "https://192.0.2.1:6443"
)

var must = hosttest.Must

func certificate(t testing.TB) []byte {
	key, err := pki.NewKey()
	if err != nil {
		t.Fatal(err)
	}
	cert, err := pki.Subject{Name: "ca"}.SelfSigned(key, time.Hour)
	if err != nil {
		t.Fatal(err)
	}
	return cert
}

// k0sKubeconfig is spelt out, so that the format is not checked against our own encoder.
func k0sKubeconfig(user string, ca []byte) string {
	return fmt.Sprintf(`apiVersion: v1
kind: Config
current-context: k0s
clusters:
- name: k0s
  cluster: {server: "%s", certificate-authority-data: %s}
contexts:
- name: k0s
  context: {cluster: k0s, user: %s}
users:
- name: %[3]s
  user: {token: %s}
`, server, base64.StdEncoding.EncodeToString(ca), user, bearer)
}

func pack(text string) string {
	var packed bytes.Buffer
	zip := gzip.NewWriter(&packed)
	_, _ = io.WriteString(zip, text)
	_ = zip.Close()
	return base64.StdEncoding.EncodeToString(packed.Bytes())
}

func TestFormatIsThatOfK0s(t *testing.T) {
	ca := certificate(t)
	for role, user := range map[Role]string{Worker: "kubelet-bootstrap", Controller: "controller-bootstrap"} {
		want := Token{Role: role, Server: server, CA: ca, Bearer: bearer}
		got, err := Decode(pack(k0sKubeconfig(user, ca)), role)
		must(t, err)
		if !reflect.DeepEqual(got, want) {
			t.Errorf("decoded %#v, want %#v", got, want)
		}

		text, err := want.Encode()
		must(t, err)
		packed, err := base64.StdEncoding.DecodeString(text)
		must(t, err)
		zip, err := gzip.NewReader(bytes.NewReader(packed))
		must(t, err)
		written, err := io.ReadAll(zip)
		must(t, err)
		var ours, theirs map[string]any
		must(t, errors.Join(yaml.Unmarshal(written, &ours), yaml.Unmarshal([]byte(k0sKubeconfig(user, ca)), &theirs)))
		if !reflect.DeepEqual(ours, theirs) {
			t.Errorf("encoded %v, want %v", ours, theirs)
		}
	}
}

func TestDecodeTakesPastedText(t *testing.T) {
	text := pack(k0sKubeconfig("kubelet-bootstrap", certificate(t)))
	for name, pasted := range map[string]string{
		"final newline":        text + "\n",
		"wrapped and indented": regexp.MustCompile(`.{1,64}`).ReplaceAllString(text, "  $0\r\n"),
		"byte order mark":      "\ufeff" + text,
		"padding lost":         strings.TrimRight(text, "="),
	} {
		if got, err := Decode(pasted, Worker); err != nil || got.Bearer != bearer {
			t.Errorf("%s: %v, %v", name, got, err)
		}
	}
}

func TestDecodeSaysWhatIsWrongWithoutQuotingTheToken(t *testing.T) {
	ca := certificate(t)
	kubeconfig := k0sKubeconfig("kubelet-bootstrap", ca)
	good := pack(kubeconfig)
	edited := func(from, to string) string { return pack(strings.ReplaceAll(kubeconfig, from, to)) }
	for _, tt := range []struct{ name, text, want string }{
		{"blank", " \n", "it is empty"},
		{"bare bearer", bearer, "not base64"},
		{"not packed", base64.StdEncoding.EncodeToString([]byte(kubeconfig)), "does not begin"},
		{"truncated", good[:400], "cut short"},
		{"a line lost", good[:400] + good[464:], "cut short or altered"},
		{"too long", good + strings.Repeat(" ", MaxSize), "larger than 256 KiB"},
		{"gzip bomb", pack(kubeconfig + strings.Repeat("#", 16<<20)), "unpacks to more than 256 KiB"},
		{"broken YAML", edited("{token: ", "{token: ["), "no kubeconfig"},
		{"no context", edited("current-context: k0s", ""), "no cluster and user"},
		{"no such user", edited("- name: kubelet-bootstrap", "- name: other"), "no cluster and user"},
		{"unknown user", edited("kubelet-bootstrap", "admin"), "no bootstrap credential"},
		{"malformed bearer", edited("abc123.", "abc."), "no bootstrap credential"},
		{"no CA", pack(k0sKubeconfig("kubelet-bootstrap", []byte("text"))), "no CA certificate"},
		{"plain HTTP", edited("https:", "http:"), "https://host:port"},
		{"other role", pack(k0sKubeconfig("controller-bootstrap", ca)), "this is a controller token"},
	} {
		t.Run(tt.name, func(t *testing.T) {
			got, err := Decode(tt.text, Worker)
			hosttest.WantError(t, err, tt.want, "atoll token create --role worker")
			if got.Bearer != "" || strings.Contains(err.Error(), secret) || strings.Contains(err.Error(), "H4sI") {
				t.Errorf("the secret got out: %#v, %v", got, err)
			}
		})
	}
}

func FuzzDecode(f *testing.F) {
	kubeconfig := k0sKubeconfig("kubelet-bootstrap", certificate(f))
	for _, seed := range []string{"", bearer, kubeconfig, pack(kubeconfig), pack(kubeconfig)[:99], "clusters: [null]", "a: &a [*a]"} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, input string) {
		// Packed too, as a mutation seldom gets past gzip's checksum.
		for _, text := range []string{input, pack(input)} {
			first, err := Decode(text, Worker)
			if err != nil {
				continue
			}
			again, err := first.Encode()
			must(t, err)
			if second, err := Decode(again, Worker); err != nil || !reflect.DeepEqual(first, second) {
				t.Errorf("%#v became %#v: %v", first, second, err)
			}
		}
	})
}

func TestServerAddresses(t *testing.T) {
	const none = "invalid IP"
	for _, tt := range []struct{ server, hostPort, addr string }{
		{server, "192.0.2.1:6443", "192.0.2.1"},
		{"https://api.example/", "api.example:443", none},
		{"https://[2001:db8::1]", "[2001:db8::1]:443", "2001:db8::1"},
		{"192.0.2.1:6443", "", none},
		{"https://:6443", "", none},
	} {
		hostPort, err := HostPort(tt.server)
		if addr := ServerAddr(tt.server); hostPort != tt.hostPort || (err != nil) != (hostPort == "") || addr.String() != tt.addr {
			t.Errorf("%s: %q, %s, %v", tt.server, hostPort, addr, err)
		}
	}
}

func TestExplainDial(t *testing.T) {
	token := Token{Role: Worker, Server: server, Bearer: bearer}
	for _, tt := range []struct {
		cause     error
		want      string
		permanent bool
	}{
		{x509.UnknownAuthorityError{}, "not of the cluster that made the worker token abc123;", true},
		{x509.HostnameError{Certificate: &x509.Certificate{}, Host: "api"}, "spec.api.sans", true},
		{x509.CertificateInvalidError{Reason: x509.Expired}, "check both clocks", false},
		{io.EOF, "check that the controller runs", false},
	} {
		err := token.ExplainDial(fmt.Errorf("dial: %w", tt.cause))
		hosttest.WantError(t, err, tt.want)
		if supervise.IsPermanent(err) != tt.permanent || strings.Contains(err.Error(), secret) {
			t.Errorf("%v: want permanent %t and no secret", err, tt.permanent)
		}
	}
}
