// Package manual checks that the links in README.md and docs/ lead somewhere, and that the README reaches every page.
package manual

import (
	"fmt"
	"io/fs"
	"maps"
	"net/url"
	"os"
	"path"
	"regexp"
	"slices"
	"strings"
	"testing"
	"testing/fstest"
)

const (
	readme = "README.md"
	// contents is the anchor of the README's section whose table lists the pages.
	contents = "manual"
)

var (
	fence      = regexp.MustCompile("^\\s*(`{3,}|~{3,})")
	heading    = regexp.MustCompile(`^#{1,6}\s+(.*?)\s*$`)
	codeSpan   = regexp.MustCompile("``.+?``|`[^`]*`")
	inlineLink = regexp.MustCompile(`\]\(([^)\s]*)(?:\s+"[^"]*")?\)`)
	definition = regexp.MustCompile(`^\[[^\]]+\]:\s+(\S+)`)
	notInSlug  = regexp.MustCompile(`[^\pL\pN _-]`)
)

type link struct {
	target  string
	line    int
	section string
	inTable bool
}

type page struct {
	anchors map[string]bool
	links   []link
}

// addAnchor names a heading as GitHub does, which numbers the repeats.
func (p *page) addAnchor(title string) string {
	slug := notInSlug.ReplaceAllString(strings.ToLower(inlineLink.ReplaceAllString(title, "")), "")
	slug = strings.ReplaceAll(slug, " ", "-")
	anchor := slug
	for n := 1; p.anchors[anchor]; n++ {
		anchor = fmt.Sprintf("%s-%d", slug, n)
	}
	p.anchors[anchor] = true
	return anchor
}

func parse(text string) page {
	p := page{anchors: map[string]bool{}}
	var openFence, section string
	for i, line := range strings.Split(text, "\n") {
		mark := fence.FindStringSubmatch(line)
		if openFence != "" {
			if mark != nil && strings.HasPrefix(mark[1], openFence) {
				openFence = ""
			}
			continue
		}
		if mark != nil {
			openFence = mark[1]
			continue
		}
		if title := heading.FindStringSubmatch(line); title != nil {
			section = p.addAnchor(title[1])
		}
		prose := codeSpan.ReplaceAllString(line, "")
		for _, match := range append(inlineLink.FindAllStringSubmatch(prose, -1), definition.FindAllStringSubmatch(prose, -1)...) {
			p.links = append(p.links, link{target: match[1], line: i + 1, section: section, inTable: strings.HasPrefix(line, "|")})
		}
	}
	return p
}

func readPages(t *testing.T, repository fs.FS) map[string]page {
	t.Helper()
	pages := map[string]page{}
	for _, root := range []string{readme, "docs"} {
		err := fs.WalkDir(repository, root, func(name string, _ fs.DirEntry, err error) error {
			if err != nil || path.Ext(name) != ".md" {
				return err
			}
			text, err := fs.ReadFile(repository, name)
			pages[name] = parse(string(text))
			return err
		})
		if err != nil {
			t.Fatal(err)
		}
	}
	return pages
}

// follow returns the file that a link on the page from leads to, or nothing if it leaves the repository.
func follow(repository fs.FS, pages map[string]page, from, target string) (string, error) {
	address, err := url.Parse(target)
	if err != nil || address.Scheme != "" || address.Host != "" {
		return "", err
	}
	file := from
	if address.Path != "" {
		file = path.Join(path.Dir(from), address.Path)
	}
	if _, err := fs.Stat(repository, file); err != nil {
		return "", fmt.Errorf("there is no file %s", file)
	}
	if to, isPage := pages[file]; isPage && address.Fragment != "" && !to.anchors[address.Fragment] {
		return file, fmt.Errorf("%s has no heading #%s", file, address.Fragment)
	}
	return file, nil
}

func faults(t *testing.T, repository fs.FS) []string {
	t.Helper()
	pages := readPages(t, repository)
	names := slices.Sorted(maps.Keys(pages))
	listed := map[string]bool{readme: true}
	var found []string
	for _, name := range names {
		for _, l := range pages[name].links {
			file, err := follow(repository, pages, name, l.target)
			if err != nil {
				found = append(found, fmt.Sprintf("%s:%d: %v", name, l.line, err))
			}
			if name == readme && l.section == contents && l.inTable {
				listed[file] = true
			}
		}
	}
	for _, name := range names {
		if !listed[name] {
			found = append(found, name+" is not in the README's table of the manual")
		}
	}
	return found
}

func TestManual(t *testing.T) {
	for _, fault := range faults(t, os.DirFS("../..")) {
		t.Error(fault)
	}
}

func TestFaultsAreFound(t *testing.T) {
	file := func(lines ...string) *fstest.MapFile { return &fstest.MapFile{Data: []byte(strings.Join(lines, "\n"))} }
	got := faults(t, fstest.MapFS{
		readme: file("| [outside the manual](docs/sub/b.md) |", "## Manual", "| [a](docs/a.md) |", "[outside the table](docs/sub/b.md)"),
		"docs/a.md": file(
			"# The `k0s.yaml`'s [keys](https://example.com)", "## Twice", "## Twice",
			"[good](#the-k0syamls-keys) [good](#twice-1) [good](sub) `[code](gone.md)`",
			"```sh", "# comment", "[code](gone.md)", "```",
			"[bad](#comment) [`bad`](gone.md)",
		),
		"docs/sub/b.md": file("[good](../a.md#twice)", "[bad]: ../a.md#twice-2"),
	})
	want := []string{
		"docs/a.md:9: docs/a.md has no heading #comment",
		"docs/a.md:9: there is no file docs/gone.md",
		"docs/sub/b.md:2: docs/a.md has no heading #twice-2",
		"docs/sub/b.md is not in the README's table of the manual",
	}
	if !slices.Equal(got, want) {
		t.Errorf("got:\n%s\nwant:\n%s", strings.Join(got, "\n"), strings.Join(want, "\n"))
	}
}
