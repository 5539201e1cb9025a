package support

import (
	"bytes"
	"encoding/json"
	"net/url"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"go.yaml.in/yaml/v3"

	"atoll.dev/atoll/api/k0s/v1beta1"
	"atoll.dev/atoll/internal/clusterfile"
)

const hidden = "REDACTED"

var (
	privateKey = regexp.MustCompile(`(?s)-----BEGIN [A-Z ]*PRIVATE KEY-----.*?-----END [A-Z ]*PRIVATE KEY-----`)
	// These are secrets wherever they stand: join, bootstrap and service-account tokens, age keys, and PEM in base64.
	selfEvident = regexp.MustCompile(`H4sI[\w+/=-]{40,}|\b[a-z0-9]{6}\.[a-z0-9]{16}\b|eyJ[\w-]{8,}\.[\w-]{8,}\.[\w-]+|AGE-SECRET-KEY-\w+|LS0tLS1CRUdJTi[\w+/=]+`)
	// Most lines have none of these, and are spared the slower search.
	suspicious = regexp.MustCompile(`(?i)pass|pwd|secret|token|credential|key|auth|bearer|login|sig|@|-u`)
)

// scrubber takes out the secrets that it has learnt, and all that looks like one.
type scrubber struct{ known []string }

func (s *scrubber) learn(secret string) {
	// Anything shorter would match by chance, and is found by its setting's name.
	if len(secret) >= 4 {
		quoted := strconv.Quote(secret)
		s.known = append(s.known, secret, quoted[1:len(quoted)-1], url.QueryEscape(secret))
		slices.SortFunc(s.known, func(a, b string) int { return len(b) - len(a) })
	}
}

// learnConfig learns each value that Redacted hides.
func (s *scrubber) learnConfig(config *v1beta1.ClusterConfig) {
	safe := texts(config.Redacted())
	for _, text := range texts(config) {
		if slices.Contains(safe, text) {
			continue
		}
		s.learn(text)
		if flag, value, _ := strings.Cut(text, "="); strings.HasPrefix(flag, "-") {
			s.learn(value)
		}
		if password := clusterfile.DataSourcePassword.FindStringSubmatch(text); password != nil {
			plain, _ := url.PathUnescape(password[1])
			s.learn(password[1])
			s.learn(plain)
		}
	}
}

// texts returns all strings in a config.
func texts(config *v1beta1.ClusterConfig) (found []string) {
	data, _ := json.Marshal(config)
	for decoder := json.NewDecoder(bytes.NewReader(data)); ; {
		next, err := decoder.Token()
		if err != nil {
			return found
		}
		if text, ok := next.(string); ok {
			found = append(found, text)
		}
	}
}

// scrubValues searches each value of a YAML text as it was before folding and quoting, which can split a secret.
func (s *scrubber) scrubValues(text string) string {
	var root yaml.Node
	if yaml.Unmarshal([]byte(text), &root) != nil || root.IsZero() {
		return text
	}
	for nodes := []*yaml.Node{&root}; len(nodes) > 0; nodes = append(nodes[1:], nodes[0].Content...) {
		if clean := s.scrub(nodes[0].Value); clean != nodes[0].Value {
			nodes[0].SetString(clean)
		}
	}
	clean, _ := yaml.Marshal(&root)
	return string(clean)
}

func (s *scrubber) scrub(text string) string {
	for _, secret := range s.known {
		text = strings.ReplaceAll(text, secret, hidden)
	}
	var clean strings.Builder
	for line := range strings.Lines(privateKey.ReplaceAllString(text, hidden)) {
		if line = selfEvident.ReplaceAllString(line, hidden); suspicious.MatchString(line) {
			line = clusterfile.MaskText(line, hidden)
		}
		clean.WriteString(line)
	}
	return clean.String()
}
