package registry

import (
	"fmt"
	"os"

	"github.com/docker/cli/cli/config"
	"github.com/docker/cli/cli/config/configfile"
	"github.com/google/go-containerregistry/pkg/authn"
	"github.com/google/go-containerregistry/pkg/name"
)

// logins are files in the format of Docker's config.json.
type logins []*configfile.ConfigFile

func readLogins(paths []string) (logins, error) {
	var all logins
	for _, path := range paths {
		file, err := os.Open(path)
		if err != nil {
			return nil, fmt.Errorf("--registries-config: %w", err)
		}
		parsed, err := config.LoadFromReader(file)
		_ = file.Close()
		// The parser's message may quote a password.
		if err != nil || !parsed.ContainsAuth() {
			return nil, fmt.Errorf(`--registries-config: %s holds no login; give a file like Docker's config.json, {"auths": {"HOST": {"auth": "base64 of USER:PASSWORD"}}}`, path)
		}
		all = append(all, parsed)
	}
	return all, nil
}

// Resolve makes logins an authn.Keychain.
func (l logins) Resolve(target authn.Resource) (authn.Authenticator, error) {
	if len(l) == 0 {
		return authn.DefaultKeychain.Resolve(target)
	}
	keys := []string{target.String(), target.RegistryStr()}
	if target.RegistryStr() == name.DefaultRegistry {
		keys = append(keys, authn.DefaultAuthKey, "docker.io")
	}
	for _, file := range l {
		for _, key := range keys {
			found, err := file.GetAuthConfig(key)
			if err != nil {
				return nil, fmt.Errorf("look up the login for %s: %w", key, err)
			}
			login := authn.AuthConfig{Username: found.Username, Password: found.Password, IdentityToken: found.IdentityToken, RegistryToken: found.RegistryToken}
			if login != (authn.AuthConfig{}) {
				return authn.FromConfig(login), nil
			}
		}
	}
	return authn.Anonymous, nil
}

// Login returns the user and password for a registry's host:port. Both are empty if there is none.
func (c *Client) Login(host string) (user, password string, err error) {
	target, err := name.NewRegistry(host)
	if err != nil {
		return "", "", err
	}
	authenticator, err := c.logins.Resolve(target)
	if err != nil {
		return "", "", err
	}
	login, err := authenticator.Authorization()
	if err != nil {
		return "", "", err
	}
	return login.Username, login.Password, nil
}
