package pki

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"atoll.dev/atoll/internal/health"
)

// Info describes a certificate on disk.
type Info struct {
	// File is relative to the directory that was listed.
	File      string    `json:"file"`
	Subject   string    `json:"subject,omitempty"`
	Issuer    string    `json:"issuer,omitempty"`
	Authority bool      `json:"authority"`
	NotBefore time.Time `json:"notBefore,omitzero"`
	NotAfter  time.Time `json:"notAfter,omitzero"`
	// Renews is when the daemon replaces it. An authority is never replaced by itself.
	Renews time.Time `json:"renews,omitzero"`
	// Error says why the file is unusable.
	Error string `json:"error,omitempty"`
}

// SignerFile holds the one certificate out of ca.crt that signs.
const SignerFile = "ca.signer.crt"

// List describes the first certificate of each file below dir, the authorities first.
func List(dir string) ([]Info, error) {
	var infos []Info
	err := fs.WalkDir(os.DirFS(dir), ".", func(name string, _ fs.DirEntry, err error) error {
		if err != nil || filepath.Ext(name) != ".crt" || name == SignerFile || strings.HasSuffix(name, ".bridges.crt") {
			return err
		}
		cert, err := ReadCert(filepath.Join(dir, name))
		if err != nil {
			infos = append(infos, Info{File: name, Error: err.Error()})
			return nil
		}
		info := Info{
			File: name, Subject: cert.Subject.CommonName, Issuer: cert.Issuer.CommonName, Authority: cert.IsCA, NotBefore: cert.NotBefore, NotAfter: cert.NotAfter,
		}
		if !cert.IsCA {
			info.Renews = RenewalTime(cert)
		}
		infos = append(infos, info)
		return nil
	})
	slices.SortStableFunc(infos, func(a, b Info) int {
		return cmp.Compare(min(1, a.Renews.Compare(time.Time{})), min(1, b.Renews.Compare(time.Time{})))
	})
	return infos, err
}

// An unattended site needs this long to get a visit.
const authorityNotice = 180 * 24 * time.Hour

// CheckExpiry returns a problem for an authority that has expired. It returns a health.Warning
// for one that soon will, and for a certificate that should have been renewed long ago.
func CheckExpiry(infos []Info, now time.Time) error {
	const rotate = "`atoll cluster rotate-ca` replaces it"
	var notes []error
	var expired bool
	for _, info := range infos {
		end := info.NotAfter.UTC().Format(time.DateTime + " MST")
		switch left := info.NotAfter.Sub(now); {
		case info.Error != "":
		case info.Authority && left <= 0:
			notes, expired = append(notes, fmt.Errorf("the authority %s expired on %s; if this host's clock is right, %s", info.File, end, rotate)), true
		case info.Authority && left < authorityNotice:
			notes = append(notes, fmt.Errorf("the authority %s expires on %s, and the cluster stops then; %s", info.File, end, rotate))
		case info.Authority:
		case left <= 0:
			notes = append(notes, fmt.Errorf("%s expired on %s, and has not been renewed", info.File, end))
		case left < info.NotAfter.Sub(info.Renews)/2:
			notes = append(notes, fmt.Errorf("%s expires on %s, and has not been renewed", info.File, end))
		}
	}
	if expired {
		return errors.Join(notes...)
	}
	return health.Warning(errors.Join(notes...))
}
