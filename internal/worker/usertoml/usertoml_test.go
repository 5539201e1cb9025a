package usertoml

import (
	"testing"

	"atoll.dev/atoll/internal/host/hosttest"
)

func TestAHugeFileIsRefused(t *testing.T) {
	_, err := Read(hosttest.Sparse(t, 16<<20+1))
	hosttest.WantError(t, err, "larger than 16 MiB")
}
