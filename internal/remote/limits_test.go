package remote

import (
	"testing"

	"atoll.dev/atoll/internal/host/hosttest"
	"atoll.dev/atoll/internal/remote/hostkeys"
)

func TestEndlessFilesOfKeys(t *testing.T) {
	_, err := new(authenticator).signerFor("/dev/zero", nil)
	hosttest.WantError(t, err, "larger than 1 MiB")
	_, err = hostkeys.Policy{UserFiles: []string{"/dev/zero"}}.Algorithms()
	hosttest.WantError(t, err, "larger than 128 MiB")
}
