package machine

import (
	"context"
	"errors"
	"path"
	"slices"
	"strconv"
	"strings"

	"atoll.dev/atoll/internal/remote"
)

// Disk is the file system that a path is on, or will be on once it is made.
type Disk struct {
	Path       string
	MountPoint string
	Type       string
	// Free is in bytes, and negative if it is not known.
	Free             int64
	ReadOnly, NoExec bool
	// Unmounted is an entry of /etc/fstab that would cover Path, and is not mounted.
	Unmounted string
}

const diskScript = `
echo @mounts; cat /proc/mounts
echo @fstab; cat /etc/fstab 2>/dev/null; echo
echo @disks
for path; do
	dir=$path
	while [ ! -d "$dir" ]; do dir=$(dirname "$dir"); done
	printf '%s\n%s/%s\n' "$(df -Pk "$dir" 2>/dev/null | tail -n 1)" "$(cd -P "$dir" && pwd -P)" "${path#"$dir"}"
done
`

// ObserveDisks returns one Disk for each path. The paths are absolute, and need not exist.
func ObserveDisks(ctx context.Context, h *remote.Host, paths []string) ([]Disk, error) {
	output, err := h.Output(ctx, remote.Script(diskScript, paths...).AsRoot())
	if err != nil {
		return nil, err
	}
	sections := Sections(string(output))
	if len(sections["disks"]) != 2*len(paths) {
		return nil, errors.New("the host's answer about its disks is garbled; does a path in the file hold a line break?")
	}
	return parseDisks(paths, sections["disks"], sections["mounts"], sections["fstab"]), nil
}

// Disk returns what ObserveDisks found for a path.
func (f Facts) Disk(path string) Disk {
	for _, disk := range f.Disks {
		if disk.Path == path {
			return disk
		}
	}
	return Disk{Path: path, Free: -1}
}

type mount struct {
	point, kind string
	options     []string
}

var unescape = strings.NewReplacer(`\040`, " ", `\011`, "\t", `\134`, `\`)

// parseMounts reads /proc/mounts or /etc/fstab.
func parseMounts(lines []string) []mount {
	var mounts []mount
	for _, line := range lines {
		if fields := strings.Fields(line); len(fields) >= 4 && !strings.HasPrefix(fields[0], "#") && strings.HasPrefix(fields[1], "/") {
			mounts = append(mounts, mount{path.Clean(unescape.Replace(fields[1])), fields[2], strings.Split(fields[3], ",")})
		}
	}
	return mounts
}

// covering returns the mount that holds a path: the deepest one, and of those the last.
func covering(mounts []mount, file string) (found mount) {
	for _, m := range mounts {
		if strings.HasPrefix(file+"/", strings.TrimSuffix(m.point, "/")+"/") && len(m.point) >= len(found.point) {
			found = m
		}
	}
	return found
}

// parseDisks takes two lines for each path: that of df, and the path with its links resolved.
func parseDisks(paths, lines, mountLines, fstabLines []string) []Disk {
	mounts := parseMounts(mountLines)
	fstab := slices.DeleteFunc(parseMounts(fstabLines), func(m mount) bool {
		return slices.Contains(m.options, "noauto") || slices.ContainsFunc(mounts, func(live mount) bool { return live.point == m.point })
	})
	var disks []Disk
	for i, asked := range paths {
		resolved := path.Clean(lines[2*i+1])
		m := covering(mounts, resolved)
		disk := Disk{
			Path: asked, MountPoint: m.point, Type: m.kind, Free: freeBytes(lines[2*i]),
			ReadOnly: slices.Contains(m.options, "ro"), NoExec: slices.Contains(m.options, "noexec"),
		}
		if expected := covering(fstab, resolved); len(expected.point) > max(1, len(m.point)) {
			disk.Unmounted = expected.point
		}
		disks = append(disks, disk)
	}
	return disks
}

// freeBytes reads the field before the percentage, since the names at either end may hold spaces.
func freeBytes(df string) int64 {
	fields := strings.Fields(df)
	if i := slices.IndexFunc(fields, func(field string) bool { return strings.HasSuffix(field, "%") }); i > 0 {
		if kibibytes, err := strconv.ParseInt(fields[i-1], 10, 64); err == nil {
			return max(0, kibibytes<<10)
		}
	}
	return -1
}
