// Package airgap makes a kit for a cluster's declaration, and supplies a rollout from one.
package airgap

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/url"
	"os"
	"path/filepath"
	"slices"

	ocispec "github.com/opencontainers/image-spec/specs-go/v1"

	k0s "atoll.dev/atoll/api/k0s/v1beta1"
	"atoll.dev/atoll/internal/addons/charts"
	"atoll.dev/atoll/internal/airgap/bundle"
	"atoll.dev/atoll/internal/airgap/kit"
	"atoll.dev/atoll/internal/airgap/needs"
	"atoll.dev/atoll/internal/airgap/oci"
	"atoll.dev/atoll/internal/airgap/registry"
)

// Order says what goes into a kit.
type Order struct {
	Declaration *needs.Declaration
	// Executables are paths, one for each architecture.
	Executables []string
	// Images are wanted beside those that the declaration needs, and Excluded are not wanted although it does.
	Images, Excluded []string
	// Templates are the paths, URLs or oci:// addresses of charts.
	Templates []string
	// K3s are the paths of its executables, and K3sImages those of their archives, in the same order.
	K3s, K3sImages []string
	// SpoolDir needs room for all layers.
	SpoolDir string
}

// Packed is a kit whose parts are all at hand.
type Packed struct {
	kit.Draft
	files  []*os.File
	images *bundle.Set
}

// Close frees the parts.
func (p *Packed) Close() {
	for _, file := range p.files {
		_ = file.Close() // It was only read.
	}
	if p.images != nil {
		p.images.Close()
	}
}

// Pack gathers the parts. It checks all that is on this machine before it asks any server.
func Pack(ctx context.Context, client *registry.Client, o Order, report bundle.Reporter) (*Packed, error) {
	p := &Packed{}
	if err := p.gather(ctx, client, o, report); err != nil {
		p.Close()
		return nil, err
	}
	return p, nil
}

func (p *Packed) gather(ctx context.Context, client *registry.Client, o Order, report bundle.Reporter) error {
	platforms, executablesErr := p.addExecutables(o.Executables)
	names, imagesErr := fullNames("--image", o.Images)
	excluded, excludedErr := fullNames("--exclude", o.Excluded)
	if err := errors.Join(executablesErr, imagesErr, excludedErr, p.addK3s(o.K3s, o.K3sImages)); err != nil {
		return err
	}
	found, err := o.Declaration.Find(ctx, FromServers(client))
	if err := errors.Join(err, p.addTemplates(ctx, client, o.Templates)); err != nil {
		return err
	}
	for _, chart := range found.Charts {
		if err := p.AddChart(chart.KitName, chart.Name, chart.Version, chart.Archive); err != nil {
			return err
		}
	}
	p.Excluded, names = excluded, append(names, found.Names()...)
	for _, name := range excluded {
		if !slices.Contains(names, name) {
			report.Notice(fmt.Sprintf("nothing here needs %s, which --exclude names", name))
		}
	}
	for _, notice := range alwaysPulled(found, excluded) {
		report.Notice(notice)
	}
	p.images, err = bundle.Fetch(ctx, client, bundle.Request{
		Names:     slices.DeleteFunc(names, func(name string) bool { return slices.Contains(excluded, name) }),
		Platforms: platforms, Repository: o.Declaration.Config.Spec.Images.Repository, SpoolDir: o.SpoolDir,
	}, report)
	if err != nil {
		return err
	}
	return p.addImages(platforms)
}

func (p *Packed) open(flag, path, what string) (*io.SectionReader, error) {
	info, err := os.Stat(path)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", flag, err)
	} else if !info.Mode().IsRegular() {
		return nil, fmt.Errorf("%s: %s is no file; name %s", flag, path, what)
	}
	file, err := os.Open(path)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", flag, err)
	}
	p.files = append(p.files, file)
	return io.NewSectionReader(file, 0, info.Size()), nil
}

