package e2e

import (
	"bufio"
	"context"
	"encoding/json"
	"fmt"
	"net"
	"net/http"
	"net/netip"
	"regexp"
	"slices"
	"strings"
	"testing"

	"atoll.dev/atoll/internal/lab"
)

const awkward = `a "b" 'c' $(touch /root/pwned) ;%n\ ` + "`touch /root/pwned`"

// converging is a controller and two workers whose SSH is on one network, and whose cluster must be on another.
type converging struct {
	cluster
	desk   desk
	site   site
	w1, w2 host
	// fields are each host's, beside its role and connection.
	fields map[string][]string
	more   []string
}

// TestApplyConverges shares one cluster among its parts, each of which leaves it as declared.
func TestApplyConverges(t *testing.T) {
	t.Parallel()
	s := &converging{site: newSite(t), fields: map[string][]string{"c": nil, "w1": {flags()}, "w2": {flags()}}}
	s.desk = s.site.desk(t)
	machine := func(name string, last int, init lab.Init) host {
		spec := machineSpec(name, fmt.Sprintf("192.0.2.%d", last))
		spec.System.Init, spec.Further = init, []lab.Card{{Segment: 1, Address: netip.MustParseAddr(fmt.Sprintf("198.51.100.%d", last))}}
		h := s.site.machine(t, spec)
		h.nft(t, `table ip wall { chain input { type filter hook input priority 0; iifname "eth1" tcp dport != 22 ct state new ip saddr != 192.0.2.100 drop; }; }`)
		return h
	}
	s.controller, s.w1, s.w2 = machine("c", 3, lab.Systemd), machine("w1", 4, lab.Systemd), machine("w2", 5, lab.OpenRC)
	s.w1.addUser(t, "sue", withSudo)
	s.w2.addUser(t, "doug", withDoas)
	s.desk.carry(t, "nginx.tar", "/root/images/nginx.tar")

	for _, part := range []struct {
		name string
		run  func(*testing.T)
	}{
		{"KilledAtEveryStep", s.killedAtEveryStep},
		{"AdvertisesOnlyTheClustersNetwork", s.advertisesOnlyTheClustersNetwork},
		{"FlagsFilesAndHooks", s.flagsFilesAndHooks},
		{"Drift", s.drift},
		{"ForgottenWorker", s.forgottenWorker},
		{"Lock", s.lock},
		{"ExportAndStaleCopy", s.exportAndStaleCopy},
		{"AnotherClustersHost", s.anotherClustersHost},
		{"NewExecutable", s.newExecutable},
		{"DisruptionBudget", s.disruptionBudget},
		{"KilledWhileRemoving", s.killedWhileRemoving},
	} {
		if !t.Run(part.name, part.run) {
			return
		}
	}
}

func (s *converging) entries() []string {
	images := "files: [{src: 'images/*.tar', dstDir: /var/lib/k0s/images}"
	var entries []string
	for _, h := range []struct{ name, connection string }{
		{"c", "role: controller, ssh: {address: 192.0.2.3}"},
		{"w1", "role: worker, ssh: {address: 192.0.2.4, user: sue, bastion: {address: 192.0.2.100}}"},
		{"w2", "role: worker, openSSH: {address: 192.0.2.5, user: doug}, " + images + "]"},
	} {
		if fields, listed := s.fields[h.name]; listed {
			if h.name == "w1" && !slices.ContainsFunc(fields, func(field string) bool { return strings.HasPrefix(field, "files") }) {
				fields = append(slices.Clone(fields), images+"]")
			}
			entries = append(entries, strings.Join(append([]string{h.connection, "hostname: " + h.name}, fields...), ", "))
		}
	}
	return entries
}

func (s *converging) declare(t *testing.T) {
	t.Helper()
	s.desk.declare(t, s.entries(), s.more...)
}

// applyKilled kills apply at each line of progress that it has not printed before, until a run gets through.
func (s *converging) applyKilled(t *testing.T) (kills int) {
	seen := map[string]bool{}
	progress := regexp.MustCompile(`^(c|w1|w2): [a-z]+ing\b`)
	for {
		ctx, cancel := context.WithTimeout(t.Context(), 2*patience)
		cmd := s.desk.Command(ctx, "env", "-C", "/root", "HOME=/root", "sh", "-c", `echo $$; exec atoll cluster apply 2>&1`)
		output, err := cmd.StdoutPipe()
		must(t, err)
		must(t, cmd.Start())
		var lines []string
		killed := false
		for scanner := bufio.NewScanner(output); scanner.Scan(); {
			lines = append(lines, scanner.Text())
			// The two workers take the same steps.
			step := strings.Replace(scanner.Text(), "w2:", "w1:", 1)
			if !killed && progress.MatchString(step) && !seen[step] {
				seen[step] = true
				_, err := s.desk.Output(ctx, "kill", "-KILL", lines[0])
				killed = err == nil
			}
		}
		err = cmd.Wait()
		cancel()
		t.Log(strings.Join(lines[1:], "\n"))
		if !killed {
			must(t, err)
			return kills
		}
		kills++
	}
}

