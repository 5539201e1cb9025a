package clusterfile

import (
	"cmp"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"go.yaml.in/yaml/v3"

	"atoll.dev/atoll/api/yamldoc"
)

const redacted = "REDACTED"

// redactor replaces the secrets of a document, in place.
type redactor struct {
	// hide returns what takes the place of a secret.
	hide func(path []string, secret string) string
}

// spot is how the walk got to a node.
type spot struct {
	// path has keys and list indexes. shape has only keys, in lower case, each after a "/".
	path  []string
	shape string
	// secret covers everything below, and previous is the item before this one in a list.
	secret   bool
	previous string
}

// Free text that often holds secrets.
var secretShape = regexp.MustCompile(`(/hosts/files/data|/charts/values|/spec/values|/valuescontent|/patches/patch/content|/last-applied-configuration)$`)

func (r redactor) document(document *yaml.Node) {
	reached := map[*yaml.Node]bool{}
	var holders []*yaml.Node
	for _, root := range document.Content {
		rest := &yaml.Node{Kind: yaml.MappingNode}
		for pair := range slices.Chunk(root.Content, 2) {
			if root.Kind == yaml.MappingNode && yamldoc.HoldsAnchors(pair[0].Value, pair[1]) {
				holders = append(holders, pair[1])
			} else {
				rest.Content = append(rest.Content, pair...)
			}
		}
		if root.Kind != yaml.MappingNode {
			rest = root
		}
		r.walk(rest, spot{}, reached)
	}
	for _, holder := range holders {
		blankUnreached(holder, reached)
	}
	eachNode(document, func(n *yaml.Node, _ bool) {
		for _, comment := range []*string{&n.HeadComment, &n.LineComment, &n.FootComment} {
			spans := append(captured(*comment, secretsInText...), captured(*comment, blobInComment)...)
			*comment = replaceSpans(*comment, append(spans, envValues("", *comment)...), func(string) string { return redacted })
		}
	})
}

// blankUnreached hides values that nothing uses: only its use tells whether a value is a secret.
func blankUnreached(n *yaml.Node, reached map[*yaml.Node]bool) {
	if n.Kind == yaml.ScalarNode && !reached[n] {
		n.Value, n.Tag, n.Style = redacted, "!!str", 0
	}
	for i, below := range n.Content {
		if n.Kind != yaml.MappingNode || i%2 == 1 {
			blankUnreached(below, reached)
		}
	}
}

func (r redactor) walk(n *yaml.Node, at spot, reached map[*yaml.Node]bool) {
	switch n = cmp.Or(n.Alias, n); n.Kind {
	case yaml.ScalarNode:
		reached[n] = true
		r.scalar(n, at)
	case yaml.SequenceNode:
		below := at
		for i, item := range n.Content {
			below.path = append(slices.Clip(at.path), strconv.Itoa(i))
			text := cmp.Or(item.Alias, item).Value
			r.walk(item, below, reached)
			below.previous = text
		}
	case yaml.MappingNode:
		for pair := range slices.Chunk(n.Content, 2) {
			key := cmp.Or(pair[0].Alias, pair[0])
			reached[key] = true
			r.walk(pair[1], at.below(n, key.Value), reached)
		}
	}
}

func (at spot) below(section *yaml.Node, key string) spot {
	if key == "<<" {
		return at
	}
	below := spot{path: append(slices.Clip(at.path), key), shape: at.shape + "/" + strings.ToLower(key)}
	// A list may leave the kind of its items to its own.
	kind := child(section, "kind").Value
	below.secret = at.secret || secretShape.MatchString(below.shape) ||
		kind != "ConfigMap" && at.isObject() && (key == "data" || key == "stringData") ||
		key == "value" && secretKey.MatchString(child(section, "name").Value)
	return below
}

func (at spot) isObject() bool { return at.shape == "" || at.shape == "/items" }

func (r redactor) scalar(n *yaml.Node, at spot) {
	if n.Value == "" || n.ShortTag() == "!!null" {
		return
	}
	key := ""
	if len(at.path) > 0 {
		key = at.path[len(at.path)-1]
	}
	spans := captured(n.Value, secretsInText...)
	switch inEnvironment := strings.HasPrefix(at.shape, "/spec/hosts/environment/") || strings.Contains(at.shape, "/envvars/"); {
	case at.secret, inEnvironment && !HarmlessVariable(key, n.Value),
		secretKey.MatchString(key) && n.ShortTag() != "!!bool",
		secretFlag.MatchString(at.previous) && !strings.HasPrefix(n.Value, "--"):
		spans = []span{{0, len(n.Value)}}
	case strings.EqualFold(key, "dataSource"):
		spans = append(spans, captured(n.Value, DataSourcePassword)...)
	case strings.HasSuffix(at.shape, "/installflags"):
		spans = append(spans, envValues(at.previous, n.Value)...)
	}
	if value := replaceSpans(n.Value, spans, func(secret string) string { return r.hide(at.path, secret) }); value != n.Value {
		// In quotes, any text can take the place again.
		if n.ShortTag() == "!!str" && !strings.Contains(value, "\n") {
			n.Style = yaml.DoubleQuotedStyle
		}
		n.Value, n.Tag = value, "!!str"
	}
}
