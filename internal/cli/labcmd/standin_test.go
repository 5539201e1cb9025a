package labcmd

import (
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"k8s.io/client-go/tools/clientcmd"
	"k8s.io/client-go/tools/clientcmd/api"
	"k8s.io/client-go/util/cert"

	"atoll.dev/atoll/internal/host/durable"
)

// The stand-in for a node answers just what the lab asks of one. A comment in its config can make it misbehave.

const (
	adminConf = "/var/lib/k0s/pki/admin.conf"
	serverPEM = "/var/lib/k0s/pki/server.pem"
	apiPort   = ":7000"
)

func standIn(args []string) error {
	switch args[0] {
	case "controller", "worker":
		return runNode(args)
	case "kubeconfig":
		return printFile(adminConf)
	case "token":
		// A token carries the one certificate that all controllers serve.
		return printFile(serverPEM)
	case "cat":
		return printFile(args[1])
	}
	return fmt.Errorf("unknown command %q", args[0])
}

func printFile(path string) error {
	data, err := os.ReadFile(path)
	fmt.Print(string(data))
	return err
}

func runNode(args []string) error {
	fmt.Println("arguments:", strings.Join(args, " "))
	config, err := os.ReadFile("/etc/k0s/k0s.yaml")
	if err != nil && !errors.Is(err, os.ErrNotExist) {
		return err
	}
	if strings.Contains(string(config), "# crash") {
		return errors.New("the reason for the crash")
	}
	hostname, err := os.Hostname()
	if err != nil {
		return err
	}
	failed := make(chan error)
	go func() {
		failed <- http.ListenAndServe(":30080", http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { fmt.Fprint(w, hostname) }))
	}()
	if args[0] == "controller" {
		joins := slices.Contains(args, "--token-file=/etc/k0s/k0stoken")
		go func() { failed <- serveAPI(joins, !strings.Contains(string(config), "# never ready")) }()
	}
	return <-failed
}

func serveAPI(joins, nodesReady bool) error {
	source := "/etc/k0s/k0stoken"
	if !joins {
		source = serverPEM
		if err := found(); err != nil {
			return err
		}
	}
	pair, err := tls.LoadX509KeyPair(source, source)
	if err != nil {
		return err
	}
	status := "False"
	if nodesReady {
		status = "True"
	}
	mux := http.NewServeMux()
	for pattern, body := range map[string]string{
		"/readyz":              `"ok"`,
		"/api/v1/nodes/{name}": `{"status":{"conditions":[{"type":"Ready","message":"no pod network","status":"` + status + `"}]}}`,
		"/api/v1/namespaces/default/serviceaccounts/default": `{}`,
	} {
		mux.HandleFunc(pattern, func(w http.ResponseWriter, _ *http.Request) {
			w.Header().Set("Content-Type", "application/json")
			_, _ = io.WriteString(w, body)
		})
	}
	server := http.Server{Addr: apiPort, Handler: mux, TLSConfig: &tls.Config{Certificates: []tls.Certificate{pair}}}
	return server.ListenAndServeTLS("", "")
}

func found() error {
	if _, err := os.Stat(adminConf); err == nil {
		return nil
	}
	certificate, key, err := cert.GenerateSelfSignedCertKey("127.0.0.1", nil, nil)
	if err != nil {
		return err
	}
	kubeconfig, err := clientcmd.Write(api.Config{
		Clusters:       map[string]*api.Cluster{"local": {Server: "https://192.0.2.10" + apiPort, CertificateAuthorityData: certificate}},
		Contexts:       map[string]*api.Context{"Default": {Cluster: "local"}},
		CurrentContext: "Default",
	})
	if err != nil {
		return err
	}
	return errors.Join(
		os.MkdirAll(filepath.Dir(adminConf), 0o755),
		durable.WriteFile(serverPEM, append(certificate, key...), 0o600),
		durable.WriteFile(adminConf, kubeconfig, 0o600),
	)
}