func (s *converging) killedAtEveryStep(t *testing.T) {
	s.declare(t)
	if kills := s.applyKilled(t); kills < 6 {
		t.Fatalf("apply was killed only %d times", kills)
	}
	s.cluster = s.desk.admin(t, s.controller)
	awaitHealthy(t, s.controller, s.w1, s.w2)
	s.desk.changesNothing(t, s.controller, s.w1, s.w2)
	for _, h := range []host{s.controller, s.w1, s.w2} {
		equal(t, "what is installed", h.sh(t, "echo $(ls -A /usr/local/bin)"), "atoll k0s")
		must(t, containing(h.read(t, tokenFile), "has joined"))
	}
	s.deployWeb(t)
}

func (s *converging) advertisesOnlyTheClustersNetwork(t *testing.T) {
	advertised := s.kubectl(t, "get", "nodes,endpointslices,leases", "-A", "-o", "yaml") + s.controller.atoll(t, "etcd", "member-list") +
		s.w1.read(t, dataDir+"/worker-profile.yaml") + s.controller.atoll(t, "kubeconfig", "admin")
	must(t, containing(advertised, "198.51.100.3", "198.51.100.4", "198.51.100.5"))
	if wrong := regexp.MustCompile(`.*(192\.0\.2\.|10\.0\.2\.15).*`).FindString(advertised); wrong != "" {
		t.Fatalf("this is advertised: %s", wrong)
	}
}

func (s *converging) marks(t *testing.T) string {
	return s.kubectl(t, "get", "node", "w1", "-o", "jsonpath={.metadata.labels.zone}|{.metadata.labels.rack}|{.metadata.labels.theirs}|{.spec.taints[*].key}")
}

func (s *converging) flagsFilesAndHooks(t *testing.T) {
	var listener net.Listener
	must(t, s.w1.InNetwork(func() (err error) {
		listener, err = net.Listen("tcp", "127.0.0.1:8000")
		return err
	}))
	defer listener.Close()
	go func() {
		_ = http.Serve(listener, http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) { fmt.Fprint(w, r.URL.Path) }))
	}()
	quoted, _ := json.Marshal(strings.ReplaceAll(awkward, "$", "$$"))
	s.fields["w1"] = []string{
		flags("--labels zone=a,rack=1", "--taints=slow=yes:PreferNoSchedule"),
		`environment: {ODD: ` + string(quoted) + `}`,
		`files: [{data: inline, dst: ` + strings.ReplaceAll(string(quoted), "/", "_") + `, perm: 0600, user: sue}, {src: "http://127.0.0.1:8000/%p", dst: /etc/fetched}]`,
		`hooks: {apply: {after: ['printf %s "$$ODD" >"hook-of-$$(id -un)"']}}`,
	}
	s.more = []string{"---", "{apiVersion: v1, kind: ConfigMap, metadata: {name: extra, namespace: later}, data: {a: b}}", "---", "{apiVersion: v1, kind: Namespace, metadata: {name: later}}"}
	s.declare(t)
	s.kubectl(t, "label", "node", "w1", "theirs=stays")
	pods, others := workload(t, s.w1, s.w2), untouched(t, s.controller, s.w2)
	s.desk.says(t, []string{"apply", "--dry-run"}, "c (controller): no change", "+ --labels=zone=a,rack=1", "+ label zone=a", "apply ConfigMap later/extra")
	s.desk.apply(t, "w1: restarted")
	equal(t, "the marks", s.marks(t), "a|1|stays|slow")
	equal(t, "the hook's file", s.w1.read(t, "/home/sue/hook-of-sue"), awkward)
	equal(t, "the inline file", s.w1.sh(t, `stat -c '%a %U' "/home/sue/$1"; test ! -e /root/pwned`, strings.ReplaceAll(awkward, "/", "_")), "600 sue")
	equal(t, "the fetched file", s.w1.read(t, "/etc/fetched"), "/"+s.w1.sh(t, "dpkg --print-architecture"))
	must(t, containing(s.w1.sh(t, `tr '\0' '\n' <"/proc/$(systemctl show -P MainPID k0sworker)/environ"`), "ODD="+awkward))
	equal(t, "the manifest's data", s.kubectl(t, "-n", "later", "get", "configmap", "extra", "-o", "jsonpath={.data.a}"), "b")
	s.desk.changesNothing(t, s.w1)

	s.fields["w1"] = []string{flags("--labels zone=b")}
	s.declare(t)
	s.desk.apply(t, "w1: restarted")
	equal(t, "the marks", s.marks(t), "b||stays|")
	others()
	sameWorkload(t, pods, s.w1, s.w2)
}

