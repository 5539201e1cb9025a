package e2e

import (
	"encoding/json"
	"errors"
	"fmt"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"atoll.dev/atoll/internal/pki"
)

// where picks a host of a rig.
type where func(rig) host

var (
	onController where = func(r rig) host { return r.controller }
	onWorker     where = func(r rig) host { return r.w1 }
	onOutsider   where = func(r rig) host { return r.outsider }
)

func allOf(signs ...sign) sign {
	return func(t *testing.T, r rig) error {
		var problems []error
		for _, s := range signs {
			problems = append(problems, s(t, r))
		}
		return errors.Join(problems...)
	}
}

// prints looks at what a command of atoll's prints, whatever its exit code.
func (on where) prints(command string, parts ...string) sign {
	return func(t *testing.T, r rig) error {
		output, _ := on(r).try(t, strings.Fields(command)...)
		return containing(output, parts...)
	}
}

// apiHas wants an answer with all the parts.
func apiHas(path string, parts ...string) sign {
	return func(t *testing.T, r rig) error {
		body, err := r.Discovery().RESTClient().Get().RequestURI(path).DoRaw(t.Context())
		return errors.Join(err, containing(string(body), parts...))
	}
}

// apiLacks wants an answer, without the text.
func apiLacks(path, unwanted string) sign {
	return func(t *testing.T, r rig) error {
		body, err := r.Discovery().RESTClient().Get().RequestURI(path).DoRaw(t.Context())
		return errors.Join(err, unless(!strings.Contains(string(body), unwanted), "%s has %q", path, unwanted))
	}
}

func (on where) tool(command string, parts ...string) sign {
	return func(t *testing.T, r rig) error {
		return containing(on(r).inNetwork(t, "", "sh", "-c", command), parts...)
	}
}

// runs looks at a process's arguments and user, which ends them as "uid=N".
func (on where) runs(name string, parts ...string) sign {
	return func(_ *testing.T, r rig) error {
		p, err := on(r).process(name)
		return errors.Join(err, containing(fmt.Sprint(strings.Join(p.Args, " "), " uid=", p.UID), parts...))
	}
}

func (on where) doesNotRun(name string) sign {
	return func(_ *testing.T, r rig) error {
		_, err := on(r).process(name)
		return unless(err != nil, "%s runs", name)
	}
}

func (on where) reaches(address string) sign {
	return func(t *testing.T, r rig) error {
		conn, err := on(r).DialContext(t.Context(), "tcp", address)
		if err != nil {
			return err
		}
		return conn.Close()
	}
}

func (on where) isRefused(address string) sign {
	return func(t *testing.T, r rig) error { return containing(fmt.Sprint(on.reaches(address)(t, r)), "refused") }
}

func (on where) serves(url string, parts ...string) sign {
	return func(_ *testing.T, r rig) error { return on(r).hasPage(url, parts...) }
}

// has wants a file that matches the pattern and has the parts.
func (on where) has(pattern string, parts ...string) sign {
	return func(_ *testing.T, r rig) error {
		root := on(r).Path("/")
		found, _ := filepath.Glob(filepath.Join(root, pattern))
		if len(found) == 0 || len(parts) == 0 {
			return unless(len(found) > 0, "there is no %s", pattern)
		}
		content, err := on(r).ReadFile(strings.TrimPrefix(slices.Max(found), root))
		return errors.Join(err, containing(string(content), parts...))
	}
}

func (on where) logs(parts ...string) sign {
	return func(t *testing.T, r rig) error {
		return unless(containing(on(r).log(t), parts...) == nil, "the log lacks one of %q", parts)
	}
}

// lasts goes by the controller's certificate.
func lasts(name string, want time.Duration) sign {
	return func(_ *testing.T, r rig) error {
		cert, err := pki.ReadCert(r.controller.Path(dataDir + "/pki/" + name))
		if err != nil {
			return err
		}
		return unless((time.Until(cert.NotAfter)-want).Abs() < time.Hour, "%s ends at %s", name, cert.NotAfter)
	}
}

const proxyMetrics = "127.0.0.1:10301"

// proxyRunsWith asks the worker's kube-proxy for a section of the settings in force.
func proxyRunsWith(section, setting string) sign {
	return func(_ *testing.T, r rig) error {
		page, err := r.w1.get("http://" + proxyMetrics + "/configz")
		var configs map[string]map[string]json.RawMessage
		if err := errors.Join(err, json.Unmarshal([]byte(page), &configs)); err != nil {
			return err
		}
		return containing(string(configs["kubeproxy.config.k8s.io"][section]), setting)
	}
}

// podGets has the probe "one" fetch a URL.
func podGets(url string, parts ...string) sign {
	return func(t *testing.T, r rig) error {
		return r.answers(t, "one", "get", map[string]string{"url": url}, parts...)
	}
}
