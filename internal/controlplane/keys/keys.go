// Package keys holds the secrets that make a cluster what it is: its authorities, the
// service-account key and the keys of Secrets at rest. They are made once, and only a rotation replaces the authorities.
package keys

import (
	"crypto/hkdf"
	"crypto/rand"
	"crypto/rsa"
	"crypto/sha256"
	"crypto/x509"
	"encoding/base64"
	"encoding/pem"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	apiserverv1 "k8s.io/apiserver/pkg/apis/apiserver/v1"
	"k8s.io/client-go/util/keyutil"
	"sigs.k8s.io/yaml"

	"atoll.dev/atoll/internal/host/account"
	"atoll.dev/atoll/internal/host/durable"
	"atoll.dev/atoll/internal/pki"
)

const encryptionKeySize = 32

// Dir is a controller's PKI directory.
type Dir string

// File returns a path inside the directory.
func (d Dir) File(name string) string { return filepath.Join(string(d), name) }

// Pair returns the files of a certificate, such as "server" or "etcd/peer".
func (d Dir) Pair(name string) pki.Pair { return pki.PairIn(string(d), name) }

// CA signs for the API server, the nodes and people.
func (d Dir) CA() pki.Pair { return d.Pair("ca") }

// FrontProxyCA vouches for the API server towards aggregated APIs.
func (d Dir) FrontProxyCA() pki.Pair { return d.Pair("front-proxy-ca") }

// EtcdCA signs for etcd's members and clients.
func (d Dir) EtcdCA() pki.Pair { return d.Pair("etcd/ca") }

// ServiceAccountKey signs service-account tokens.
func (d Dir) ServiceAccountKey() string { return d.File("sa.key") }

// ServiceAccountPublicKey checks them.
func (d Dir) ServiceAccountPublicKey() string { return d.File("sa.pub") }

// EncryptionConfig lists the keys of Secrets at rest.
func (d Dir) EncryptionConfig() string { return d.File("encryption-config.yaml") }

// InUse reports whether a file in the directory is a certificate that atoll depends on, and not one that k0s or the user left.
func InUse(file string) bool {
	return slices.Contains([]string{
		"ca", "front-proxy-ca", "etcd/ca", "server", "k0s-api", "admin", "apiserver-kubelet-client", "front-proxy-client", "ccm", "scheduler",
		"metrics-server", "apiserver-etcd-client", "etcd/server", "etcd/peer", "node/client", "node/serving",
	}, strings.TrimSuffix(file, ".crt"))
}

// Prepare makes the directories. Others may pass through them to their own files, but not list them.
func (d Dir) Prepare() error {
	if err := durable.MkdirAll(string(d), 0o751); err != nil {
		return err
	}
	return durable.MkdirAll(d.File("etcd"), 0o711)
}

// Found makes the keys that are not there yet. Only the first start of a new cluster may call it.
// etcdLifetime is 0 for a cluster that manages no etcd.
func (d Dir) Found(lifetime, etcdLifetime time.Duration) error {
	problems := []error{
		pki.FoundAuthority(d.CA(), "kubernetes-ca", lifetime),
		pki.FoundAuthority(d.FrontProxyCA(), "kubernetes-front-proxy-ca", lifetime),
		writeOnce(d.ServiceAccountKey(), newServiceAccountKey),
		writeOnce(d.EncryptionConfig(), func() ([]byte, error) {
			secret := make([]byte, encryptionKeySize)
			_, _ = rand.Read(secret)
			return encryptionConfig(secret)
		}),
	}
	if etcdLifetime > 0 {
		problems = append(problems, d.FoundEtcd(etcdLifetime))
	}
	return errors.Join(problems...)
}

// FoundEtcd makes etcd's authority if it is not there yet. It may be called only before etcd's first start.
func (d Dir) FoundEtcd(lifetime time.Duration) error {
	return pki.FoundAuthority(d.EtcdCA(), "etcd-ca", lifetime)
}

// DeriveEncryption gives a cluster that comes without keys for Secrets at rest one that follows from its CA's key.
// A database server keeps what was encrypted after one restore, and the next restore must be able to read that.
func (d Dir) DeriveEncryption() error {
	return writeOnce(d.EncryptionConfig(), func() ([]byte, error) {
		caKey, err := pki.Read(d.CA().Key)
		if err != nil {
			return nil, err
		}
		secret, err := hkdf.Key(sha256.New, caKey, nil, "atoll secrets at rest", encryptionKeySize)
		if err != nil {
			return nil, err
		}
		return encryptionConfig(secret)
	})
}