func (s *converging) drift(t *testing.T) {
	s.desk.says(t, []string{"status", "--check"}, "site is as declared")
	s.controller.sh(t, "echo '# by hand' >>/etc/k0s/k0s.yaml")
	s.kubectl(t, "label", "node", "w1", "zone=moved", "--overwrite")
	s.kubectl(t, "-n", "later", "delete", "configmap", "extra")
	s.w2.sh(t, "k0s stop")
	var status struct {
		InSync bool
		Drift  []struct{ Summary string }
		Hosts  []struct {
			State string
			Drift []struct{ Summary string }
		}
	}
	must(t, json.Unmarshal([]byte(s.desk.print(t, "status", "-o", "json")), &status))
	equal(t, "the status", fmt.Sprint(status), "{false [{apply ConfigMap later/extra}] [{Ready [{write /etc/k0s/k0s.yaml} {restart the service; pods keep running}]} "+
		"{Ready [{update the Node}]} {Stopped [{start the service}]}]}")
	s.desk.fails(t, []string{"status", "--check"}, "not as declared")

	// With the API down too, what only it can show is mended in the same run.
	s.controller.sh(t, "k0s stop")
	s.desk.apply(t, "c: restarted", "w2: restarted")
	equal(t, "the marks", s.marks(t), "b||stays|")
	s.desk.changesNothing(t, s.controller, s.w1, s.w2)
}

// forgottenWorker is what a restore makes of one that joined after the backup.
func (s *converging) forgottenWorker(t *testing.T) {
	s.kubectl(t, "delete", "node", "w2")
	s.kubectl(t, "-n", "kube-system", "delete", "configmap", "atoll-node.w2", "--ignore-not-found")
	s.desk.apply(t, "w2: admitting it again", "w2: Ready")
	awaitHealthy(t, s.controller, s.w2)
	must(t, containing(s.kubectl(t, "-n", "kube-system", "get", "configmap", "atoll-node.w2", "-o", "yaml"), "198.51.100.5"))
	// The new Node may have another range, and the pod that ran on must follow it.
	pods := netip.MustParsePrefix(s.node(t, "w2").Spec.PodCIDR)
	eventually(t, func() error {
		addresses := strings.Fields(s.kubectl(t, "get", "pods", "--field-selector=spec.nodeName=w2", "-o", "jsonpath={.items[*].status.podIP}"))
		stranded := slices.ContainsFunc(addresses, func(a string) bool { return !pods.Contains(netip.MustParseAddr(a)) })
		return unless(!stranded, "w2 has the range %s, and pods at %s", pods, addresses)
	})
	s.kubectl(t, "rollout", "status", "deployment/web", "--timeout", patience.String())
}

func (s *converging) lock(t *testing.T) {
	s.fields["c"] = []string{`hooks: {apply: {before: ["touch /run/held; until [ -e /run/go-on ]; do sleep 0.1; done"]}}`}
	s.declare(t)
	first := s.desk.clusterCommand(t.Context(), "apply")
	must(t, first.Start())
	eventually(t, func() error { _, err := s.controller.ReadFile("/run/held"); return err })
	s.desk.fails(t, []string{"apply"}, "c: ", "root@operator")
	s.controller.sh(t, "touch /run/go-on")
	must(t, first.Wait())
	s.fields["c"] = nil
}

func (s *converging) exportAndStaleCopy(t *testing.T) {
	s.declare(t)
	s.desk.apply(t)
	s.desk.sh(t, "cp /root/k0sctl.yaml /root/old.yaml")
	w2 := s.fields["w2"]
	delete(s.fields, "w2")
	s.fields["c"] = []string{`hooks: {backup: {before: ["true"]}}`, `files: [{data: hunter2, dst: /var/lib/k0s/manifests/.secret}]`}
	s.declare(t)
	check := untouched(t, s.w2)
	s.desk.apply(t, "w2 is in the cluster but not in the file")
	check()

	exported := s.desk.print(t, "export", "root@192.0.2.3")
	must(t, containing(exported, "backup", "${"))
	if stored := exported + s.kubectl(t, "get", "configmap", "-n", "kube-system", "atoll-cluster-file", "-o", "yaml"); strings.Contains(stored, "hunter2") {
		t.Fatalf("the cluster keeps the secret:\n%s", stored)
	}
	s.desk.says(t, []string{"apply", "-c", "old.yaml"}, "this file is a stale copy", "root@operator")
	s.desk.write(t, "/root/exported.yaml", s.desk.print(t, "export"))
	s.desk.says(t, []string{"apply", "-c", "exported.yaml"}, "nothing was changed")
	s.fields["c"], s.fields["w2"] = nil, w2
}

