package lab

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"net/netip"
	"os"
	"slices"

	"atoll.dev/atoll/internal/host/durable"
	"atoll.dev/atoll/internal/lab/network"
)

const recordFormat = 1

// record is all that a lab remembers apart from its hosts' disks.
type record struct {
	Format      int
	Egress      bool
	Nameservers []netip.AddrPort
	Ephemeral   bool
	Hosts       []hostRecord
	Forwards    []Forward
}

type hostRecord struct {
	Name string
	network.Wiring
	// Init is empty for a bare host.
	Init          Init
	RestartDaemon bool
	// Daemon holds the arguments to start at boot. It is nil until the daemon was first started.
	Daemon []string
}

// host returns nil for an unknown name.
func (r *record) host(name string) *hostRecord {
	if i := slices.IndexFunc(r.Hosts, func(h hostRecord) bool { return h.Name == name }); i >= 0 {
		return &r.Hosts[i]
	}
	return nil
}

func (r *record) cables() []network.Cable {
	var all []network.Cable
	for _, h := range r.Hosts {
		all = append(all, h.Cables()...)
	}
	return all
}

func (d labDir) readRecord() (*record, error) {
	data, err := os.ReadFile(d.record())
	if err != nil {
		return nil, err
	}
	rec := new(record)
	if err := json.Unmarshal(data, rec); err != nil {
		return nil, fmt.Errorf("read %s: %w", d.record(), err)
	}
	if rec.Format != recordFormat {
		return nil, fmt.Errorf("%s has format %d, but this atoll reads format %d", d.record(), rec.Format, recordFormat)
	}
	return rec, nil
}

// load returns a record that the caller may change.
func (l *Lab) load() (*record, error) {
	rec, err := l.dir.readRecord()
	if errors.Is(err, fs.ErrNotExist) && !l.dir.marked() {
		return nil, l.notFoundError()
	} else if err != nil {
		return nil, fmt.Errorf("lab %s is damaged or half made; remove it with `%s`: %w", l.name, Hint(l.name, "down"), err)
	}
	l.remember(rec)
	return rec, nil
}

func (l *Lab) save(rec *record) error {
	data, err := json.MarshalIndent(rec, "", "  ")
	if err != nil {
		return err
	}
	if err := durable.WriteFile(l.dir.record(), data, 0o600); err != nil {
		return err
	}
	l.remember(rec)
	return nil
}

func (l *Lab) remember(rec *record) {
	snapshot := *rec
	snapshot.Hosts, snapshot.Forwards = slices.Clone(rec.Hosts), slices.Clone(rec.Forwards)
	l.latest.Store(&snapshot)
}

// locked gives fn the lab to itself.
func (l *Lab) locked(ctx context.Context, fn func(*record) error) error {
	unlock, err := l.dir.lock(ctx)
	if errors.Is(err, fs.ErrNotExist) {
		return l.notFoundError()
	} else if err != nil {
		return err
	}
	defer unlock()
	rec, err := l.load()
	if err != nil {
		return err
	}
	return fn(rec)
}

func (l *Lab) notFoundError() error {
	return fmt.Errorf("lab %s %w; make it with `%s`", l.name, ErrNotFound, Hint(l.name, "up"))
}
