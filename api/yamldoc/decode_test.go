package yamldoc_test

import (
	"encoding/json"
	"errors"
	"reflect"
	"strings"
	"testing"

	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"atoll.dev/atoll/api/yamldoc"
)

type site struct {
	Name    string            `json:"name,omitempty"`
	Server  server            `json:"server,omitzero"`
	Hosts   []host            `json:"hosts,omitempty"`
	Labels  map[string]string `json:"labels,omitempty"`
	Typed   json.RawMessage   `json:"typed,omitempty"`
	Untyped json.RawMessage   `json:"untyped,omitempty"`
}

type server struct {
	Port     int               `json:"port,omitempty"`
	Workers  uint8             `json:"workers,omitempty"`
	Secure   bool              `json:"secure,omitempty"`
	Ratio    float64           `json:"ratio,omitempty"`
	Timeout  metav1.Duration   `json:"timeout,omitzero"`
	Memory   resource.Quantity `json:"memory,omitzero"`
	Password string            `json:"password,omitempty"`
	Flags    map[string]string `json:"flags,omitempty"`
	Gates    map[string]bool   `json:"gates,omitempty"`
}

type host struct {
	Address string `json:"address,omitempty"`
	Port    int    `json:"port,omitempty"`
	Bastion *host  `json:"bastion,omitempty"`
}

var siteSchema = yamldoc.Schema{
	Raw:      map[yamldoc.Path]reflect.Type{"typed": reflect.TypeFor[host]()},
	Retired:  map[yamldoc.Path]string{"server.legacy": "has no effect"},
	FreeMaps: []yamldoc.Path{"labels"},
}

// read returns the decoded site as JSON, which is short to compare.
func read(t *testing.T, text string) (string, []yamldoc.Finding, error) {
	t.Helper()
	file, err := yamldoc.Load("f", []byte(text))
	if err != nil {
		return "", nil, err
	}
	var s site
	file.Single().Decode(&s, siteSchema)
	encoded, err := json.Marshal(s)
	if err != nil {
		t.Fatal(err)
	}
	findings, err := file.Result()
	return string(encoded), findings, err
}

func wantRead(t *testing.T, cases map[string]string) {
	t.Helper()
	for text, want := range cases {
		if got, findings, err := read(t, text); err != nil || len(findings) > 0 || got != want {
			t.Errorf("%q: got %s, %v, %v; want %s", text, got, findings, err, want)
		}
	}
}

// wantRefused expects exactly one problem, which starts as given.
func wantRefused(t *testing.T, cases map[string]string) {
	t.Helper()
	for text, want := range cases {
		_, _, err := read(t, text)
		invalid, ok := errors.AsType[*yamldoc.Error](err)
		if !ok || len(invalid.Problems) != 1 || !strings.HasPrefix(err.Error(), want) {
			t.Errorf("%.200q:\n got %v\nwant %s", text, err, want)
		}
	}
}

func TestValuesFollowTheirField(t *testing.T) {
	wantRead(t, map[string]string{
		"name: 1.10": `{"name":"1.10"}`,
		"name: no":   `{"name":"no"}`,
		"labels: {a: 0755, b: True, c: , 1: 2024-01-02}": `{"labels":{"1":"2024-01-02","a":"0755","b":"True","c":""}}`,
		"labels: {name: a, Name: b}":                     `{"labels":{"Name":"b","name":"a"}}`,
		"server: {gates: {Secure: off}}":                 `{"server":{"gates":{"Secure":false}}}`,
		`server: {port: "80", secure: "yes"}`:            `{"server":{"port":80,"secure":true}}`,
		"server: {port: 1_000, secure: ON}":              `{"server":{"port":1000,"secure":true}}`,
		"server: {port: 1e+03, ratio: .5}":               `{"server":{"port":1000,"ratio":0.5}}`,
		"server: {timeout: 90s, memory: 1Ki}":            `{"server":{"timeout":"1m30s","memory":"1Ki"}}`,
		"SERVER: {Port: 1}":                              `{"server":{"port":1}}`,
		"server:\nhosts: null\nname: ~":                  `{}`,
		"typed: {ADDRESS: 1.10, port: '2'}":              `{"typed":{"address":"1.10","port":2}}`,
		"untyped: {a: [1, '1', true, ~, 010]}":           `{"untyped":{"a":[1,"1",true,null,"010"]}}`,
		"hosts: [{bastion: {bastion: {port: 1}}}]":       `{"hosts":[{"bastion":{"bastion":{"port":1}}}]}`,
	})
}

func TestAnchors(t *testing.T) {
	wantRead(t, map[string]string{
		"x-port: &p 22\nserver: {port: *p}":                                      `{"server":{"port":22}}`,
		"hosts:\n- &h {address: a, port: 1}\n- {PORT: 2, <<: *h}":                `{"hosts":[{"address":"a","port":1},{"address":"a","port":2}]}`,
		"x-all: [&a {port: 1}, &b {port: 2, address: b}]\nhosts: [<<: [*a, *b]]": `{"hosts":[{"address":"b","port":1}]}`,
	})
	wantRefused(t, map[string]string{
		"x-note: text":                   `f:1: x-note: an "x-" key can only hold anchors`,
		"server:\n  x-a: &a 1":           "f:2: server.x-a: unknown key",
		"x-a: &a 1\nserver:\n  <<: *a":   "f:3: server.<<: can merge only sections",
		"x-a: &a\n  prot: 1\nserver: *a": `f:2: server.prot: unknown key; did you mean "port"?`,
	})
}

