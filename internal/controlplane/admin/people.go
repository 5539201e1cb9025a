package admin

import (
	"bytes"
	"context"
	"crypto/x509"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"
	"unicode/utf8"

	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/apiserver/pkg/authentication/user"
	"k8s.io/client-go/tools/clientcmd"
	certutil "k8s.io/client-go/util/cert"

	"atoll.dev/atoll/internal/controlplane"
	"atoll.dev/atoll/internal/controlplane/keys"
	"atoll.dev/atoll/internal/controlplane/revocation"
	"atoll.dev/atoll/internal/host/layout"
	"atoll.dev/atoll/internal/pki"
)

// Record lists a person's new certificate in the cluster. It returns what the administrator should know of it.
func Record(ctx context.Context, paths layout.Paths, k pki.Kubeconfig) (warnings []string) {
	cert, err := pki.ParseCert(k.User.ClientCertificateData)
	if err != nil {
		return []string{err.Error()}
	}
	issued := revocation.Describe(cert)
	if issued.Irrevocable() {
		warnings = append(warnings, "Kubernetes lets the group "+user.SystemPrivilegedGroup+" pass unasked, so only `atoll cluster rotate-ca` can end this kubeconfig; "+
			"for one that can be revoked, bind the user to the ClusterRole cluster-admin")
	}
	client, err := connect(paths)
	if err == nil {
		ctx, cancel := context.WithTimeout(ctx, 5*time.Second)
		defer cancel()
		_, err = revocation.Registry{Client: client}.Update(ctx, cert.Subject.CommonName, func(p *revocation.Person) { p.Note(issued) })
	}
	if err != nil {
		warnings = append(warnings, fmt.Sprintf("the cluster has no record of this kubeconfig, so it does not work if its user was ever revoked: %v", Explain(err)))
	}
	return warnings
}

// People lists those who have a record, with the certificates that have neither expired nor lost their authority.
func People(ctx context.Context, paths layout.Paths) ([]revocation.Person, error) {
	client, err := connect(paths)
	if err != nil {
		return nil, err
	}
	people, err := revocation.Registry{Client: client}.List(ctx)
	for i := range people {
		people[i].Certificates = inForce(paths, people[i].Certificates)
	}
	return people, Explain(err)
}

func inForce(paths layout.Paths, certificates []revocation.Certificate) []revocation.Certificate {
	authorities, _ := certutil.CertsFromFile(keys.Dir(paths.PKI()).CA().Cert)
	return slices.DeleteFunc(slices.Clone(certificates), func(c revocation.Certificate) bool {
		return time.Now().After(c.NotAfter) || len(c.Authority) > 0 &&
			!slices.ContainsFunc(authorities, func(ca *x509.Certificate) bool { return bytes.Equal(ca.SubjectKeyId, c.Authority) })
	})
}

// RevokeUser ends every certificate that has been made for a name, and says what it did.
func RevokeUser(ctx context.Context, paths layout.Paths, name string) (outcome string, err error) {
	var known int
	person, err := revoke(ctx, paths, name, revocation.UnlistedID, func(p *revocation.Person) {
		known = len(p.Certificates)
		p.RevokeAll(time.Now().UTC().Truncate(time.Second))
	})
	if err != nil {
		return "", err
	}
	if slices.ContainsFunc(inForce(paths, person.Certificates), revocation.Certificate.Irrevocable) {
		return "", fmt.Errorf("the other kubeconfigs of %s are revoked, but one %w", name, errIrrevocable)
	}
	outcome = fmt.Sprintf("Revoked every kubeconfig that has been made for %s; `atoll kubeconfig create` makes one that works", name)
	if known == 0 {
		outcome += fmt.Sprintf(".\nThe cluster had no record of that user. Check the name, and note that a kubeconfig in the group %s still works", user.SystemPrivilegedGroup)
	}
	return outcome, nil
}

var errIrrevocable = errors.New("is in the group " + user.SystemPrivilegedGroup + ", which Kubernetes lets pass unasked; only `atoll cluster rotate-ca` ends it")

// RevokeKubeconfig ends the one certificate in a kubeconfig file, and says what it did.
func RevokeKubeconfig(ctx context.Context, paths layout.Paths, file string) (outcome string, err error) {
	config, err := clientcmd.LoadFromFile(file)
	if err != nil {
		return "", fmt.Errorf("%s is no kubeconfig that can be read: %w", file, err)
	}
	users := slices.Collect(maps.Values(config.AuthInfos))
	if len(users) != 1 {
		return "", fmt.Errorf("%s has %d users; give the file as `atoll kubeconfig create` printed it, or name the user", file, len(users))
	}
	cert, err := pki.ParseCert(users[0].ClientCertificateData)
	if err != nil {
		return "", fmt.Errorf("%s holds no certificate; give the file as `atoll kubeconfig create` printed it, or name the user", file)
	}
	lost, name := revocation.Describe(cert), cert.Subject.CommonName
	switch {
	case checkController(paths) == nil && len(inForce(paths, []revocation.Certificate{lost})) == 0:
		return "", fmt.Errorf("the certificate in %s has expired or is not from this cluster's authority, so there is nothing to revoke", file)
	case lost.Irrevocable():
		return "", fmt.Errorf("that kubeconfig %w", errIrrevocable)
	}
	lost.Revoked = true
	if _, err := revoke(ctx, paths, name, lost.ID, func(p *revocation.Person) { p.Note(lost) }); err != nil {
		return "", err
	}
	return fmt.Sprintf("Revoked that kubeconfig of %s; the others in `atoll kubeconfig list` still work", name), nil
}

// revoke changes a record, and waits until this controller's API server denies the credential id.
func revoke(ctx context.Context, paths layout.Paths, name, id string, change func(*revocation.Person)) (person revocation.Person, err error) {
	switch {
	case name == "" || !utf8.ValidString(name):
		return person, errors.New("the user's name must be text, and not empty")
	case name == "kubernetes-admin":
		return person, fmt.Errorf("the administrator's kubeconfig %w", errIrrevocable)
	case strings.HasPrefix(name, "system:"):
		return person, fmt.Errorf("%s is a part of the cluster and no person; to shut a node out, delete its Node", name)
	}
	s, err := runningController(ctx, paths)
	if err != nil {
		return person, err
	}
	if !controlplane.CanRevoke(s.ClusterConfig.Spec.API) {
		return person, revocation.ErrOwnAuthorization
	}
	client, err := connect(paths)
	if err != nil {
		return person, err
	}
	registry := revocation.Registry{Client: client}
	if person, err = registry.Update(ctx, name, change); err != nil {
		return person, Explain(err)
	}
	// Nothing may still be allowed that the record denies, and an earlier revocation would answer for id alone.
	ids := []string{id}
	for _, c := range person.Certificates {
		if c.Revoked {
			ids = append(ids, c.ID)
		}
	}
	for _, id := range ids {
		if err := wait.PollUntilContextTimeout(ctx, 100*time.Millisecond, 90*time.Second, true, func(ctx context.Context) (bool, error) {
			denied, _ := registry.Enforced(ctx, name, id)
			return denied, nil
		}); err != nil {
			return person, fmt.Errorf("the revocation is stored, but this controller does not enforce it yet; `atoll status` says why: %w", err)
		}
	}
	return person, nil
}
