package support

import (
	"strings"
	"testing"

	"atoll.dev/atoll/api/k0s/v1beta1"
	"atoll.dev/atoll/internal/host/hosttest"
)

var must = hosttest.Must

func TestScrubFindsSecretsByTheirLooks(t *testing.T) {
	for _, tt := range []struct{ line, secret string }{
		{"joining with _ now", "H4sIAAAAAAAC/" + strings.Repeat("aB3+", 20) + "=="},
		{"joining with _ now", "abc123.0123456789abcdef"},
		{"refused _ today", "eyJhbGciOiJub25lIn0.eyJzdWIiOiJ0ZXN0In0.c2ln"},
		{"read _ from a file", "AGE-SECRET-KEY-1QQQQQQQQ"},
		{"data: _", "LS0tLS1CRUdJTiBFQyBQUklWQVRF"},
		{"before\n_\nafter", "-----BEGIN EC PRIVATE KEY-----\nAAAA\n-----END EC PRIVATE KEY-----"},
		{"dial postgres://kine:_@db/kine: refused", "hunter2"},
		{"GET https://h/a?sig=_&part=1", "hunter2"},
		{"PGPASSWORD=_ psql", "hunter2"},
		{"pwd=_ user=me", "hunter2"},
		{`{"secretAccessKey":"_"}`, "hunter2"},
		{"Bearer _", "hunter2"},
		{"curl -u me:_ h", "hunter2"},
		{"docker login -p _", "hunter2"},
		{`msg="cannot read --token-file=/etc/token" node=worker.example.com key=/registry/pods`, ""},
	} {
		text := strings.Replace(tt.line, "_", tt.secret, 1)
		if got, want := new(scrubber).scrub(text), strings.Replace(tt.line, "_", hidden, 1); got != want {
			t.Errorf("got %q, want %q", got, want)
		}
	}
}

func TestScrubFindsTheConfigsSecretsAnywhere(t *testing.T) {
	config, _, err := v1beta1.Parse("", []byte(`spec:
  storage: {type: kine, kine: {dataSource: "postgres://kine:db%2Fword@db/kine", rawArgs: [--password=flagword]}}
  backup: {copies: {s3: {endpoint: "https://s3", bucket: archive, accessKeyID: me, secretAccessKey: 'flagword+"s3'}}}
  network: {controlPlaneLoadBalancing: {enabled: true, keepalived: {vrrpInstances: [{virtualIPs: [192.0.2.9/24], authPass: a}]}}}`))
	must(t, err)
	var s scrubber
	s.learnConfig(config)
	for _, secret := range []string{"db%2Fword", "db/word", "flagword", `flagword+"s3`, `flagword+\"s3`, "flagword%2B%22s3"} {
		if got := s.scrub("saw " + secret + " in archive"); got != "saw "+hidden+" in archive" {
			t.Errorf("%s: got %q", secret, got)
		}
	}
}
