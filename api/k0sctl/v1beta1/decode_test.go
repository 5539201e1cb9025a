package v1beta1

import (
	"errors"
	"slices"
	"strings"
	"testing"

	"atoll.dev/atoll/api/yamldoc"
)

// decode reads the inside of a spec, and returns its problems before its notices.
func decode(t *testing.T, spec string) (*Cluster, []yamldoc.Finding) {
	t.Helper()
	file, err := yamldoc.Load("c.yaml", []byte("apiVersion: "+APIVersion+"\nkind: Cluster\nspec: {"+spec+"}"))
	if err != nil {
		t.Fatalf("%s: %v", spec, err)
	}
	cluster, _ := Decode(file.Single(), Surroundings{KubernetesMinor: "1.37", CheckInstallArgs: func(args []string) error {
		if slices.Contains(args, "--bogus") || slices.Contains(args, "--enable-dynamic-config=true") {
			return errors.New("install refuses this")
		}
		return nil
	}})
	findings, err := file.Result()
	if refusal, ok := errors.AsType[*yamldoc.Error](err); ok {
		findings = append(refusal.Problems, findings...)
	}
	return cluster, findings
}

func within(format string) func(string) string {
	return func(inner string) string { return strings.Replace(format, "_", inner, 1) }
}

const (
	c1 = "{role: controller, ssh: {address: c1}}"
	c2 = "{role: controller, ssh: {address: c2}}"
	c3 = "{role: controller, ssh: {address: c3}}"
)

var (
	hosts      = within("hosts: [_]")
	controller = within(hosts("{role: controller, ssh: {address: c1}, _}"))
	second     = within(hosts(c1 + ", {_}"))
	worker     = within(second("role: worker, ssh: {address: w1}, _"))
	sshBlock   = within(second("role: worker, ssh: {_}"))
	withFlags  = within(worker("installFlags: [_]"))
	withFile   = within(worker("files: [{_}]"))
	options    = within(hosts(c1) + ", options: {_}")
	k0sBlock   = within(hosts(c1) + ", k0s: {_}")
	twoWith    = within(hosts(c1+","+c2) + ", k0s: {config: {spec: {_}}}")
)

type rule struct{ spec, at, says string }

func checkRules(t *testing.T, kind yamldoc.Kind, rules []rule) {
	t.Helper()
	for _, r := range rules {
		_, got := decode(t, r.spec)
		if len(got) != 1 || got[0].Kind != kind || !strings.HasSuffix(string(got[0].Path), r.at) || !strings.Contains(got[0].Message, r.says) {
			t.Errorf("%s:\n got %v\nwant %s at %s: %s", r.spec, got, kind, r.at, r.says)
		}
	}
}

