package leaninit

import (
	"testing"

	"atoll.dev/atoll/internal/leaninit/table"
)

func TestProgram(t *testing.T) {
	for _, tt := range []struct {
		args []string
		want string
	}{
		{[]string{"kubelet", "--config=x"}, "kubelet"},
		{[]string{"/usr/local/bin/k0s", "worker"}, table.Daemon},
		{[]string{"atoll", "controller", "--single"}, table.Daemon},
		{[]string{"atoll", "restore", "controller"}, "atoll"},
		{[]string{"kubectl", "controller"}, "kubectl"},
		{[]string{table.Daemon, "kubectl"}, ""},
		{nil, ""},
	} {
		if got := program(tt.args); got != tt.want {
			t.Errorf("%q is the program %q, want %q", tt.args, got, tt.want)
		}
	}
}

func TestUnneeded(t *testing.T) {
	needs, _ := table.New([]string{"one", "two"}, map[string]uint64{
		table.Key("os"): 3, table.Key("gopkg.in/yaml.v3"): 1, table.Key("k8s.io/api/core/v1"): 2,
	}).Of("two")
	tasks := []task{{function: "os.init"}, {function: "gopkg.in/yaml%2ev3.init.0"}, {function: "k8s.io/api/core/v1.init"}}
	if spared := unneeded(tasks, needs); len(spared) != 1 || spared[0].function != tasks[1].function {
		t.Errorf("spared are %v", spared)
	}
	if spared := unneeded(append(tasks, task{function: "example.test/new.init"}), needs); len(spared) > 0 {
		t.Errorf("beside an unknown package, spared are %v", spared)
	}
	if _, ok := table.Table("").Of(""); ok {
		t.Error("a build without a table has one")
	}
}
