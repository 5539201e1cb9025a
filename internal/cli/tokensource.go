package cli

import (
	"errors"
	"fmt"
	"io"
	"os"
	"slices"
	"strings"
	"sync"
	"syscall"

	"atoll.dev/atoll/internal/cli/nodeflags"
	"atoll.dev/atoll/internal/pki/token"
)

var errTokenAsPath = errors.New("--token-file takes the path of a file, not the token itself")

func withoutToken(commandLine, positional []string) []string {
	shown := slices.Clone(commandLine)
	for i, arg := range shown {
		if slices.Contains(positional, arg) {
			shown[i] = "<token>"
		}
	}
	return shown
}

// tokenSource returns nil when there is no token. It reads nothing yet: a host that has joined may have no usable file.
func tokenSource(args []string, file string, role token.Role) (func() (token.Token, error), error) {
	texts := slices.Clone(args)
	if env := os.Getenv(nodeflags.TokenVariable); env != "" {
		texts = append(texts, env)
	}
	switch {
	case len(texts) > 1, len(texts) == 1 && file != "":
		return nil, nodeflags.ErrTwoTokens
	case len(texts) == 1:
		return func() (token.Token, error) { return token.Decode(texts[0], role) }, nil
	case file != "":
		// Once, as the file may be a pipe.
		return sync.OnceValues(func() (token.Token, error) { return readTokenFile(file, role) }), nil
	}
	return nil, nil
}

func readTokenFile(path string, role token.Role) (token.Token, error) {
	file, err := os.Open(path)
	if errors.Is(err, syscall.ENAMETOOLONG) || err != nil && strings.HasPrefix(path, "H4sI") {
		return token.Token{}, errTokenAsPath
	} else if err != nil {
		return token.Token{}, fmt.Errorf("cannot read --token-file: %w", err)
	}
	defer file.Close()
	text, err := io.ReadAll(io.LimitReader(file, token.MaxSize+1))
	if err != nil {
		return token.Token{}, fmt.Errorf("cannot read --token-file: %w", err)
	}
	t, err := token.Decode(string(text), role)
	if err != nil {
		return t, fmt.Errorf("%s: %w", path, err)
	}
	return t, nil
}
