package v1beta1

import (
	"fmt"
	"strings"
	"testing"
)

func TestRedacted(t *testing.T) {
	config, findings := mustParse(t, fixture(t, "secrets.yaml"))
	before := mustMarshal(t, config)
	shown := mustMarshal(t, config.Redacted()) + fmt.Sprint(findings)
	if strings.Contains(shown, "hunter2") {
		t.Errorf("a secret is shown: %s", shown)
	}
	for _, harmless := range []string{"/etc/tokens.csv", "mysql://", "--debug", "--password=", "192.0.2.100/24"} {
		if !strings.Contains(shown, harmless) {
			t.Errorf("%q was hidden", harmless)
		}
	}
	wantEqual(t, "the original", mustMarshal(t, config), before)
	wantEqual(t, "a config without secrets", Default().Redacted(), Default())
}

func TestProblemsHoldNoSecrets(t *testing.T) {
	for _, spec := range []string{
		"storage: {kine: {dataSource: 'nats://u:hunter2@h'}}",
		"storage: {kine: {dataSource: 'hunter2://h'}}",
		"storage: {kine: {dataSource:postgres://u:hunter2@h}}",
		"storage: {kine: {extraArgs: {--endpoint=postgres://u:hunter2@h: }}}",
		"storage: {kine: {rawArgs: ['--password hunter2']}}",
		"storage: {type: 'postgres://u:hunter2@h'}",
		"storage: {etcd: {externalCluster: {etcdPrefix: a, endpoints: ['https://u:hunter2@h']}}}",
		"api: {externalAddress: 'https://u:hunter2@h'}",
		"extensions: {helm: {repositories: [{name: a, url: 'u:hunter2@h'}]}}",
		"extensions: {helm: {charts: [{name: a, chartname: a, namespace: a, values: 'a: *hunter2'}]}}",
		vrrp("virtualIPs: [192.0.2.9/24], authPass: hunter2hunter2"),
		backup("encryptTo: [AGE-SECRET-KEY-hunter2]"),
		s3At("https://u:hunter2@h"),
	} {
		problems := problemsOf("spec: {" + spec + "}")
		if len(problems) == 0 || strings.Contains(fmt.Sprint(problems), "hunter2") {
			t.Errorf("%s: got %v", spec, problems)
		}
	}
}
