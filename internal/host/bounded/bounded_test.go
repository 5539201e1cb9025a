package bounded

import (
	"bytes"
	"context"
	"errors"
	"testing"

	"atoll.dev/atoll/internal/host/hosttest"
)

func TestTheLimitIsExact(t *testing.T) {
	const limit Limit = 1
	full := make([]byte, 1<<20)
	if data, err := limit.Read("it", bytes.NewReader(full)); err != nil || len(data) != len(full) {
		t.Errorf("at the limit: %d bytes, %v", len(data), err)
	}
	_, err := limit.Read("it", bytes.NewReader(append(full, 0)))
	hosttest.WantError(t, err, "it is larger than 1 MiB")
	_, err = limit.ReadFile("/dev/zero")
	hosttest.WantError(t, err, "/dev/zero is larger than 1 MiB")
}

func TestACopyEndsWithItsContext(t *testing.T) {
	ctx, cancel := context.WithCancelCause(t.Context())
	r := Until(ctx, bytes.NewReader([]byte("ab")))
	_, err := r.Read(make([]byte, 1))
	hosttest.Must(t, err)
	cancel(errors.New("enough"))
	_, err = r.Read(make([]byte, 1))
	hosttest.WantError(t, err, "enough")
}
