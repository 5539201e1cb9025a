// Package mirrors reads containerd's hosts.toml files, and derives those that put one repository before every registry.
package mirrors

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"net/url"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/pelletier/go-toml/v2"
	"github.com/pelletier/go-toml/v2/unstable"

	"atoll.dev/atoll/internal/worker/usertoml"
)

const hostsFile = "hosts.toml"

// access is how an endpoint is reached. containerd takes both a text and lists for three of the fields.
type access struct {
	Capabilities []string       `toml:"capabilities,omitempty"`
	CA           any            `toml:"ca,omitempty"`
	Client       any            `toml:"client,omitempty"`
	SkipVerify   *bool          `toml:"skip_verify,omitempty"`
	OverridePath bool           `toml:"override_path,omitempty"`
	DialTimeout  string         `toml:"dial_timeout,omitempty"`
	Header       map[string]any `toml:"header,omitempty"`
}

type endpoint struct {
	// URL is empty for the registry itself.
	URL string `toml:"server,omitempty"`
	access
}

// hosts is one registry's directory. The mirrors are asked in order, and then the server.
type hosts struct {
	mirrors []endpoint
	server  endpoint
}

// readHosts falls back on the directory's certificates as containerd does, also after an error.
func readHosts(dir string) (hosts, error) {
	path := filepath.Join(dir, hostsFile)
	data, err := usertoml.Read(path)
	if errors.Is(err, fs.ErrNotExist) || err == nil && len(data) == 0 {
		return hosts{server: endpoint{access: certificatesIn(dir)}}, nil
	}
	var h hosts
	if err == nil {
		h, err = parseHosts(data, dir)
	}
	if err != nil {
		return hosts{server: endpoint{access: certificatesIn(dir)}}, fmt.Errorf("%s is not in effect; correct it: %w", path, err)
	}
	if unknown, ok := errors.AsType[*toml.StrictMissingError](toml.NewDecoder(bytes.NewReader(data)).DisallowUnknownFields().Decode(&hostsDocument{})); ok {
		line, _ := unknown.Errors[0].Position()
		return h, fmt.Errorf("%s has a key that containerd passes over; correct it: line %d: %s", path, line, strings.Join(unknown.Errors[0].Key(), "."))
	}
	return h, nil
}

type hostsDocument struct {
	endpoint
	Host map[string]access `toml:"host"`
}

func parseHosts(data []byte, dir string) (hosts, error) {
	var doc hostsDocument
	if err := toml.Unmarshal(data, &doc); err != nil {
		return hosts{}, usertoml.Explain(err)
	}
	h := hosts{server: doc.endpoint}
	err := h.server.settle(dir)
	// Only the text has the mirrors' order.
	var parser unstable.Parser
	for parser.Reset(data); parser.NextExpression(); {
		if table := parser.Expression(); table.Kind == unstable.Table {
			if key := table.Key(); key.Next() && string(key.Node().Data) == "host" && key.Next() {
				mirror := endpoint{string(key.Node().Data), doc.Host[string(key.Node().Data)]}
				err = cmp.Or(err, mirror.settle(dir))
				h.mirrors = append(h.mirrors, mirror)
			}
		}
	}
	return h, err
}

// settle makes the checks that containerd makes, and has the paths hold from another directory.
func (e *endpoint) settle(dir string) error {
	e.CA, e.Client = usertoml.Absolute(e.CA, dir), usertoml.Absolute(e.Client, dir)
	for _, capability := range e.Capabilities {
		if !slices.Contains([]string{"pull", "resolve", "push", "referrers"}, strings.ToLower(capability)) {
			return fmt.Errorf("the capability %q is none of pull, resolve, push and referrers", capability)
		}
	}
	if _, err := time.ParseDuration(cmp.Or(e.DialTimeout, "0")); err != nil {
		return errors.New(`dial_timeout is not a duration such as "5s"`)
	}
	if _, err := e.parseURL(); err != nil && e.URL != "" {
		return errors.New("a server or host is not a URL such as https://registry.example.com")
	}
	return nil
}

func (e endpoint) parseURL() (*url.URL, error) {
	if !strings.HasPrefix(e.URL, "http") {
		return url.Parse("https://" + e.URL)
	}
	return url.Parse(e.URL)
}

// certificatesIn reads Docker's layout: authorities end in .crt, and clients in .cert and .key.
func certificatesIn(dir string) (a access) {
	var authorities, clients []any
	entries, _ := os.ReadDir(dir)
	for _, entry := range entries {
		path := filepath.Join(dir, entry.Name())
		if stem, isClient := strings.CutSuffix(path, ".cert"); isClient {
			key := stem + ".key"
			if _, err := os.Stat(key); err != nil {
				key = path
			}
			clients = append(clients, []any{path, key})
			a.Client = clients
		} else if strings.HasSuffix(path, ".crt") {
			authorities = append(authorities, path)
			a.CA = authorities
		}
	}
	return a
}

func (h hosts) encode() ([]byte, error) {
	text, err := toml.Marshal(h.server)
	written := map[string]bool{}
	for _, mirror := range h.mirrors {
		if written[mirror.URL] {
			continue
		}
		written[mirror.URL] = true
		table, tableErr := toml.Marshal(map[string]map[string]access{"host": {mirror.URL: mirror.access}})
		text, err = append(text, bytes.TrimPrefix(table, []byte("[host]\n"))...), cmp.Or(err, tableErr)
	}
	return text, err
}
