package proxmoxsim

import (
	"encoding/json"
	"fmt"
	"os"
	"regexp"
	"slices"
	"strconv"
	"strings"
)

// schema is that of Proxmox's API viewer, with its endpoints by path and then by method.
type schema struct {
	Endpoints map[string]map[string]struct {
		AllowToken int
		Parameters struct{ Properties map[string]parameter }
	}
}

type parameter struct {
	Type, Pattern    string
	Optional         json.RawMessage
	Minimum, Maximum json.Number
	MaxLength        int
	Enum             []json.RawMessage
	// Format is a name, or for a property string its keys.
	Format json.RawMessage
}

func readSchema(path string) (*schema, error) {
	data, err := os.ReadFile(path)
	s := &schema{}
	if err == nil {
		err = json.Unmarshal(data, s)
	}
	if err != nil || len(s.Endpoints) == 0 {
		return nil, fmt.Errorf("%s: %s has no endpoints: %w", SchemaVariable, path, err)
	}
	return s, nil
}

var index = regexp.MustCompile(`\d+$`)

func (s *schema) check(c Call) (violations []string) {
	violate := func(format string, args ...any) {
		violations = append(violations, c.Method+" "+c.Route+": "+fmt.Sprintf(format, args...))
	}
	endpoint, known := s.Endpoints[c.Route][c.Method]
	if !known || endpoint.AllowToken == 0 {
		violate("the schema has no such call for a token")
		return violations
	}
	for name, p := range endpoint.Parameters.Properties {
		if _, given := c.Parameters[name]; !given && p.Optional == nil {
			violate("%s is missing", name)
		}
	}
	for name, value := range c.Parameters {
		p, known := endpoint.Parameters.Properties[name]
		if !known {
			p, known = endpoint.Parameters.Properties[index.ReplaceAllString(name, "[n]")]
		}
		if !known {
			violate("%s is not a parameter", name)
		} else if !p.allows(value) {
			violate("%s cannot be %q", name, value)
		}
	}
	return violations
}

func (p parameter) allows(value string) bool {
	n, notInteger := strconv.ParseInt(value, 10, 64)
	least, noLeast := p.Minimum.Int64()
	most, noMost := p.Maximum.Int64()
	// Some patterns are in Perl's dialect.
	pattern, _ := regexp.Compile("^(?:" + p.Pattern + ")$")
	var keys map[string]parameter
	switch {
	case p.Type == "boolean":
		return value == "0" || value == "1"
	case p.Type == "integer":
		return notInteger == nil && (noLeast != nil || n >= least) && (noMost != nil || n <= most)
	case p.MaxLength > 0 && len(value) > p.MaxLength, p.Pattern != "" && pattern != nil && !pattern.MatchString(value):
		return false
	case p.Enum != nil:
		return slices.ContainsFunc(p.Enum, func(one json.RawMessage) bool { return string(one) == strconv.Quote(value) })
	case json.Unmarshal(p.Format, &keys) == nil:
		for part := range strings.SplitSeq(value, ",") {
			key, text, named := strings.Cut(part, "=")
			if inner, known := keys[key]; named && (!known || !inner.allows(text)) {
				return false
			}
		}
	}
	return true
}
