package nodeflags

import (
	"slices"
	"strings"
	"testing"

	"atoll.dev/atoll/internal/host/hosttest"
)

func TestNormalInstallArgs(t *testing.T) {
	for given, want := range map[string]string{
		"worker": "worker",
		"server --single -d -c /etc//my.yaml --force --start -e A=b": "controller --config=/etc/my.yaml --debug=true --single=true",
		"controller --enable-worker=1 --no-taints=false":             "controller --enable-worker=true --no-taints=false",
		"worker --labels z=1,a=2 --taints a:NoSchedule --labels=m=3": "worker --labels=z=1,a=2 --labels=m=3 --taints=a:NoSchedule",
		"worker --data-dir=/a --data-dir /b/ -l kubelet=2":           "worker --data-dir=/b --logging=kubelet=2",
	} {
		got, err := NormalInstallArgs(strings.Fields(given))
		if err != nil || !slices.Equal(got, strings.Fields(want)) {
			t.Errorf("%s gave %q, %v; want %s", given, got, err, want)
		}
		if again, err := NormalInstallArgs(got); err != nil || !slices.Equal(again, got) {
			t.Errorf("%q became %q, %v", got, again, err)
		}
	}
}

func TestNormalInstallArgsRefusals(t *testing.T) {
	for given, want := range map[string][]string{
		"":                                    {"controller or worker"},
		"node":                                {`"node"`},
		"worker --single":                     {"unknown flag: --single", "install worker --help"},
		"worker --taints=a --iptables-mode=x": {"--taints", "--iptables-mode"},
		"worker --token-file token":           {"--token-file", "absolute"},
		"worker -e 1A=b":                      {"--env"},
		"controller --single true":            {"must be a join token"},
		"controller -c - --init-only":         {"standard input", "--init-only"},
		"controller --disable-components=x":   {"--disable-components"},
		"controller --feature-gates=Odd=true": {"Odd"},
	} {
		_, err := NormalInstallArgs(strings.Fields(given))
		hosttest.WantError(t, err, want...)
	}
}
