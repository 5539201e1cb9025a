package datastore

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/url"
	"os"
	"path/filepath"
	"strings"

	"atoll.dev/atoll/api/k0s/v1beta1"
	"atoll.dev/atoll/internal/cmdline"
	"atoll.dev/atoll/internal/component"
	"atoll.dev/atoll/internal/host/account"
	"atoll.dev/atoll/internal/host/durable"
	"atoll.dev/atoll/internal/supervise"
)

// Kine offers etcd's protocol on top of an SQL database.
type Kine struct {
	Config v1beta1.Kine
	// Dir is atoll's own directory for SQLite.
	Dir    string
	Socket string
	User   account.Account
	// Client is the API server's account.
	Client account.Account
}

// URL is where the API server finds kine.
func (k Kine) URL() string { return "unix://" + k.Socket }

// SQLiteFile returns the database's path, or nothing for a database server.
func (k Kine) SQLiteFile() string {
	if k.Config.Backend() != v1beta1.KineSQLite {
		return ""
	}
	path, _ := k.sqlite()
	return path
}

// sqlite takes the data source apart. k0s writes sqlite://file:/path?..., which the pure Go driver cannot open.
func (k Kine) sqlite() (path string, settings url.Values) {
	path, query, _ := strings.Cut(strings.TrimPrefix(k.Config.DataSource, "sqlite://"), "?")
	if uri, ok := strings.CutPrefix(path, "file:"); ok {
		path = uri
		if plain, err := url.PathUnescape(uri); err == nil {
			path = plain
		}
	}
	if path == "" {
		path = filepath.Join(k.Dir, "state.db")
	} else if !filepath.IsAbs(path) {
		// k0s runs kine in the data directory.
		path = filepath.Join(filepath.Dir(k.Dir), path)
	}
	settings, _ = url.ParseQuery(query)
	return filepath.Clean(path), settings
}

// endpoint returns the data source in the form that kine needs.
func (k Kine) endpoint() string {
	if k.SQLiteFile() == "" {
		return k.Config.DataSource
	}
	path, settings := k.sqlite()
	for _, s := range []struct{ name, alias, value string }{
		{"_journal_mode", "_journal", "WAL"},
		// Writers queue. Without these two, concurrent writes fail with SQLITE_BUSY.
		{"_busy_timeout", "_timeout", "30000"},
		{"_txlock", "_txlock", "immediate"},
		// kine's default may lose acknowledged writes in a power cut.
		{"_synchronous", "_sync", "FULL"},
	} {
		if !settings.Has(s.name) && !settings.Has(s.alias) {
			settings.Set(s.name, s.value)
		}
	}
	// kine puts the path into a URI as it is.
	return "sqlite://" + (&url.URL{Path: path}).EscapedPath() + "?" + settings.Encode()
}

// HasData reports whether a local database exists.
func (k Kine) HasData() bool {
	info, err := os.Stat(k.SQLiteFile())
	return err == nil && info.Size() > 0
}

// CheckData is for a database that has held the cluster's objects. SQLite takes an empty file for a new database.
func (k Kine) CheckData() error {
	if k.SQLiteFile() == "" {
		return nil
	}
	return checkNotEmpty(k.SQLiteFile())
}

// Start runs kine.
func (k Kine) Start(g *supervise.Group) (*supervise.Process, error) {
	socketDir := filepath.Dir(k.Socket)
	if err := errors.Join(durable.MkdirAll(socketDir, 0o711), k.User.Own(socketDir), k.prepareFile()); err != nil {
		return nil, err
	}
	flags := cmdline.Flags{"listen-address": k.URL(), "metrics-bind-address": "0", "log-format": "json"}
	if k.SQLiteFile() != "" {
		// Each connection has a cache of its own.
		flags["watch-progress-notify-interval"], flags["datastore-connection-max-idle-time"] = progressInterval, "15s"
	}
	return g.Start(supervise.Program{
		Name: component.Kine, User: k.User, Needs: []string{component.Disk}, Probe: k.probe, Alive: k.alive,
		Args: flags.Args(k.Config.ExtraArgs, k.Config.RawArgs...),
		// The data source may hold a password.
		Env: []string{"KINE_ENDPOINT=" + k.endpoint()},
	}), nil
}

// prepareFile takes charge of atoll's own directory only. Another is the user's to arrange.
func (k Kine) prepareFile() error {
	file := k.SQLiteFile()
	switch dir := filepath.Dir(file); {
	case file == "":
		return nil
	case dir == k.Dir:
		return errors.Join(durable.MkdirAll(dir, 0o700), k.User.OwnTree(dir))
	default:
		if _, err := os.Stat(dir); err == nil {
			return nil
		}
		return errors.Join(durable.MkdirAll(dir, 0o700), k.User.Own(dir))
	}
}

// probe passes once kine listens, which it does only after it has opened the database.
func (k Kine) probe(ctx context.Context) error {
	conn, err := (&net.Dialer{}).DialContext(ctx, "unix", k.Socket)
	if err != nil {
		return fmt.Errorf("it has not opened its database: %w", err)
	}
	if k.Client.UID != k.User.UID {
		// kine keeps its socket to its owner.
		err = k.Client.Own(k.Socket)
	}
	return errors.Join(err, conn.Close())
}

// alive wants kine's first bytes, as the system accepts connections for a process that hangs.
func (k Kine) alive(ctx context.Context) error {
	conn, err := (&net.Dialer{}).DialContext(ctx, "unix", k.Socket)
	if err != nil {
		return err
	}
	defer conn.Close()
	defer context.AfterFunc(ctx, func() { _ = conn.Close() })()
	// The greeting of HTTP/2, with no settings.
	if _, err := io.WriteString(conn, "PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n\x00\x00\x00\x04\x00\x00\x00\x00\x00"); err != nil {
		return err
	}
	_, err = conn.Read(make([]byte, 1))
	return err
}