func TestRefusals(t *testing.T) {
	checkRules(t, yamldoc.Invalid, []rule{
		{"", "spec.hosts", "is required"},
		{hosts("{role: worker, ssh: {address: a}}"), "spec.hosts", "no controller"},
		{hosts("{role: controller, reset: true, ssh: {address: a}}, {role: worker, ssh: {address: b}}"), "spec.hosts", "no controller"},
		{hosts("{role: controler, ssh: {address: a}}"), "role", `did you mean "controller"`},
		{second("ssh: {address: a}"), "role", "is required"},
		{second("role: single, ssh: {address: a}"), "hosts[1].role", "no other host"},
		{second("role: worker"), "hosts[1]", "no way to reach"},
		{second("role: worker, localhost: false"), "hosts[1]", "no way to reach"},
		{second("role: worker, winrm: {address: a}"), "winRM", "Windows"},
		{second("role: worker, shh: {address: a}"), "shh", `did you mean "ssh"`},
		{worker("os: windows"), "os", "Windows"},
		{worker("localhost: true"), "localhost", "has ssh too"},
		{worker("noTaints: true"), "noTaints", "controller+worker"},
		{controller("installFlags: [--no-taints]"), "noTaints", "controller+worker"},
		{sshBlock("user: a"), "ssh.address", "is required"},
		{sshBlock("address: C1, port: 22"), "ssh.address", "spec.hosts[0] has the same"},
		{sshBlock("address: 'root@a'"), "address", "only an IP address or a name"},
		{sshBlock("address: 'a:22'"), "address", "only an IP address or a name"},
		{sshBlock("address: -a"), "address", `starts with "-"`},
		{sshBlock("address: a, port: 70000"), "port", "out of range"},
		{sshBlock("address: a, hostKey: 'SHA256:abc'"), "hostKey", "not a public key"},
		{sshBlock("address: a, bastion: {user: b}"), "bastion.address", "is required"},
		{second("role: worker, openSSH: {address: a, options: {a b: c}}"), "options.a...", "ssh option"},
		{hosts("{role: controller, localhost: true}, {role: worker, localhost: {enabled: true}}"), "localhost", "has the same"},
		{hosts("{role: controller, ssh: {address: a}, hostname: n}, {role: worker, ssh: {address: b}, installFlags: [--kubelet-extra-args=--hostname-override=n]}"), "hostname", "same name"},
		{hosts("{role: controller, ssh: {address: a}, privateAddress: 192.0.2.1}, {role: worker, ssh: {address: b}, privateAddress: 192.0.2.1}"), "privateAddress", "same private"},
		{worker("hostname: a_b"), "hostname", "cannot name a node"},
		{worker("privateAddress: 192.0.2.1/24"), "privateAddress", "not an IP address"},
		{worker("privateAddress: 127.0.0.1"), "privateAddress", "others can reach"},
		{worker("privateAddress: 10.96.0.9"), "privateAddress", "inside 10.96.0.0/12"},
		{worker("privateInterface: 192.0.2.1"), "privateInterface", "is an address"},
		{worker("dataDir: data"), "dataDir", "absolute"},
		{worker("dataDir: /var/lib/"), "dataDir", "belongs to the system"},
		{worker("useExistingK0s: true, uploadBinary: true"), "useExistingK0s", "excludes"},
		{worker("k0sBinaryPath: a, k0sDownloadURL: 'https://a/b'"), "k0sDownloadURL", "one source"},
		{worker("k0sDownloadURL: 'ftp://a/b'"), "k0sDownloadURL", "https://"},
		{worker("k0sInstallPath: /opt/bin/"), "k0sInstallPath", "directory"},
		{worker("environment: {1A: b}"), "environment.1A", "name a variable"},
		{worker(`environment: {A: "b\nc"}`), "environment.A", "line break"},
		{worker("hooks: {aply: {before: [a]}}"), "aply", `did you mean "apply"`},
		{worker("hooks: {apply: {pre: [a]}}"), "pre", "before, after"},
		{worker("hooks: {connect: {before: [a]}}"), "connect.before", `write "after"`},
		{withFlags("debug"), "installFlags[0]", "not a flag"},
		{withFlags(`--debug, '--labels="a'`), "installFlags[1]", "nothing closes"},
		{withFlags("--data-dir"), "installFlags[0]", "needs a path"},
		{withFlags("--token-file=t"), "installFlags[0]", "absolute"},
		{withFlags("-c /k0s.yaml"), "installFlags[0]", "for controllers"},
		{withFlags("--single=maybe"), "installFlags[0]", "switch"},
		{withFlags("--env=a-b=c"), "installFlags[0]", "name a variable"},
		{withFlags("--kubelet-extra-args=--node-ip=a"), "installFlags[0]", "not an address"},
		{worker("privateAddress: 192.0.2.1, installFlags: [--kubelet-extra-args=--node-ip=192.0.2.2]"), "installFlags[0]", "one address"},
		{withFlags("--bogus"), "hosts[1].installFlags", "install refuses"},
		{k0sBlock("dynamicConfig: true"), "dynamicConfig", "install refuses"},
		{controller("installFlags: [--enable-dynamic-config]"), "installFlags[0]", "install refuses"},
		{withFile("dst: a"), "src", "is required"},
		{withFile("data: a"), "dst", "is required"},
		{withFile("src: a, data: a, dst: a"), "data", "src too"},
		{withFile("src: 'https://a/'"), "dst", "no file name"},
		{withFile("src: a, dst: /etc/"), "dst", "dstDir"},
		{withFile("src: a, dst: /etc/a, dstDir: /opt"), "dst", "outside dstDir"},
		{withFile("src: a, user: 'a:b'"), "user", "group"},
		{withFile("src: a, perm: rwx"), "perm", "not a file mode"},
		{withFile("src: a, perm: 0999"), "perm", "not a file mode"},
		{withFile("src: a, perm: 511"), "perm", "write 0511 or 0777"},
		{withFile("src: a, dirPerm: 123"), "dirPerm", "odd mode"},
		{options("evictTaint: {enabled: true, effect: NoExec}"), "effect", "not known"},
		{options("evictTaint: {enabled: true, taint: 'a=b:NoExecute'}"), "taint", "holds an effect"},
		{options("evictTaint: {enabled: true, taint: 'a b'}"), "taint", "not a taint"},
		{options("drain: {podSelector: 'a b c'}"), "podSelector", "selector"},
		{options("drain: {timeout: -1s}"), "timeout", "negative"},
		{options("concurrency: {uploads: -1}"), "uploads", "negative"},
		{options("concurrency: {workerDisruptionPercent: 101}"), "Percent", "0 to 100"},
		{k0sBlock("version: v1.36.2+k0s.0"), "version", "asks for Kubernetes 1.36"},
		{k0sBlock("version: latest"), "version", "not a version"},
		{k0sBlock("config: {spec: {api: {sanz: []}}}"), "spec.k0s.config.spec.api.sanz", `did you mean "sans"`},
		{twoWith("storage: {type: kine}"), "spec.storage", "SQLite"},
		{twoWith("api: {address: 192.0.2.1}"), "api.address", "there are 2"},
		{twoWith("storage: {etcd: {extraArgs: {name: a}}}"), "extraArgs.name", "one name"},
		{controller("privateAddress: 192.0.2.2") + ", k0s: {config: {spec: {api: {address: 192.0.2.1}}}}", "api.address", "not the controller's"},
	})
}

