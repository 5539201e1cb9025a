package helm

import (
	"cmp"
	"encoding/base64"
	"regexp"
	"slices"
	"strings"

	"go.yaml.in/yaml/v3"

	"atoll.dev/atoll/api/helm/v1beta1"
)

const messageLimit = 1000

var secretKey = regexp.MustCompile(`(?i)pass|secret|token|key$|credential|dsn`)

// secretsIn returns what an error must not repeat: the password, and the values under keys that sound secret.
func secretsIn(spec v1beta1.Spec) []string {
	secrets := []string{statedSource(spec).Repository.Password}
	var collect func(node *yaml.Node, secret bool)
	collect = func(node *yaml.Node, secret bool) {
		if secret && node.Kind == yaml.ScalarNode && node.Tag != "!!bool" && node.Tag != "!!null" {
			secrets = append(secrets, node.Value)
		}
		for i, child := range node.Content {
			if node.Kind != yaml.MappingNode {
				collect(child, secret)
			} else if i%2 == 1 {
				collect(child, secret || secretKey.MatchString(node.Content[i-1].Value))
			}
		}
	}
	for documents := yaml.NewDecoder(strings.NewReader(spec.Values)); ; {
		var document yaml.Node
		if documents.Decode(&document) != nil {
			return secrets
		}
		collect(&document, false)
	}
}

// printable makes an error fit for the log and the status: one line, not too long, and without secrets.
func (w *work) printable(err error) string {
	text := strings.ReplaceAll(err.Error(), "context deadline exceeded", "the timeout has passed")
	// The longest first, as one may be part of another. The shortest would be found in any text.
	for _, secret := range slices.SortedFunc(slices.Values(w.secrets), func(a, b string) int { return cmp.Compare(len(b), len(a)) }) {
		if len(secret) >= 4 {
			text = strings.NewReplacer(secret, "<redacted>", base64.StdEncoding.EncodeToString([]byte(secret)), "<redacted>").Replace(text)
		}
	}
	text = strings.Join(strings.Fields(strings.ReplaceAll(text, "\n", "; ")), " ")
	if len(text) > messageLimit {
		text = strings.ToValidUTF8(text[:messageLimit], "") + "..."
	}
	return text
}
