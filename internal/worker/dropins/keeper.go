package dropins

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	"atoll.dev/atoll/internal/health"
)

// Keeper keeps containerd in step with a directory of drop-ins. It is for one goroutine.
type Keeper struct {
	Dir string
	// WorkingDir keeps the version of each that last worked, also across a reboot.
	WorkingDir string
	// Run restarts containerd with some files, and returns once it works or has exited. It goes on
	// restarting it after that. Complaints are the lines that it printed about keys that it does not know.
	Run func(ctx context.Context, files []File) (complaints []string, err error)

	// seen is what verdict is about. running is valid while works is set.
	seen, running  []File
	complaints     []string
	settled, works bool
	verdict        error
}

// Changed reports whether the directory differs from what the latest Sync began with.
func (k *Keeper) Changed() bool {
	now, err := Read(k.Dir)
	return err == nil && !slices.EqualFunc(now, k.seen, same)
}

// Sync restarts containerd if the drop-ins have changed. It names those that are not in effect.
func (k *Keeper) Sync(ctx context.Context) error {
	if k.settled && !k.Changed() {
		return k.verdict
	}
	wanted, readErr := Read(k.Dir)
	working, _ := Read(k.WorkingDir)
	if readErr != nil {
		wanted = working
	}
	k.seen, k.settled = slices.Clone(wanted), false
	if err := k.adopt(ctx, wanted, working); err != nil {
		return err
	}
	// The copies are only a fallback, and a full disk is reported elsewhere.
	_, _ = Write(k.WorkingDir, k.running)
	k.settled, k.verdict = readErr == nil, cmp.Or(readErr, k.judge(wanted))
	return k.verdict
}

// adopt leaves containerd running with as many of the files as it takes, and gives the others their fault.
func (k *Keeper) adopt(ctx context.Context, wanted, working []File) error {
	earlier := func(f File) []File {
		return slices.DeleteFunc(slices.Clone(working), func(old File) bool { return old.Name != f.Name || old.fault != nil })
	}
	var all []File
	for _, f := range wanted {
		if f.fault == nil {
			all = append(all, f)
		} else {
			all = append(all, earlier(f)...)
		}
	}
	failure := k.try(ctx, all)
	if failure == nil || len(all) == 0 {
		return failure
	}
	// What worked together before is the start, as one file may depend on a later one, and pods on any of them.
	var accepted []File
	for _, f := range wanted {
		accepted = append(accepted, earlier(f)...)
	}
	if len(accepted) == 0 || k.try(ctx, accepted) != nil {
		if accepted = nil; k.try(ctx, nil) != nil {
			// It is not the drop-ins. Should the cause pass, containerd must not come up without them.
			return k.try(ctx, all)
		}
	}
	for i, f := range wanted {
		if f.fault != nil || slices.ContainsFunc(accepted, func(old File) bool { return same(old, f) }) {
			continue
		}
		with := append(slices.DeleteFunc(slices.Clone(accepted), func(old File) bool { return old.Name == f.Name }), f)
		slices.SortFunc(with, func(a, b File) int { return strings.Compare(a.Name, b.Name) })
		if err := k.try(ctx, with); err != nil {
			wanted[i].fault = fmt.Errorf("containerd does not start with it: %w", err)
		} else {
			accepted = with
		}
	}
	return k.try(ctx, accepted)
}

func (k *Keeper) try(ctx context.Context, files []File) (err error) {
	if err := ctx.Err(); err != nil || k.works && slices.EqualFunc(files, k.running, same) {
		return err
	}
	k.complaints, err = k.Run(ctx, files)
	k.running, k.works = files, err == nil
	return err
}

var unknownKey = regexp.MustCompile(`\bkey=("[^"]*"|\S+)`)

func (k *Keeper) judge(wanted []File) error {
	var faults, risks []error
	for _, f := range wanted {
		path := filepath.Join(k.Dir, f.Name)
		switch hasEarlier := slices.ContainsFunc(k.running, func(old File) bool { return old.Name == f.Name }); {
		case f.fault != nil && hasEarlier:
			faults = append(faults, fmt.Errorf("%s is not in effect, and the version that last worked is; correct it: %w", path, f.fault))
		case f.fault != nil:
			faults = append(faults, fmt.Errorf("%s is not in effect; correct or remove it: %w", path, f.fault))
		case f.legacy:
			risks = append(risks, fmt.Errorf("%s has the layout of version 2, which containerd converts as far as it can; rewrite it with version = 3 and the plugins io.containerd.cri.v1.images and io.containerd.cri.v1.runtime", path))
		}
	}
	var keys []string
	for _, line := range k.complaints {
		if match := unknownKey.FindStringSubmatch(line); match != nil {
			keys = append(keys, match[1])
		}
	}
	if keys = slices.Compact(slices.Sorted(slices.Values(keys))); len(keys) > 0 {
		risks = append(risks, fmt.Errorf("containerd passes over keys that it does not know; correct them in %s: %s", k.Dir, strings.Join(keys, ", ")))
	}
	if len(faults) > 0 {
		return errors.Join(append(faults, risks...)...)
	}
	return health.Warning(errors.Join(risks...))
}

// Works reports whether containerd came up at its latest start.
func (k *Keeper) Works() bool { return k.works }
