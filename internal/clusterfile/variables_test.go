package clusterfile

import (
	"strings"
	"testing"
)

func TestSubstitution(t *testing.T) {
	env := variables{"A": "a", "EMPTY": "", "ODD": "x #\"y\\n$A", "LINES": "1\n2", "INDENTED": "1\n        2", "QUOTED": `"q"`}
	for written, want := range map[string]string{
		"$A-${A}b":                           "a-ab",
		"$$A $1 ${1} $(b) $":                 "$A $1 ${1} $(b) $",
		"${U:-d} ${EMPTY:-d} ${A:-d}":        "d d a",
		"x${EMPTY-d}${U-d}${U:-}":            "xd",
		"${A:+y}${EMPTY:+n}${EMPTY+y}${U+n}": "yy",
		"${U:=d} $U":                         "d d",
		"${U:-<${V:-$A}>}":                   "<a>",
		"${A:?needed}":                       "a",
		"a # $UNSET ${U:?no} ${ ${U:=b}":     "a",
		"$ODD":                               env["ODD"],
		`"$ODD"`:                             env["ODD"],
		"'$LINES'":                           "1\n2",
		"$QUOTED":                            "q",
		"|\n        # $A\n        $LINES":    "# a\n1\n2\n",
		"|\n        $INDENTED":               "1\n2\n",
	} {
		f, err := loadText(minimal+"    files:\n    - dst: f\n      data: "+written+"\n", env)
		if err != nil {
			t.Errorf("%s: %v", written, err)
		} else if got := f.Cluster.Spec.Hosts[0].Files[0].Data; got != want || len(f.Notices) > 0 {
			t.Errorf("%s: got %q and %v, want %q", written, got, f.Notices, want)
		}
	}
}

func TestVariablesThatHoldYAML(t *testing.T) {
	env := variables{"FLAGS": "[--debug, --verbose]", "TWO": "a, b", "HOSTS": "- role: worker\n    ssh: {address: w1}\n    dataDir: /data"}
	text := minimal + "    installFlags: $FLAGS\n    hooks: {apply: {after: [$TWO]}}\n  $HOSTS\n"
	hosts := must(loadText(text, env))(t).Cluster.Spec.Hosts
	if len(hosts) != 2 || len(hosts[0].InstallFlags) != 2 || len(hosts[0].Hooks.Apply.After) != 2 || hosts[1].DataDir != "/data" {
		t.Errorf("got %+v", hosts)
	}
	env["HOSTS"] += "\n    rest: true"
	_, err := loadText(text+"    hostname: a_b\n", env)
	wantLines(t, err, "standard input:9: spec.hosts[1].rest", "standard input:10: spec.hosts[1].hostname")
}

func TestUnsetVariables(t *testing.T) {
	f := must(loadText(minimal+"    hostname: a$SUFFIX\n", nil))(t)
	if len(f.Notices) != 1 || !strings.HasPrefix(f.Notices[0].String(), "standard input:7: the variable SUFFIX is not set") {
		t.Errorf("got %v", f.Notices)
	}
	_, err := loadText(strings.Replace(minimal, "c1", "$ADDRESS", 1), nil)
	wantLines(t, err, "standard input:6: the variable ADDRESS is not set", "standard input:6: spec.hosts[0].ssh.address: is required")
	_, err = loadText(minimal+"    hostname: ${NAME:?name the host}\n    os: ${A%b}\n    dataDir: ${A\n", nil)
	wantLines(t, err, "standard input:7: the variable NAME is not set: name the host", `standard input:8: "${" starts no known form`, "standard input:9:")
}
