package reference

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
)

const generated = "<!-- Written by `make reference` from the code. Do not edit. -->\n\n"

// fieldsPage has a table for the top of the file, and one for each section of spec.
func fieldsPage(file, guide string, fields []field) string {
	var page strings.Builder
	fmt.Fprintf(&page, "%s# %s reference\n\n%s has the rules and examples. `[]` stands for each item of a list.\n"+
		"A field that **has no effect** is accepted. One that is **refused** is an error.\n", generated, file, guide)
	var top, sections []field
	for _, f := range fields {
		for _, child := range f.children {
			if len(child.children) > 0 {
				sections = append(sections, child)
			} else {
				top = append(top, child)
			}
		}
		f.children = nil
		top = append(top, f)
	}
	writeFields(&page, "Top level", sortedByPath(top))
	for _, f := range sections {
		writeFields(&page, string(f.path), flatten([]field{f}))
	}
	return page.String()
}

func sortedByPath(fields []field) []field {
	return slices.SortedFunc(slices.Values(fields), func(a, b field) int { return cmp.Compare(a.path, b.path) })
}

func writeFields(page *strings.Builder, title string, fields []field) {
	fmt.Fprintf(page, "\n## %s\n\n| Field | Type | Default | Meaning |\n|---|---|---|---|\n", title)
	for _, f := range fields {
		typ, preset, meaning := string(f.form), code(strings.Trim(string(f.preset), `"`)), f.meaning
		if f.values != nil {
			typ = code(strings.Join(f.values, "`, `"))
		} else if f.form == clusterConfig {
			typ = "[ClusterConfig](k0s-yaml.md)"
		}
		if f.list {
			typ = "list of " + typ
			if f.values == nil {
				typ += "s"
			}
		}
		if f.required {
			preset = "required"
		}
		for _, mark := range []string{noEffect, refused} {
			if rest, ok := strings.CutPrefix(meaning, mark); ok {
				meaning = "**" + mark + "**" + rest
			}
		}
		writeRow(page, code(string(f.path)), typ, preset, prose(meaning))
	}
}

func writeRow(page *strings.Builder, cells ...string) {
	for _, cell := range cells {
		fmt.Fprintf(page, "| %s ", strings.NewReplacer("|", `\|`, "\n", " ").Replace(cell))
	}
	page.WriteString("|\n")
}

func code(text string) string {
	if text == "" {
		return ""
	}
	return "`" + text + "`"
}

// prose keeps a word such as <data-dir> from being taken for HTML.
func prose(text string) string {
	parts := strings.Split(text, "`")
	for i := 0; i < len(parts); i += 2 {
		parts[i] = strings.ReplaceAll(parts[i], "<", `\<`)
	}
	return strings.Join(parts, "`")
}
