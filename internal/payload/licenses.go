package payload

import (
	"errors"
	"fmt"
	"io"

	"github.com/klauspost/compress/zstd"
)

// Licenses returns the licence notices of everything in the executable.
func Licenses() (string, error) {
	if usesHostPrograms {
		return "", errors.New("this executable is a distribution's build; its package has the licence notices")
	}
	file, err := openAsset(assets, "licenses.zst")
	if err != nil {
		return "", err
	}
	defer file.Close()
	decoder, err := zstd.NewReader(file)
	if err != nil {
		return "", err
	}
	defer decoder.Close()
	text, err := io.ReadAll(decoder)
	if err != nil {
		return "", fmt.Errorf("read the licence notices: %w", err)
	}
	return string(text), nil
}
