package backup

import (
	"bytes"
	"crypto/sha256"
	"crypto/tls"
	"encoding/binary"
	"encoding/hex"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"maps"
	"path"
	"slices"
	"strings"

	"k8s.io/client-go/util/keyutil"

	"atoll.dev/atoll/api/k0s/v1beta1"
)

const (
	caCert, saKey, encryptionConfig = "pki/ca.crt", "pki/sa.key", "pki/encryption-config.yaml"
	// No key, config or index comes near this.
	maxKeptSize = 16 << 20
	maxTopFiles = 3
	// maxEntries is more than an index of that size can list.
	maxEntries   = 250_000
	sqliteMagic  = "SQLite format 3\x00"
	sqliteHeader = 100
)

var keyFiles = []string{
	caCert, "pki/ca.key", "pki/front-proxy-ca.crt", "pki/front-proxy-ca.key", "pki/etcd/ca.crt", "pki/etcd/ca.key", saKey, encryptionConfig,
}

// contents notes what passes into or out of an archive, and judges whether a cluster can come back from it.
type contents struct {
	sums map[string]string
	dirs map[string]bool
	// kept holds the keys and the small files at the top.
	kept map[string][]byte
	// configs names the files at the top that can only be the config, which k0s stores under the name it had.
	configs []string
}

func newContents() *contents {
	return &contents{sums: map[string]string{}, dirs: map[string]bool{}, kept: map[string][]byte{}}
}

// add reads a file of size bytes to its end.
func (c *contents) add(name string, size int64, r io.Reader) error {
	hash := sha256.New()
	r = io.TeeReader(r, hash)
	var err error
	switch atTop := !strings.Contains(name, "/"); {
	case name == EtcdEntry:
		err = checkSnapshot(r, size)
	case name == SQLiteEntry:
		err = checkSQLite(r, size)
	case !atTop && !slices.Contains(keyFiles, name):
	case size > maxKeptSize:
		return fmt.Errorf("the entry %q has no place in a backup, as it is larger than %d MiB", name, maxKeptSize>>20)
	case atTop && name != indexEntry && len(c.configs) > maxTopFiles:
		return fmt.Errorf("the entry %q has no place in a backup", name)
	default:
		c.kept[name], err = io.ReadAll(r)
		if atTop && name != indexEntry {
			c.configs = append(c.configs, name)
		}
	}
	if err != nil {
		return err
	}
	if _, err := io.Copy(io.Discard, r); err != nil {
		return err
	}
	sum := hex.EncodeToString(hash.Sum(nil))
	// k0s stores Helm's list of repositories twice.
	if earlier, seen := c.sums[name]; seen && earlier != sum && !strings.HasPrefix(name, HelmDir+"/") {
		return fmt.Errorf("it holds two different files named %q", name)
	}
	c.sums[name] = sum
	for dir := path.Dir(name); dir != "."; dir = path.Dir(dir) {
		c.dirs[dir] = true
	}
	return nil
}

// checkSnapshot compares an etcd snapshot with the checksum that etcd appends to it.
func checkSnapshot(r io.Reader, size int64) error {
	if size <= sha256.Size {
		return fmt.Errorf("%s is empty", EtcdEntry)
	}
	hash := sha256.New()
	if _, err := io.CopyN(hash, r, size-sha256.Size); err != nil {
		return err
	}
	appended, err := io.ReadAll(r)
	if err == nil && !bytes.Equal(appended, hash.Sum(nil)) {
		err = fmt.Errorf("%s does not match etcd's own checksum", EtcdEntry)
	}
	return err
}