func TestWrongValues(t *testing.T) {
	wantRefused(t, map[string]string{
		"server:\n  port: http":     "f:2: server.port: is not a whole number",
		"server: {port: 1.5}":       "f:1: server.port: is not a whole number",
		"server: {port: 0644}":      "f:1: server.port: could be octal",
		"server: {port: 1e30}":      "f:1: server.port: is out of range",
		"server: {workers: 256}":    "f:1: server.workers: is out of range",
		"server: {workers: -1}":     "f:1: server.workers: is negative",
		"server: {secure: 1}":       "f:1: server.secure: is not a boolean",
		"server: {ratio: NaN}":      "f:1: server.ratio: is not a number",
		"server: {timeout: 30}":     "f:1: server.timeout: is not a duration",
		"server: {memory: lots}":    "f:1: server.memory: cannot be read",
		"server: {gates: {A: }}":    "f:1: server.gates.A: has no value",
		"server: [a]":               "f:1: server: must be a section, not a list",
		"server:\n  port:1":         "f:1: server: must be a section, not a single value",
		"server: {port: {a: 1}}":    "f:1: server.port: must be a single value, not a section",
		"name: [a]":                 "f:1: name: must be a single value, not a list",
		"name: {a: b}":              "f:1: name: must be text",
		"hosts: a":                  "f:1: hosts: must be a list",
		"hosts:\n- port: 1\n-\n":    "f:3: hosts[1]: is empty",
		"labels: {{ placeholder }}": "f:1: labels: a key must be a name",
		"just some words":           "f:1: must be a section",
	})
}

func TestWrongKeys(t *testing.T) {
	wantRefused(t, map[string]string{
		"server:\n  timout: 1s":          `f:2: server.timout: unknown key; did you mean "timeout"?`,
		"typed:\n  adress: a":            `f:2: typed.adress: unknown key; did you mean "address"?`,
		"hosts: [{colour: red}]":         "f:1: hosts[0].colour: unknown key; remove it, or use one of address, port, bastion",
		"server:\n  hosts: []":           "f:2: server.hosts: unknown key; it belongs at the top level",
		"server:\nport: 1":               "f:2: port: unknown key; it belongs under server",
		"hosts: []\nport: 1":             "f:2: port: unknown key; it belongs under hosts[]",
		"server:\n  flags:\n    port: 1": "f:3: server.flags.port: is indented too far; it belongs under server",
		"hosts:\n  name: a":              `f:1: hosts: must be a list; start each item on its own line with "- " (if "name" is just indented too far, it belongs at the top level)`,
		"name: a\n\nNAME: b":             "f:3: NAME: is given twice, first on line 1",
		"labels:\n  a: 1\n  a: 2":        "f:3: labels.a: is given twice, first on line 2",
		"untyped:\n- a: 1\n  a: 2":       "f:3: untyped[0].a: is given twice",
		"server: {port:1}":               `f:1: server.port...: unknown key; write "key: value"`,
	})
}

func TestNotices(t *testing.T) {
	for text, want := range map[string]string{
		"server:\n  Legacy: [1]": "f:2: server.Legacy: has no effect",
		"x-spare: &a {b: c}":     "f:1: x-spare: has no effect: no alias refers to its anchors",
	} {
		_, findings, err := read(t, text)
		if err != nil || len(findings) != 1 || findings[0].Kind != yamldoc.Notice || findings[0].String() != want {
			t.Errorf("%q: got %v, %v; want %s", text, findings, err, want)
		}
	}
}

func TestDecodeOverlaysAndReports(t *testing.T) {
	file, err := yamldoc.Load("f", []byte("outer:\n  Inner:\n    server:\n      port: x\n      secure:\n      pasword: a\n"))
	if err != nil {
		t.Fatal(err)
	}
	inner := file.Single().Get("outer").Get("inner")
	got := site{Name: "default", Server: server{Port: 1, Secure: true}}
	want := got
	inner.Decode(&got, siteSchema)
	if !reflect.DeepEqual(got, want) {
		t.Errorf("absent, null and wrong values changed the defaults: %+v", got)
	}
	if !inner.Has("server") || inner.Has("server.secure") || inner.Has("name") {
		t.Error("Has must be true only for values that are given")
	}
	inner.Report(yamldoc.Invalid, "server.port", "follows from the rejected value")
	inner.Report(yamldoc.Invalid, "server.password", "follows from the misspelt key")
	inner.Report(yamldoc.Invalid, "server.ratio", "is required")

	const wantErr = `f:3: outer.inner.server.ratio: is required
f:4: outer.inner.server.port: is not a whole number; write digits only
f:6: outer.inner.server.pasword: unknown key; did you mean "password"?`
	if _, err := file.Result(); err == nil || err.Error() != wantErr {
		t.Errorf("got:\n%v\nwant:\n%s", err, wantErr)
	}
}

func TestMessagesHoldNoValues(t *testing.T) {
	for _, text := range []string{
		"server:\n  password:hunter2",
		"server: {password:hunter2}",
		"server: {password=hunter2}",
		"server: {password hunter2}",
		"server:\n  password: *hunter2",
		"server:\n  password: !hunter2",
		"server:\n  password: &hunter2",
		"server:\n  password: @hunter2",
		"server:\n  password: 'hunter2",
		"server:\n  password: [hunter2]",
		"server:\n  password: {hunter2}",
		"server:\n  pasword: hunter2",
		"server:\n  port: 1\n    password:hunter2",
	} {
		if _, _, err := read(t, text); err == nil || strings.Contains(err.Error(), "hunter2") {
			t.Errorf("%q: got %v", text, err)
		}
	}
}
