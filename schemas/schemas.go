// Package schemas embeds the JSON Schemas of the config files, which `make reference` writes.
package schemas

import _ "embed" // for the two files

// K0s is the schema of k0s.yaml.
//
//go:embed k0s.schema.json
var K0s string

// K0sctl is the schema of k0sctl.yaml.
//
//go:embed k0sctl.schema.json
var K0sctl string