func TestNotices(t *testing.T) {
	checkRules(t, yamldoc.Notice, []rule{
		{worker("os: debian"), "os", "no effect"},
		{worker("hostname: W1"), "hostname", "named w1"},
		{worker("dataDir: /a, installFlags: [--data-dir=/b]"), "dataDir", "replaces it"},
		{withFlags("--force"), "installFlags[0]", "no effect"},
		{controller("installFlags: [--enable-worker]"), "installFlags[0]", "controller+worker"},
		{withFile("src: a, perm: 420"), "perm", "decimal form of 0644"},
		{options("evictTaint: {effect: NoSchedule}"), "evictTaint", "enabled: true"},
		{k0sBlock("versionChannel: latest"), "versionChannel", "no effect"},
		{k0sBlock("version: 1.37.0+k0s.1"), "version", "v1.37.0+k0s.1 is taken as Kubernetes 1.37"},
		{twoWith("storage: {etcd: {peerAddress: 192.0.2.1}}"), "peerAddress", "no effect"},
	})
}

func TestAccepted(t *testing.T) {
	for _, spec := range []string{
		hosts("{role: single, localhost: yes}"),
		hosts("{role: controller, reset: true, ssh: {address: a}}, {role: worker, reset: true, ssh: {address: b}}"),
		sshBlock("address: c1, port: 2222, hostKey: ssh-ed25519 AAAA"),
		sshBlock("address: c1, bastion: {address: '[2001:db8::1]'}"),
		worker("os: '', winRM: null, localhost: null, environment: {role: a, hostname: b}"),
		worker("uploadBinary: true, k0sDownloadURL: 'https://a/%v/k0s-%p%x'"),
		withFile("data: '', dst: empty"),
		k0sBlock("version: v1.38.0+atoll.2"),
		twoWith("storage: {type: kine, kine: {dataSource: 'postgres://db/a'}}"),
	} {
		if _, got := decode(t, spec); len(got) > 0 {
			t.Errorf("%s: %v", spec, got)
		}
	}
}

func TestPerm(t *testing.T) {
	for written, want := range map[string]Perm{
		"0755": "0755", `"0644"`: "0644", "0o644": "0644", "644": "0644", `"644"`: "0644", "600": "0600", "400": "0400", "440": "0440",
		"755": "0755", "4755": "04755", "0420": "0420", `"500"`: "0500", "0": "0000",
		"420": "0644", "493": "0755", "384": "0600", "416": "0640", "256": "0400", "448": "0700",
	} {
		cluster, got := decode(t, withFile("src: a, perm: "+written))
		if perm := cluster.Spec.Hosts[1].Files[0].Perm; perm != want || len(got) > 0 && got[0].Kind == yamldoc.Invalid {
			t.Errorf("%s: got %s and %v, want %s", written, perm, got, want)
		}
	}
}

func TestDefaults(t *testing.T) {
	cluster, _ := decode(t, second("role: worker, openSSH: {address: w, port: 2222, options: {A: true, B: false, C: 5}}, hooks: {reset: {after: [a]}}")+
		", options: {drain: {force: false}}")
	want := Default().Spec.Options
	want.Drain.Force = false
	if cluster.Spec.Options != want || cluster.Metadata != (Metadata{"k0s-cluster", "admin"}) {
		t.Errorf("got %+v", cluster)
	}
	c, w := cluster.Spec.Hosts[0], cluster.Spec.Hosts[1]
	if *c.SSH != (SSH{Address: "c1"}) || c.DataDir != "/var/lib/k0s" || c.K0sInstallPath != "/usr/local/bin/k0s" || c.Label() != "c1" {
		t.Errorf("got %+v", c)
	}
	if o := w.OpenSSH.Options; o["A"] != "yes" || o["B"] != "no" || o["C"] != "5" || w.Label() != "w:2222" || w.Path() != "spec.hosts[1]" {
		t.Errorf("got %+v", w)
	}
	if len(w.Hooks.Get(ActionReset, After)) != 1 || w.Hooks.Get(ActionReset, Before) != nil || w.Hooks.Get(ActionApply, After) != nil {
		t.Errorf("got %+v", w.Hooks)
	}
	if few, many := want.Concurrency.WorkersAtOnce(3), want.Concurrency.WorkersAtOnce(45); few != 1 || many != 4 {
		t.Errorf("10 percent of 3 and 45 workers are %d and %d", few, many)
	}
}

func TestTolerates(t *testing.T) {
	for spec, want := range map[string]int{
		hosts(c1): 0, hosts(c1 + "," + c2): 0, hosts(c1 + "," + c2 + "," + c3): 1,
		hosts(c1 + "," + c2 + ", {role: controller, reset: true, ssh: {address: c3}}"): 0,
		twoWith("storage: {type: kine, kine: {dataSource: 'mysql://db/a'}}"):           1,
	} {
		if cluster, _ := decode(t, spec); cluster.Tolerates() != want {
			t.Errorf("%s: got %d, want %d", spec, cluster.Tolerates(), want)
		}
	}
}
