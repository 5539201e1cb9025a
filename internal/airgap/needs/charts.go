package needs

import (
	"cmp"
	"context"
	"fmt"
	"path"
	"path/filepath"

	chart "helm.sh/helm/v4/pkg/chart/v2"
	chartutil "helm.sh/helm/v4/pkg/chart/v2/util"

	k0s "atoll.dev/atoll/api/k0s/v1beta1"
	"atoll.dev/atoll/internal/addons/charts"
)

func (s *search) addRelease(ctx context.Context, source charts.Source, release charts.Release, policy k0s.PullPolicy) {
	// A chart may hold a Chart resource that names it again.
	key := source.KitName() + "\x00" + release.Name + "\x00" + release.Values
	if s.releases[key] {
		return
	}
	s.releases[key] = true
	if err := s.render(ctx, source, release, policy); err != nil {
		s.problems = append(s.problems, fmt.Errorf("the chart %s: %w", release.Name, err))
	}
}

func (s *search) render(ctx context.Context, source charts.Source, release charts.Release, policy k0s.PullPolicy) (err error) {
	kitName, archive := source.KitName(), s.charts[source.KitName()].Archive
	local, uploaded := s.onThisMachine(source)
	if uploaded {
		archive, err = local.Fetch(ctx)
	} else if archive == nil {
		archive, err = s.get(ctx, kitName, local)
	}
	if err != nil {
		return err
	}
	loaded, err := charts.Load(archive)
	if err != nil {
		return err
	}
	if !uploaded {
		s.charts[kitName] = Chart{KitName: kitName, Name: loaded.Name(), Version: loaded.Metadata.Version, Archive: archive}
	}
	rendered, err := charts.Render(archive, release)
	if err != nil {
		return err
	}
	owner := "the chart " + release.Name
	manifests, err := parse(owner, rendered)
	if err != nil {
		return err
	}
	s.addManifests(ctx, manifests, policy)
	values, err := charts.ParseValues(release.Values)
	if err != nil {
		return err
	}
	// This drops the subcharts that the values switch off.
	if err := chartutil.ProcessDependencies(loaded, values); err != nil {
		return err
	}
	s.addDeclaredBy(loaded, owner)
	return nil
}

func (s *search) addDeclaredBy(c *chart.Chart, owner string) {
	s.addDeclared(c.Metadata.Annotations, owner)
	for _, subchart := range c.Dependencies() {
		s.addDeclaredBy(subchart, owner)
	}
}

// onThisMachine replaces a source's paths, which are a controller's, with the files that are uploaded to them.
func (d *Declaration) onThisMachine(source charts.Source) (local charts.Source, uploaded bool) {
	r := &source.Repository
	for file, inline := range map[*string]*[]byte{&r.CAFile: &r.CA, &r.CertFile: &r.Cert, &r.KeyFile: &r.Key} {
		if upload, found := d.uploads[*file]; found && len(*inline) == 0 {
			*file, *inline = cmp.Or(upload.LocalPath, *file), upload.Data
		}
	}
	if source.Form() != k0s.ChartAtPath {
		return source, false
	}
	archive, directory := d.uploads[path.Clean(source.Chart)].LocalPath, d.uploads[path.Join(source.Chart, "Chart.yaml")].LocalPath
	switch {
	case archive != "":
		source.Chart = archive
	case directory != "":
		source.Chart = filepath.Dir(directory)
	case !filepath.IsAbs(source.Chart):
		source.Chart = cmp.Or(d.Dir, ".") + "/" + source.Chart
		if absolute, err := filepath.Abs(source.Chart); err == nil {
			source.Chart = absolute
		}
	}
	return source, archive+directory != ""
}
