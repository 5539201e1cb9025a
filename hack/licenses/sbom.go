package main

import (
	"cmp"
	"encoding/json"
	"net/url"
	"slices"
	"strings"

	"atoll.dev/atoll/internal/host/durable"
)

// A part is a component, as CycloneDX has it.
type part struct {
	Type    string `json:"type"`
	Name    string `json:"name"`
	Version string `json:"version"`
	URL     string `json:"purl"`
}

func newPart(kind, name, version string) part {
	return part{Type: "library", Name: name, Version: version, URL: "pkg:" + kind + "/" + name + "@" + url.QueryEscape(version)}
}

func (m module) part() part {
	switch {
	case m.Version == "":
		return part{} // atoll itself
	case m.Path == "Go":
		return newPart("golang", "stdlib", strings.TrimPrefix(m.Version, "go"))
	case m.Replace.Version != "":
		return newPart("golang", m.Replace.Path, m.Replace.Version)
	}
	return newPart("golang", m.Path, m.Version)
}

func (p systemPackage) part() part { return newPart("deb/"+p.vendor, p.name, p.version) }

// writeSBOM gives it no time and no serial number, so that it is the same for the same parts.
func writeSBOM(path, version string, notices []notice) error {
	var bom struct {
		Format      string `json:"bomFormat"`
		SpecVersion string `json:"specVersion"`
		Version     int    `json:"version"`
		Metadata    struct {
			Component part `json:"component"`
		} `json:"metadata"`
		Components []part `json:"components"`
	}
	bom.Format, bom.SpecVersion, bom.Version = "CycloneDX", "1.6", 1
	bom.Metadata.Component = part{Type: "application", Name: "atoll", Version: version, URL: "pkg:golang/atoll.dev/atoll"}
	for _, n := range notices {
		if n.of != (part{}) {
			bom.Components = append(bom.Components, n.of)
		}
	}
	slices.SortFunc(bom.Components, func(a, b part) int { return cmp.Compare(a.URL, b.URL) })
	bom.Components = slices.Compact(bom.Components)
	text, err := json.MarshalIndent(bom, "", "  ")
	if err != nil {
		return err
	}
	return durable.WriteFile(path, append(text, '\n'), 0o644)
}