// checkSQLite compares a database's length with what its header says.
func checkSQLite(r io.Reader, size int64) error {
	header, err := io.ReadAll(io.LimitReader(r, sqliteHeader))
	if err != nil {
		return err
	}
	if len(header) < sqliteHeader || !bytes.HasPrefix(header, []byte(sqliteMagic)) {
		return fmt.Errorf("%s is no SQLite database", SQLiteEntry)
	}
	pageSize, pages := int64(binary.BigEndian.Uint16(header[16:])), int64(binary.BigEndian.Uint32(header[28:]))
	if pageSize == 1 {
		pageSize = 1 << 16
	}
	if size < pageSize*pages {
		return fmt.Errorf("%s is cut short", SQLiteEntry)
	}
	return nil
}

// summarise judges the whole. own is zero for an archive that k0s wrote.
func (c *contents) summarise(own index) (Summary, error) {
	s := Summary{Format: own.Format, ClusterID: own.ClusterID, Created: own.Created, CACert: c.kept[caCert]}
	for name := range c.sums {
		if c.dirs[name] {
			return s, fmt.Errorf("%q is both a file and a directory", name)
		}
	}
	if len(c.configs) > 1 {
		return s, fmt.Errorf("of the entries %q, only one can be the config", c.configs)
	} else if len(c.configs) == 1 {
		s.Config = c.kept[c.configs[0]]
	}
	settings, err := readSettings(s.Config)
	if err != nil {
		return s, err
	}
	s.Network = settings.Network
	_, etcd := c.sums[EtcdEntry]
	_, sqlite := c.sums[SQLiteEntry]
	s.Storage, s.HasDatastore = v1beta1.StorageKine, etcd || sqlite
	switch onServer := (v1beta1.Kine{DataSource: settings.Storage.Kine.DataSource}).Backend() != v1beta1.KineSQLite; {
	case etcd && sqlite:
		return s, fmt.Errorf("it holds both %s and %s", EtcdEntry, SQLiteEntry)
	case etcd:
		s.Storage = v1beta1.StorageEtcd
	case !sqlite && settings.externalEtcd():
		s.Storage = v1beta1.StorageEtcd
	case !sqlite && (!onServer || settings.Storage.Type == v1beta1.StorageEtcd):
		return s, fmt.Errorf("it holds no datastore, neither %s nor %s", EtcdEntry, SQLiteEntry)
	}
	sums, err := json.Marshal(c.sums)
	s.Digest = fmt.Sprintf("%x", sha256.Sum256(sums))
	return s, errors.Join(err, c.checkKeys(s))
}

func (c *contents) checkKeys(s Summary) error {
	var missing []string
	for _, name := range keyFiles {
		optional := name == encryptionConfig && s.Format == 0 || strings.HasPrefix(name, "pki/etcd/") && s.StorageKind() != v1beta1.KindEtcd
		if len(c.kept[name]) == 0 && !optional {
			missing = append(missing, name)
		}
	}
	if len(missing) > 0 {
		return fmt.Errorf("it lacks the cluster's keys: %s", strings.Join(missing, ", "))
	}
	for _, name := range keyFiles {
		if authority, ok := strings.CutSuffix(name, ".crt"); ok && len(c.kept[name]) > 0 {
			if _, err := tls.X509KeyPair(c.kept[name], c.kept[authority+".key"]); err != nil {
				return fmt.Errorf("%s and its key are unusable: %w", name, err)
			}
		}
	}
	if _, err := keyutil.ParsePrivateKeyPEM(c.kept[saKey]); err != nil {
		return fmt.Errorf("%s is unusable: %w", saKey, err)
	}
	return nil
}

// checkSums compares the files with the index.
func (c *contents) checkSums(listed map[string]string) error {
	for _, name := range slices.Sorted(maps.Keys(listed)) {
		if sum, ok := c.sums[name]; !ok {
			return fmt.Errorf("%q is missing", name)
		} else if sum != listed[name] {
			return fmt.Errorf("%q does not match its checksum", name)
		}
	}
	for _, name := range slices.Sorted(maps.Keys(c.sums)) {
		if _, ok := listed[name]; !ok && name != indexEntry {
			return fmt.Errorf("%q was added after the backup was taken", name)
		}
	}
	return nil
}
