package support

import (
	"archive/tar"
	"bytes"
	"compress/gzip"
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"os"
	"path"
	"strings"
	"testing"
	"time"

	"atoll.dev/atoll/internal/health"
	"atoll.dev/atoll/internal/host/hosttest"
	"atoll.dev/atoll/internal/host/layout"
	"atoll.dev/atoll/internal/pki"
	"atoll.dev/atoll/internal/status"
)

// Every secret in these tests holds this.
const secret = "hunter2"

func onDatabase(password string) string {
	return "spec: {storage: {type: kine, kine: {dataSource: 'postgres://kine:" + password + "@db/kine'}}}"
}

// onHost keeps Collect from the real host's service, config and sockets.
func onHost(t *testing.T, body func(Options), programs ...string) {
	hosttest.Isolated(t, func() {
		paths, err := layout.New("", "", "")
		must(t, err)
		hosttest.Touch(t, "/", paths.PKI()+"/", paths.Run+"/")
		body(Options{Paths: paths, LogLines: 2})
	}, programs...)
}

// collect returns the bundle's files by name, and fails the test if they or the warnings hold a secret.
func collect(t *testing.T, o Options) map[string]string {
	t.Helper()
	files := map[string]string{}
	o.Warn = func(message string) { files["warnings"] += message + "\n" }
	bundle, err := Collect(t.Context(), o)
	must(t, err)
	zip, err := gzip.NewReader(bytes.NewReader(bundle))
	must(t, err)
	for archive := tar.NewReader(zip); ; {
		header, err := archive.Next()
		if errors.Is(err, io.EOF) {
			break
		}
		must(t, err)
		text, err := io.ReadAll(archive)
		must(t, err)
		files[path.Base(header.Name)] = string(text)
	}
	for name, text := range files {
		for line := range strings.Lines(text) {
			if strings.Contains(line, secret) {
				t.Errorf("%s holds a secret: %s", name, line)
			}
		}
	}
	return files
}

func standIn(t *testing.T, paths layout.Paths) *health.Tracker {
	tracker := health.NewTracker(slog.New(slog.DiscardHandler))
	listener, err := status.Listen(t.Context(), paths.StatusSocket)
	must(t, err)
	current := func(context.Context) status.Status {
		return status.Status{Role: status.Controller, Problems: tracker.Problems()}
	}
	go func() { _ = status.Server{Current: current, Tracker: tracker}.Serve(t.Context(), listener) }()
	return tracker
}

func TestBundleOfARunningController(t *testing.T) {
	onHost(t, func(o Options) {
		hosttest.Shell(t, `ip link set lo up; mkdir -p /run/bin /run/systemd/system; cd /run/bin
			printf '#!/bin/sh\necho ActiveState=active' >systemctl
			printf '#!/bin/sh\necho tried file-hunter2, running-hunter2 and env-hunter2' >journalctl; chmod +x *`)
		t.Setenv("PATH", "/run/bin")
		hosttest.Write(t, "/etc/systemd/system/k0scontroller.service", `[Service]
ExecStart=/usr/local/bin/atoll controller --config=/etc/site.yaml
Environment=MINE=env-hunter2 HTTPS_PROXY=http://me:hunter2@proxy:3128 GOGC=50
`)
		// The file has been edited since the start, so both passwords count.
		hosttest.Write(t, "/etc/site.yaml", onDatabase("file-hunter2"))
		hosttest.Write(t, o.Paths.RunningConfig(), onDatabase("running-hunter2"))
		hosttest.Write(t, o.Paths.ClusterFile(), `{"name": "c1"}`)
		must(t, pki.FoundAuthority(pki.PairIn(o.Paths.PKI(), "ca"), "site-ca", time.Hour))
		hosttest.Write(t, pki.PairIn(o.Paths.PKI(), "ca").Key, secret)
		standIn(t, o.Paths).Report("kine", errors.New("running-hunter2 is refused"))

		api := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			if r.URL.Path == "/api/v1/nodes" {
				http.NotFound(w, r)
				return
			}
			fmt.Fprint(w, `{"columnDefinitions": [{"name": "Message"}], "rows": [{"cells": ["probe with token=hunter2 failed"],
				"object": {"metadata": {"namespace": "shop", "annotations": {"a": "hunter2"}}}}]}`)
		}))
		defer api.Close()
		kubeconfig, err := pki.Client{Server: api.URL}.Kubeconfig().Encode()
		must(t, err)
		hosttest.Write(t, o.Paths.AdminKubeconfig(), string(kubeconfig))

		files := collect(t, o)
		for name, want := range map[string][]string{
			"status.yaml":       {"REDACTED is refused"},
			"components.yaml":   {"REDACTED is refused"},
			"config.yaml":       {"postgres://REDACTED"},
			"service.yaml":      {"MINE=REDACTED", "me:REDACTED@proxy:3128", "GOGC=50"},
			"daemon.log":        {"tried REDACTED, REDACTED and REDACTED"},
			"certificates.yaml": {"site-ca"},
			"network.txt":       {"127.0.0.1"},
			"events.txt":        {"MESSAGE", "shop", "token=REDACTED failed"},
			"missing.txt":       {"nodes.txt is missing"},
		} {
			hosttest.WantText(t, name+":\n"+files[name], want...)
		}
	}, "ip")
}

func TestBundleOfANodeThatCannotStart(t *testing.T) {
	onHost(t, func(o Options) {
		o.LogFile = "/var/log/atoll.log"
		hosttest.Write(t, o.LogFile, "one\ntwo\nthree")
		hosttest.Write(t, layout.DefaultConfigFile, "spec: {storage: {kine: {dataSauce: hunter2}}}")
		must(t, os.Remove(o.Paths.PKI()))
		files := collect(t, o)
		if got := files["daemon.log"]; got != "two\nthree" {
			t.Errorf("the last two lines are %q", got)
		}
		for _, name := range []string{"missing.txt", "warnings"} {
			hosttest.WantText(t, files[name], "status.yaml is missing", "not running", "config.yaml is missing", `did you mean "dataSource"?`)
		}
	})
}

// YAML folds a long text at a space, and doubles a quote. Neither may hide a secret from the search.
func TestSecretsInLongMessages(t *testing.T) {
	onHost(t, func(o Options) {
		hosttest.Write(t, o.Paths.RunningConfig(), `spec: {backup: {copies: {s3: {secretAccessKey: "it's hunter2"}}}}`)
		tracker := standIn(t, o.Paths)
		for i := range 8 {
			lead := "failed: " + strings.Repeat("word ", 9+i)
			tracker.Report(fmt.Sprint("flag", i), errors.New(lead+"--password hunter2"))
			tracker.Report(fmt.Sprint("known", i), errors.New(lead+"it's hunter2"))
		}
		hosttest.WantText(t, collect(t, o)["status.yaml"], "flag7", "known7")
	})
}
