package main

import "strings"

// A notice is one licence, copyright or NOTICE file, and what it is about.
type notice struct {
	subject, text string
	// of is zero for a text that others only refer to.
	of part
}

const preamble = `atoll is under the Apache License 2.0. It bundles the unmodified software below, each part under its own terms.

A Go module's source is at the path and version given: "go mod download PATH@VERSION" fetches it.
A system package's source is in the distribution named: "apt-get source NAME=VERSION" fetches it.
`

// render gives each distinct text once, after all that it applies to.
func render(notices []notice) string {
	var texts []string
	subjects := map[string][]string{}
	for _, n := range notices {
		text := strings.Trim(n.text, "\r\n")
		if subjects[text] == nil {
			texts = append(texts, text)
		}
		subjects[text] = append(subjects[text], n.subject)
	}
	rule := strings.Repeat("=", 80)
	lines := []string{preamble}
	for _, text := range texts {
		lines = append(lines, rule, strings.Join(subjects[text], "\n"), rule, "", text, "")
	}
	return strings.Join(lines, "\n")
}
