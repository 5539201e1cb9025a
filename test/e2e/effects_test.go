package e2e

import (
	"encoding/json"
	"fmt"
	"reflect"
	"regexp"
	"slices"
	"strings"
	"testing"

	"atoll.dev/atoll/api/k0s/v1beta1"
	"atoll.dev/atoll/internal/lab"
)

// effect is a setting with a value other than its default, and how that shows in a running cluster.
type effect struct {
	// setting is a path below spec, with numbers for the items of lists, or a flag. "worker --flag" goes to the worker.
	setting string
	// value is YAML, or the flag's argument.
	value string
	shows sign
}

// sign fails until it is there.
type sign func(t *testing.T, r rig) error

// rig is what signs look at. w1 is the controller if that runs alone.
type rig struct {
	cluster
	w1, outsider host
}

// scene is a cluster that has a table of settings all at once. There are several, as some settings exclude others.
type scene struct {
	name    string
	effects []effect
	start   func(t *testing.T, s site, given settings) rig
}

// settings are those of a table, ready for use.
type settings struct {
	config             string
	controller, worker []string
}

func (s scene) settings() (given settings) {
	var fields []effect
	for _, e := range s.effects {
		switch flag, toWorker := strings.CutPrefix(e.setting, "worker "); {
		case toWorker:
			given.worker = append(given.worker, flag+"="+e.value)
		case strings.HasPrefix(flag, "--"):
			given.controller = append(given.controller, flag+"="+e.value)
		default:
			fields = append(fields, e)
		}
	}
	given.config = "spec: " + nest(fields)
	return given
}

// nest makes one YAML value of the paths' values.
func nest(fields []effect) string {
	if fields[0].setting == "" {
		return fields[0].value
	}
	var keys []string
	below := map[string][]effect{}
	for _, field := range fields {
		key, rest, _ := strings.Cut(field.setting, ".")
		if below[key] == nil {
			keys = append(keys, key)
		}
		below[key] = append(below[key], effect{setting: rest, value: field.value})
	}
	var parts []string
	for _, key := range keys {
		if parts = append(parts, key+": "+nest(below[key])); keys[0] == "0" {
			parts[len(parts)-1] = nest(below[key])
		}
	}
	if keys[0] == "0" {
		return "[" + strings.Join(parts, ", ") + "]"
	}
	return "{" + strings.Join(parts, ", ") + "}"
}

func scenes() []scene { return []scene{siteScene(), loneScene(), outsideScene(), preparedScene()} }

func TestEverySettingTakesEffect(t *testing.T) {
	t.Parallel()
	for _, s := range scenes() {
		t.Run(s.name, func(t *testing.T) {
			t.Parallel()
			r := s.start(t, newSite(t), s.settings())
			for _, e := range s.effects {
				t.Run(e.setting, func(t *testing.T) { eventually(t, func() error { return e.shows(t, r) }) })
			}
		})
	}
}

// TestNoSettingIsLeftOut holds the tables to the config's type and to the executable's flags.
func TestNoSettingIsLeftOut(t *testing.T) {
	t.Parallel()
	var covered []string
	for _, s := range scenes() {
		for _, e := range s.effects {
			// A whole item of a list only sets the scene.
			if setting := anyItem(strings.TrimPrefix(e.setting, "worker ")); !strings.HasSuffix(setting, ".0") {
				covered = append(covered, setting)
			}
		}
	}
	for _, row := range slices.Concat(notices, refusals) {
		covered = append(covered, anyItem(row.setting))
	}
	all := configLeaves(reflect.TypeFor[v1beta1.ClusterSpec](), "")
	h := newSite(t).host(t, lab.HostSpec{Name: "c1"})
	for _, daemon := range []string{"controller", "worker"} {
		for _, match := range regexp.MustCompile(`(?m)^ +(?:-\w, )?(--[\w-]+)`).FindAllStringSubmatch(h.atoll(t, daemon, "--help"), -1) {
			all = append(all, match[1])
		}
	}
	must(t, containing(strings.Join(all, " "), "backup.copies.s3.region", "--taints", "--single"))
	for _, setting := range all {
		if setting != "--help" && !slices.ContainsFunc(covered, func(row string) bool { return isWithin(setting, row) }) {
			t.Errorf("no table has %s", setting)
		}
	}
}

var listItem = regexp.MustCompile(`\.\d+\b|\[\d+]`)

// anyItem gives all items of a list one name.
func anyItem(path string) string { return listItem.ReplaceAllString(path, ".0") }

func isWithin(path, section string) bool { return strings.HasPrefix(path+".", section+".") }

// configLeaves lists the settings that hold no others.
func configLeaves(kind reflect.Type, path string) (leaves []string) {
	switch {
	case kind.Kind() == reflect.Pointer:
		return configLeaves(kind.Elem(), path)
	case kind.Kind() == reflect.Slice && kind.Elem().Kind() == reflect.Struct:
		return configLeaves(kind.Elem(), path+".0")
	case kind.Kind() != reflect.Struct || reflect.PointerTo(kind).Implements(reflect.TypeFor[json.Unmarshaler]()):
		return []string{path}
	}
	for field := range kind.Fields() {
		name, _, _ := strings.Cut(field.Tag.Get("json"), ",")
		leaves = append(leaves, configLeaves(field.Type, strings.Trim(fmt.Sprint(path, ".", name), "."))...)
	}
	return leaves
}
