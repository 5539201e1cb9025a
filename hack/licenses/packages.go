package main

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"log"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
)

const commonLicenses = "/usr/share/common-licenses"

// staticLibraries are linked from this machine's files into runc, pause and the launcher.
var staticLibraries = []string{"libc.a", "libgcc.a", "libseccomp.a"}

// A systemPackage is a package of Debian or Ubuntu that some bundled code comes from.
type systemPackage struct{ name, version, source, copyright, distribution, vendor string }

// packageNotices returns the notices of the static libraries and of the packages unpacked in debs,
// followed by the licence texts that those only refer to.
func packageNotices(debs string) ([]notice, error) {
	installed, err := staticLibraryPackages()
	if err != nil {
		return nil, err
	}
	unpacked, err := unpackedPackages(debs)
	if err != nil {
		return nil, err
	}
	distribution, err := ask("sh", "-c", `. /etc/os-release && echo "$PRETTY_NAME"`)
	if err != nil {
		return nil, fmt.Errorf("read /etc/os-release: %w", err)
	}
	var notices []notice
	for _, p := range slices.Concat(installed, unpacked) {
		text, err := os.ReadFile(p.copyright)
		if err != nil {
			return nil, fmt.Errorf("the copyright file of package %s: %w", p.name, err)
		}
		subject := fmt.Sprintf("%s %s, from source package %s of %s", p.name, p.version, p.source, cmp.Or(p.distribution, distribution))
		p.vendor, _, _ = strings.Cut(strings.ToLower(distribution), " ")
		notices = append(notices, notice{subject, string(text), p.part()})
	}
	referred, err := referredLicences(notices, commonLicenses)
	return append(notices, referred...), err
}

func staticLibraryPackages() ([]systemPackage, error) {
	var packages []systemPackage
	for _, library := range staticLibraries {
		path, err := ask(cmp.Or(os.Getenv("CC"), "gcc"), "-print-file-name="+library)
		if path == "libseccomp.a" && os.Getenv("CC") != "" {
			continue // That of another architecture is among the unpacked packages.
		} else if err == nil {
			path, err = filepath.EvalSymlinks(path)
		}
		if err != nil {
			return nil, fmt.Errorf("find %s: %w", library, err)
		}
		owner, err := ask("dpkg-query", "--search", path)
		if err != nil {
			return nil, fmt.Errorf("find the package of %s: %w", path, err)
		}
		owner, _, _ = strings.Cut(owner, ": ")
		control, err := ask("dpkg-query", "--status", owner)
		if err != nil {
			return nil, fmt.Errorf("describe package %s: %w", owner, err)
		}
		p := parseControl(control)
		p.copyright = filepath.Join("/usr/share/doc", p.name, "copyright")
		packages = append(packages, p)
	}
	return packages, nil
}

func unpackedPackages(debs string) ([]systemPackage, error) {
	entries, err := os.ReadDir(debs)
	if err != nil {
		return nil, err
	}
	// It is empty unless they are from another release than this machine's.
	distribution, _ := os.ReadFile(filepath.Join(debs, "complete"))
	var packages []systemPackage
	for _, entry := range entries {
		if !entry.IsDir() {
			continue
		}
		control, err := os.ReadFile(filepath.Join(debs, entry.Name(), "DEBIAN/control"))
		if err != nil {
			return nil, err
		}
		p := parseControl(string(control))
		p.distribution = strings.TrimSpace(string(distribution))
		// A package may link to the documents of another from the same source.
		owner := p.name
		if target, err := os.Readlink(filepath.Join(debs, owner, "usr/share/doc", owner)); err == nil {
			owner = filepath.Base(target)
		}
		if target, err := os.Readlink(filepath.Join(debs, owner, "usr/share/doc", owner, "copyright")); err == nil {
			owner = filepath.Base(filepath.Dir(target))
		}
		p.copyright = filepath.Join(debs, owner, "usr/share/doc", owner, "copyright")
		packages = append(packages, p)
	}
	return packages, nil
}

func parseControl(control string) systemPackage {
	fields := map[string]string{}
	for line := range strings.Lines(control) {
		key, value, _ := strings.Cut(line, ":")
		fields[key] = strings.TrimSpace(value)
	}
	p := systemPackage{name: fields["Package"], version: fields["Version"]}
	// The field is "NAME (VERSION)", less what equals the package's own.
	name, version, _ := strings.Cut(fields["Source"], " ")
	p.source = cmp.Or(name, p.name) + "=" + cmp.Or(strings.Trim(version, "()"), p.version)
	return p
}

var licenceReference = regexp.MustCompile(commonLicenses + `/([\w.+-]*\w)`)

// referredLicences returns the texts in dir that the notices refer to by path.
func referredLicences(notices []notice, dir string) ([]notice, error) {
	var names []string
	for _, n := range notices {
		for _, match := range licenceReference.FindAllStringSubmatch(n.text, -1) {
			names = append(names, match[1])
		}
	}
	slices.Sort(names)
	var referred []notice
	for _, name := range slices.Compact(names) {
		text, err := os.ReadFile(filepath.Join(dir, name))
		if errors.Is(err, fs.ErrNotExist) {
			// Some copyright files write GPL-2.0 for GPL-2.
			text, err = os.ReadFile(filepath.Join(dir, strings.TrimSuffix(name, ".0")))
		}
		if errors.Is(err, fs.ErrNotExist) {
			// A slip in the distribution's prose should not stop a user's build.
			log.Printf("warning: a copyright file refers to the licence %s, which %s lacks", name, dir)
			continue
		}
		if err != nil {
			return nil, fmt.Errorf("a licence that a copyright file refers to: %w", err)
		}
		referred = append(referred, notice{subject: filepath.Join(commonLicenses, name), text: string(text)})
	}
	return referred, nil
}
