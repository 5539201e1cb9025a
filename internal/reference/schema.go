package reference

import (
	"encoding/json"
	"slices"
	"strconv"
	"strings"
)

// schema is the part of JSON Schema draft 7 that is needed. Editors know that draft best.
type schema struct {
	Draft             string            `json:"$schema,omitempty"`
	Ref               string            `json:"$ref,omitempty"`
	Title             string            `json:"title,omitempty"`
	Description       string            `json:"description,omitempty"`
	Type              []string          `json:"type,omitempty"`
	Default           json.RawMessage   `json:"default,omitempty"`
	Enum              []json.RawMessage `json:"enum,omitempty"`
	Pattern           string            `json:"pattern,omitempty"`
	AnyOf             []schema          `json:"anyOf,omitempty"`
	Items             *schema           `json:"items,omitempty"`
	Required          []string          `json:"required,omitempty"`
	Properties        map[string]schema `json:"properties,omitempty"`
	PatternProperties map[string]schema `json:"patternProperties,omitempty"`
	Additional        *bool             `json:"additionalProperties,omitempty"`
	If                *schema           `json:"if,omitempty"`
	Then              *schema           `json:"then,omitempty"`
	Else              *schema           `json:"else,omitempty"`
	Definitions       map[string]schema `json:"definitions,omitempty"`
}

const draft = "http://json-schema.org/draft-07/schema#"

// The reader goes by a field's type and not by quotes, so it takes these texts too.
const (
	booleanText  = `^\s*([Tt][Rr][Uu][Ee]|[Ff][Aa][Ll][Ss][Ee]|[Yy]([Ee][Ss])?|[Nn][Oo]?|[Oo]([Nn]|[Ff][Ff]))\s*$`
	integerText  = `^\s*[-+]?([0-9][0-9_]*(\.[0-9]*)?([Ee][-+]?[0-9]+)?|0[XxOoBb][0-9A-Fa-f_]+)\s*$`
	durationText = `^\s*[-+]?(0|(([0-9]+\.?[0-9]*|\.[0-9]+)(ns|us|µs|μs|ms|s|m|h))+)\s*$`
	variableText = `\$[{A-Za-z_]`
)

func (s schema) encode() (string, error) {
	encoded, err := json.MarshalIndent(s, "", " ")
	return string(encoded) + "\n", err
}

func configSchema(config []field) schema {
	root := dialect{}.document(config, "#")
	root.Draft, root.Title = draft, "k0s.yaml"
	return root
}

// clusterSchema tells the documents of a cluster file apart by their group, or else by whether they have hosts.
func clusterSchema(cluster, config []field) schema {
	const clusterAt, configAt = "#/definitions/Cluster", "#/definitions/ClusterConfig"
	group := func(pattern string) *schema {
		return &schema{Properties: map[string]schema{"apiVersion": {Pattern: pattern}}}
	}
	named, withHosts := group(`^k0sctl`), group(`k0s`)
	named.Required, withHosts.Required = []string{"apiVersion"}, []string{"spec"}
	withHosts.Properties["spec"] = schema{Type: []string{"object"}, Required: []string{"hosts"}}
	d := dialect{variables: true}
	return schema{
		Draft: draft, Title: "k0sctl.yaml",
		If: &schema{AnyOf: []schema{*named, *withHosts}}, Then: &schema{Ref: clusterAt},
		Else: &schema{
			If: group(`^k0s\.k0sproject\.io`), Then: &schema{Ref: configAt},
			Else: &schema{Required: []string{"apiVersion", "kind"}},
		},
		Definitions: map[string]schema{"Cluster": d.document(cluster, clusterAt), "ClusterConfig": d.document(config, configAt)},
	}
}

// dialect says whether a variable may stand for any value.
type dialect struct{ variables bool }

func (d dialect) document(fields []field, pointer string) schema {
	root := d.value(field{form: section, children: fields}, pointer)
	root.PatternProperties = map[string]schema{"^[Xx]-": {Description: "Holds anchors."}}
	return root
}

// property describes a key of the section at the JSON pointer parent.
func (d dialect) property(f field, parent string) schema {
	var s schema
	switch pointer := parent + "/properties/" + f.key; {
	case strings.HasPrefix(f.meaning, refused):
		s.Enum = enum(nil, true)
	case f.form == nested:
		// Draft 7 ignores what stands beside a $ref.
		s.AnyOf = []schema{{Ref: parent}}
	case f.list:
		s = d.typed("", "array")
		s.Items = new(d.value(f, pointer+"/items"))
	default:
		s = d.value(f, pointer)
	}
	s.Description, s.Default = f.meaning, f.preset
	return s
}

func (d dialect) value(f field, pointer string) schema {
	scalar := schema{Type: []string{"string", "number", "boolean", "null"}}
	switch f.form {
	case text:
		if f.values == nil {
			return scalar
		}
		choice := schema{Enum: enum(f.values, !f.required && !f.list)}
		if d.variables {
			return schema{AnyOf: []schema{choice, {Type: []string{"string"}, Pattern: variableText}}}
		}
		return choice
	case boolean:
		return d.typed(booleanText, "boolean")
	case integer:
		return d.typed(integerText, "integer")
	case duration:
		return schema{AnyOf: []schema{d.typed(durationText), {Enum: []json.RawMessage{json.RawMessage("0")}}}}
	case timeout:
		return d.typed(durationText, "integer")
	case textMap:
		s := d.typed("", "object")
		s.PatternProperties = map[string]schema{".*": scalar}
		return s
	case object:
		return d.typed("", "object")
	case clusterConfig:
		return schema{AnyOf: []schema{{Ref: "#/definitions/ClusterConfig"}}}
	case section:
		return d.section(f, pointer)
	}
	return schema{}
}

func (d dialect) section(f field, pointer string) schema {
	s := d.typed("", "object")
	if slices.ContainsFunc(f.children, func(child field) bool { return child.key == f.shorthand && child.form == boolean }) {
		s = d.typed(booleanText, "object", "boolean")
	}
	s.Properties, s.Additional = map[string]schema{}, new(false)
	for _, child := range f.children {
		if s.Properties[child.key] = d.property(child, pointer); child.required {
			s.Required = append(s.Required, child.key)
		}
	}
	return s
}

// typed takes those types, null, and the texts that match a pattern, which may be empty for none.
func (d dialect) typed(pattern string, types ...string) schema {
	if d.variables {
		pattern = strings.TrimPrefix(pattern+"|"+variableText, "|")
	}
	if pattern != "" {
		types = append(types, "string")
	}
	return schema{Type: append(types, "null"), Pattern: pattern}
}

func enum(values []string, mayBeEmpty bool) []json.RawMessage {
	var all []json.RawMessage
	for _, value := range values {
		all = append(all, json.RawMessage(strconv.Quote(value)))
	}
	if mayBeEmpty {
		all = append(all, json.RawMessage(`""`), json.RawMessage("null"))
	}
	return all
}
