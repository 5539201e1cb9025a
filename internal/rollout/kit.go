package rollout

import (
	"context"
	"fmt"
	"io/fs"
	"maps"
	"path"
	"runtime"
	"slices"
	"strings"

	"atoll.dev/atoll/internal/airgap/kit"
	"atoll.dev/atoll/internal/remote"
	"atoll.dev/atoll/internal/version"
)

func (s *session) cargo(h *HostFacts) Cargo { return s.Driver.Cargo(h.Host, s.File.K0sConfig()) }

// fromKit returns a part's content without hashing it again.
func (all *sources) fromKit(k *kit.Kit, part kit.Part) *remote.Content {
	all.mu.Lock()
	defer all.mu.Unlock()
	key := "kit:" + part.Path
	if all.known[key] == nil {
		all.known[key] = &source{content: remote.Section(k.Open(part), part.SHA256)}
	}
	return all.known[key].content
}

func (s *session) gatherKitExecutable(h *HostFacts) error {
	part, found := s.Kit.ForArch(s.cargo(h).Executable, h.Machine.Arch)
	if !found && s.cargo(h).Executable == kit.K3s {
		return fmt.Errorf("the kit has no K3s for %s; make it again, with --k3s and --k3s-images", h.Machine.Arch)
	} else if !found {
		return s.kitLacks(h)
	}
	build, err := s.Kit.Identify(part)
	h.Executable.Build, h.Executable.Content = Build{Arch: part.Arch, Version: build.Version}, s.sources.fromKit(s.Kit, part)
	return err
}

func (s *session) kitLacks(h *HostFacts) error {
	return fmt.Errorf("the host is %s, and the kit is for %s; make the kit again, with one more --executable: an atoll built for %[1]s",
		h.Machine.Arch, strings.Join(s.Kit.Archs(), " and "))
}

// gatherKitFiles adds the images of a node and the charts of a controller, and finds what an earlier kit has left.
func (s *session) gatherKitFiles(ctx context.Context, h *HostFacts) error {
	if h.UseExistingK0s && h.RunsPods() && !slices.Contains(s.Kit.Archs(), h.Machine.Arch) {
		return s.kitLacks(h)
	}
	var delivered []remote.File
	add := func(to string, part kit.Part, mode fs.FileMode) {
		delivered = append(delivered, remote.File{Path: to, Content: s.sources.fromKit(s.Kit, part), Mode: mode, DirMode: 0o755})
	}
	cargo := s.cargo(h)
	for _, kind := range slices.Sorted(maps.Keys(cargo.Archives)) {
		if part, found := s.Kit.ForArch(kind, h.Machine.Arch); found && h.RunsPods() {
			add(cargo.Archives[kind], part, 0o600)
		}
	}
	if h.IsController() && cargo.Charts != "" {
		for _, part := range s.Kit.All(kit.Chart) {
			add(path.Join(cargo.Charts, part.FileName()), part, 0o600)
		}
	}
	for _, file := range delivered {
		if h.gets(file.Path) {
			return fmt.Errorf("%s: the kit also writes %s; choose another name", s.File.Where(h.Path().Key("files")), file.Path)
		}
		h.Files = append(h.Files, File{File: file})
	}
	const list = `for file in "$1" ${2:+"$2"/*.tgz}; do [ ! -f "$file" ] || printf '%s\0' "$file"; done`
	present, err := s.link(h).conn.Output(ctx, remote.Script(list, cargo.Archives[kit.Images], cargo.Charts).AsRoot())
	h.Surplus = filter(strings.Split(string(present), "\x00"), func(file string) bool { return file != "" && !h.gets(file) })
	return err
}

// gatherHelper adds atoll itself, from the kit or else this very file.
func (s *session) gatherHelper(h *HostFacts) error {
	file := remote.File{Path: s.cargo(h).Helper, Mode: 0o755, DirMode: 0o755}
	switch {
	case file.Path == "":
		return nil
	case s.Kit != nil:
		part, found := s.Kit.ForArch(kit.Executable, h.Machine.Arch)
		if !found {
			return s.kitLacks(h)
		}
		file.Content = s.sources.fromKit(s.Kit, part)
	case h.Machine.Arch != runtime.GOARCH || version.Executable() == "":
		return fmt.Errorf("atoll holds the virtual IP, and the host is %s; give a --kit with an atoll for that", h.Machine.Arch)
	default:
		own, err := s.sources.local(version.Executable())
		if err != nil {
			return err
		}
		file.Content = own.content
	}
	h.Files = append(h.Files, File{File: file})
	return nil
}

func (h *HostFacts) gets(file string) bool {
	return slices.ContainsFunc(h.Files, func(f File) bool { return f.Path == file })
}

// removeSurplus comes late, as until every controller has the new config, the old one may still call for these.
func (r *run) removeSurplus(ctx context.Context, h *HostPlan) error {
	r.Report.Doing(h.Label(), "removing what an earlier kit delivered")
	return r.link(h.HostFacts).conn.Run(ctx, remote.Script(`rm -f "$@"`, h.Surplus...).AsRoot())
}
