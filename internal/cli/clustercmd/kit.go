package clustercmd

import (
	"context"
	"errors"
	"fmt"
	"strings"

	"atoll.dev/atoll/internal/airgap"
	"atoll.dev/atoll/internal/airgap/kit"
	"atoll.dev/atoll/internal/airgap/needs"
	"atoll.dev/atoll/internal/clusterfile"
)

// openKit returns a kit that is whole, and has all that the file needs.
func openKit(ctx context.Context, path string, file *clusterfile.File, d *display) (*kit.Kit, error) {
	k, err := kit.Open(path)
	if err != nil {
		return nil, fmt.Errorf("--kit: %w", err)
	}
	d.Looking("", "verifying the kit")
	notices, err := checkKit(ctx, k, file)
	if d.Idle("", ""); err != nil {
		return nil, errors.Join(fmt.Errorf("nothing was changed, because %s %w", path, err), k.Close())
	}
	for _, notice := range notices {
		d.Notice("", notice)
	}
	for _, host := range file.Cluster.Spec.Hosts {
		if !host.Reset && !host.UseExistingK0s && host.K0sBinaryPath+host.K0sDownloadURL != "" {
			d.Notice(host.Label(), "the executable comes from the kit, and not from k0sBinaryPath or k0sDownloadURL")
		}
	}
	return k, nil
}

func checkKit(ctx context.Context, k *kit.Kit, file *clusterfile.File) ([]string, error) {
	indented := func(err error) string { return "\n  " + strings.ReplaceAll(err.Error(), "\n", "\n  ") + "\n" }
	if err := k.Verify(ctx); err != nil {
		return nil, fmt.Errorf("is not whole:%scopy it again", indented(err))
	}
	declared, err := needs.OfClusterFile(file)
	if err != nil {
		return nil, fmt.Errorf("cannot be compared with the file:%scorrect the file", indented(err))
	}
	notices, err := airgap.Covers(ctx, k, declared)
	if err != nil {
		return nil, fmt.Errorf("does not serve the file:%smake the kit again from this file with `atoll airgap kit`, where --exclude names an image that the site gets in another way", indented(err))
	}
	return append(declared.Notices, notices...), nil
}