func (p *Packed) addK3s(executables, archives []string) error {
	const archive = "the k3s-airgap-images-ARCH.tar.zst of that release"
	if len(executables) != len(archives) {
		return errors.New("each --k3s needs one --k3s-images: " + archive)
	}
	for i, path := range executables {
		file, fileErr := p.open("--k3s", path, "an executable of K3s")
		images, imagesErr := p.open("--k3s-images", archives[i], archive)
		if err := errors.Join(fileErr, imagesErr); err != nil {
			return err
		}
		magic := make([]byte, 4)
		if _, _ = images.ReadAt(magic, 0); string(magic) != "\x28\xb5\x2f\xfd" {
			return fmt.Errorf("--k3s-images: %s is not compressed with zstd; name %s", archives[i], archive)
		}
		if err := p.AddK3s(file, images); err != nil {
			return fmt.Errorf("--k3s %s: %w", path, err)
		}
	}
	return nil
}

func (p *Packed) addExecutables(paths []string) (platforms []ocispec.Platform, err error) {
	for _, path := range paths {
		file, err := p.open("--executable", path, "an atoll executable")
		if err != nil {
			return nil, err
		}
		arch, err := p.AddExecutable(file)
		if err != nil {
			return nil, fmt.Errorf("--executable %s: %w", path, err)
		}
		platforms = append(platforms, linux(arch))
	}
	return platforms, nil
}

func (p *Packed) addTemplates(ctx context.Context, client *registry.Client, addresses []string) error {
	var problems []error
	for _, address := range addresses {
		if u, err := url.Parse(address); err != nil || u.Host == "" {
			// Any other word would be taken for repository/chart.
			address, _ = filepath.Abs(address)
		}
		archive, err := FromServers(client)(ctx, "", charts.Source{Chart: address})
		if err != nil {
			problems = append(problems, fmt.Errorf("--template: %w", err))
			continue
		}
		loaded, err := charts.Load(archive)
		if err == nil {
			err = p.AddTemplate(loaded.Name(), loaded.Metadata.Version, archive)
		}
		problems = append(problems, err)
	}
	return errors.Join(problems...)
}

func (p *Packed) addImages(platforms []ocispec.Platform) error {
	for _, platform := range platforms {
		var names []string
		for _, image := range p.images.Images(platform) {
			names = append(names, image.Name)
		}
		if len(names) == 0 {
			continue
		}
		if err := p.AddImages(platform.Architecture, names, func(w io.Writer) error { return p.images.Write(w, platform) }); err != nil {
			return err
		}
	}
	return nil
}

func fullNames(flag string, images []string) ([]string, error) {
	var names []string
	for _, image := range images {
		name, err := oci.FullName(image)
		if err != nil {
			return nil, fmt.Errorf("%s: %w", flag, err)
		}
		names = append(names, name.String())
	}
	return names, nil
}

func alwaysPulled(found needs.Needs, excluded []string) (notices []string) {
	for _, image := range found.Images {
		if image.AlwaysPulledBy != "" && !slices.Contains(excluded, image.Name) {
			notices = append(notices, fmt.Sprintf("%s pulls %s at every start, and so does not start without its registry; set imagePullPolicy: IfNotPresent", image.AlwaysPulledBy, image.Name))
		}
	}
	return notices
}

// FromServers fetches charts. What a chart's repository leaves open is taken from the client's settings.
func FromServers(client *registry.Client) needs.Getter {
	return func(ctx context.Context, _ string, source charts.Source) ([]byte, error) {
		r := &source.Repository
		if len(client.CAs) > 0 && len(r.CA) == 0 {
			// The file is a controller's, and need not be on this machine.
			own, _ := os.ReadFile(r.CAFile)
			r.CA = slices.Concat(client.CAs, own)
		}
		r.Insecure = r.Insecure || client.Insecure != registry.Secure
		address := source.Chart
		if source.Form() == k0s.ChartInRepository {
			address = r.URL
		}
		if u, err := url.Parse(address); err == nil && u.Scheme == "oci" && r.Username+r.Password == "" {
			if r.Username, r.Password, err = client.Login(u.Host); err != nil {
				return nil, err
			}
		}
		return source.Fetch(ctx)
	}
}

func linux(arch string) ocispec.Platform { return ocispec.Platform{OS: "linux", Architecture: arch} }