func writeOnce(path string, content func() ([]byte, error)) error {
	if _, err := os.Lstat(path); !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	data, err := content()
	if err != nil {
		return err
	}
	return pki.WriteSecret(path, data, account.Account{})
}

// RSA, because not every program that checks these tokens knows another algorithm.
func newServiceAccountKey() ([]byte, error) {
	key, err := rsa.GenerateKey(rand.Reader, 2048)
	if err != nil {
		return nil, err
	}
	return pki.EncodeKey(key)
}

// secretbox is authenticated and, unlike AES-GCM, needs no new key after some number of writes.
// identity comes second, so that Secrets stored in the clear can still be read.
func encryptionConfig(secret []byte) ([]byte, error) {
	key := apiserverv1.Key{Name: "key1", Secret: base64.StdEncoding.EncodeToString(secret)}
	return yaml.Marshal(apiserverv1.EncryptionConfiguration{
		TypeMeta: metav1.TypeMeta{APIVersion: apiserverv1.SchemeGroupVersion.String(), Kind: "EncryptionConfiguration"},
		Resources: []apiserverv1.ResourceConfiguration{{
			Resources: []string{"secrets"},
			Providers: []apiserverv1.ProviderConfiguration{
				{Secretbox: &apiserverv1.SecretboxConfiguration{Keys: []apiserverv1.Key{key}}},
				{Identity: &apiserverv1.IdentityConfiguration{}},
			},
		}},
	})
}

// Authorities are a cluster's signers. Etcd is nil when the cluster manages no etcd.
type Authorities struct{ Cluster, FrontProxy, Etcd *pki.Authority }

// Load checks every key, and names each file that is damaged. It gives apiServer
// the keys which the API server and the controller manager read.
func (d Dir) Load(managedEtcd bool, apiServer account.Account) (Authorities, error) {
	var a Authorities
	var clusterErr, proxyErr, etcdErr error
	a.Cluster, clusterErr = pki.LoadAuthority(d.CA())
	a.FrontProxy, proxyErr = pki.LoadAuthority(d.FrontProxyCA())
	if managedEtcd {
		a.Etcd, etcdErr = pki.LoadAuthority(d.EtcdCA())
	}
	if err := errors.Join(clusterErr, proxyErr, etcdErr, d.checkServiceAccountKey(), d.checkEncryptionConfig()); err != nil {
		return a, err
	}
	problems := []error{
		protect(d.CA(), apiServer),
		protect(d.FrontProxyCA(), account.Account{}),
		pki.Protect(d.ServiceAccountKey(), apiServer),
		pki.Protect(d.EncryptionConfig(), apiServer),
	}
	if managedEtcd {
		problems = append(problems, protect(d.EtcdCA(), account.Account{}))
	}
	return a, errors.Join(problems...)
}

// protect sets the modes of an authority, which the user may have placed with any.
func protect(files pki.Pair, owner account.Account) error {
	return errors.Join(pki.Protect(files.Key, owner), os.Chmod(files.Cert, 0o644))
}

// checkServiceAccountKey also derives the public key again if it is unusable.
// A usable one stays, as it may list earlier keys too.
func (d Dir) checkServiceAccountKey() error {
	key, err := pki.ReadKey(d.ServiceAccountKey())
	if err != nil {
		return &pki.DamagedError{Path: d.ServiceAccountKey(), Cause: err}
	}
	listed, _ := keyutil.PublicKeysFromFile(d.ServiceAccountPublicKey())
	for _, public := range listed {
		if pki.Fingerprint(public) == pki.Fingerprint(key.Public()) {
			return os.Chmod(d.ServiceAccountPublicKey(), 0o644)
		}
	}
	der, err := x509.MarshalPKIXPublicKey(key.Public())
	if err != nil {
		return err
	}
	return pki.WritePublic(d.ServiceAccountPublicKey(), pem.EncodeToMemory(&pem.Block{Type: keyutil.PublicKeyBlockType, Bytes: der}))
}

func (d Dir) checkEncryptionConfig() error {
	data, err := pki.Read(d.EncryptionConfig())
	var config apiserverv1.EncryptionConfiguration
	// The parser's error could quote a key.
	if err == nil && (yaml.Unmarshal(data, &config) != nil || len(config.Resources) == 0) {
		err = errors.New("it is no EncryptionConfiguration")
	}
	if err != nil {
		return &pki.DamagedError{Path: d.EncryptionConfig(), Cause: err}
	}
	return nil
}