func (s *converging) anotherClustersHost(t *testing.T) {
	// The desk makes itself a cluster of one, as k0sctl and with the executable that it has.
	s.desk.sh(t, `ln -s atoll /usr/local/bin/k0sctl; cd /root; k0sctl init 192.0.2.9 | k0sctl validate -c -`)
	s.desk.write(t, "/root/other.yaml", `{apiVersion: k0sctl.k0sproject.io/v1beta1, kind: Cluster, metadata: {name: other}, spec: {hosts: [
		{role: single, localhost: {enabled: true}, useExistingK0s: true, k0sInstallPath: /usr/local/bin/atoll, `+flags()+`}]}}`)
	s.desk.sh(t, "k0sctl apply -c /root/other.yaml")
	must(t, containing(s.desk.atoll(t, "kubectl", "get", "nodes", "-o", "wide"), "operator   Ready", "192.0.2.100"))

	check := untouched(t, s.desk.host, s.controller)
	for _, stranger := range []string{entry(s.desk.host, "worker"), entry(s.desk.host, "controller", "reset: true")} {
		s.desk.declare(t, append(s.entries(), stranger))
		s.desk.fails(t, []string{"apply", "--force"}, `192.0.2.100: it belongs to the cluster "other"`)
		s.desk.fails(t, []string{"apply", "--renamed-from", "other"}, "192.0.2.100: it belongs to another cluster than c")
		s.desk.fails(t, []string{"reset", "--force"}, `it belongs to the cluster "other"`)
	}
	s.desk.fails(t, []string{"reset", "-c", "other.yaml"}, "no terminal", "--force")
	check()
	s.desk.says(t, []string{"reset", "-c", "other.yaml", "--force"}, "localhost (single, data in /var/lib/k0s)", "other is gone")
	equal(t, "what is left", s.desk.sh(t, "echo $(ls -A /usr/local/bin /var/lib/k0s /var/lib/atoll 2>/dev/null | grep -v :)"), "atoll k0sctl")
}

func (s *converging) newExecutable(t *testing.T) {
	s.desk.sh(t, "cp /usr/local/bin/atoll /root/newer; echo rebuilt >>/root/newer")
	s.fields["w1"] = append(s.fields["w1"], "k0sBinaryPath: newer", `hooks: {upgrade: {before: ["tail -c 8 /usr/local/bin/k0s >before"], after: ["tail -c 8 /usr/local/bin/k0s >after"]}}`)
	s.declare(t)
	check := untouched(t, s.controller)
	s.desk.apply(t, "w1: draining", "w1: restarted")
	check()
	s.w1.sh(t, `cd /home/sue; test -s before; if grep -q rebuilt before; then exit 1; fi; grep -q rebuilt after; tail -c 8 "/proc/$(systemctl show -P MainPID k0sworker)/exe" | grep -q rebuilt`)
	equal(t, "whether w1 is cordoned", s.node(t, "w1").Spec.Unschedulable, false)
	s.kubectl(t, "rollout", "status", "deployment/web", "--timeout", patience.String())
	equal(t, "the nodes of nginx", s.kubectl(t, "get", "pods", "-l", "app=web", "-o", "jsonpath={.items[*].spec.nodeName}"), "w2 w2")
}

func (s *converging) disruptionBudget(t *testing.T) {
	s.kubectl(t, "create", "poddisruptionbudget", "web", "--selector=app=web", "--min-available=2")
	s.fields["w2"] = append(s.fields["w2"], "reset: true")
	s.more = []string{"  options: {drain: {timeout: 2s}}"}
	s.declare(t)
	pods := workload(t, s.w2)
	s.desk.fails(t, []string{"apply"}, "w2: the drain did not end within 2s", "the pod default/web-", "disruption budget web")
	equal(t, "whether w2 is cordoned", s.node(t, "w2").Spec.Unschedulable, false)
	sameWorkload(t, pods, s.w2)
	s.kubectl(t, "delete", "poddisruptionbudget", "web")
	s.more = nil
}

func (s *converging) killedWhileRemoving(t *testing.T) {
	s.declare(t)
	if kills := s.applyKilled(t); kills < 2 {
		t.Fatalf("apply was killed only %d times", kills)
	}
	blank(t, s.w2)
	equal(t, "the nodes", s.kubectl(t, "get", "nodes", "-o", "name"), "node/w1\n")
	s.kubectl(t, "rollout", "status", "deployment/web", "--timeout", patience.String())
}
