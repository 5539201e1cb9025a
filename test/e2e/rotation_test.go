package e2e

import (
	"bufio"
	"context"
	"errors"
	"strings"
	"testing"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"atoll.dev/atoll/internal/pki"
)

// killedAt runs `atoll cluster` with a line of arguments, and kills it when it prints a line with that text.
func (d desk) killedAt(t *testing.T, args, text string) {
	t.Helper()
	ctx, cancel := context.WithTimeout(t.Context(), 3*patience)
	defer cancel()
	cmd := d.Command(ctx, "env", "-C", "/root", "HOME=/root", "sh", "-c", "echo $$; exec atoll cluster "+args+" 2>&1")
	output, err := cmd.StdoutPipe()
	must(t, err)
	must(t, cmd.Start())
	var lines []string
	for scanner := bufio.NewScanner(output); scanner.Scan(); {
		if lines = append(lines, scanner.Text()); strings.Contains(scanner.Text(), text) {
			d.sh(t, `kill -KILL "$1"`, lines[0])
		}
	}
	if err := errors.Join(unless(cmd.Wait() != nil, "it was not killed"), containing(strings.Join(lines, "\n"), text)); err != nil {
		t.Fatal(err)
	}
}

func TestRotateCA(t *testing.T) {
	t.Parallel()
	s := newSite(t)
	d, c, w1 := s.desk(t), s.machines(t, "c", 10, 3), s.machines(t, "w", 20, 1)[0]
	all := append(entries("controller", c...), d.podHost(t, w1, "worker"))
	const settings = "  k0s: {config: {spec: {" + withVirtualIP + "}}}"
	d.declare(t, all, settings)
	d.apply(t)
	old := d.admin(t, c[0])
	old.run(t, probePod("one", w1))
	old.kubectl(t, "create", "secret", "generic", "kept", "--from-literal=key=value")
	pods, oldCA, oldEtcdCA := workload(t, w1), w1.read(t, dataDir+"/pki/ca.crt"), c[0].read(t, dataDir+"/pki/etcd/ca.crt")
	token, step := old.robot(t), steps(t)
	old.token(t)
	oldKey := c[0].read(t, dataDir+"/pki/admin.key")

	step("Refusals", func(t *testing.T) {
		check := untouched(t, append(c, w1)...)
		d.fails(t, []string{"rotate-ca"}, "nothing was changed", "--force")
		d.declare(t, all[:3], settings)
		d.fails(t, []string{"rotate-ca", "--force"}, "w1", "would be locked out")
		d.declare(t, all, settings)
		check()
	})
	step("KilledInEachPhase", func(t *testing.T) {
		// It trusts only the old authority, as a pod does that never reads its files again.
		client := d.asRobot(t, token, virtualIP+":6443", oldCA)
		stop := keepTrying(t, func() error {
			took := firstSuccess(time.Now(), func(ctx context.Context) error { return put(ctx, client, "beat", time.Now().String()) })
			return unless(took < pageLimit, "the virtual IP took no write for %s", took)
		})
		d.killedAt(t, "rotate-ca --force", "192.0.2.11: restarting for the phase trust")
		d.killedAt(t, "rotate-ca", "192.0.2.12: restarting for the phase sign")
		d.says(t, []string{"rotate-ca", "--until", "sign"}, "going on with the rotation", "accepts both")
		must(t, put(t.Context(), old, "old", "still accepted"))
		must(t, put(t.Context(), d.admin(t, c[0]), "new", "accepted already"))
		d.killedAt(t, "rotate-ca", "192.0.2.20: restarting for the phase retire")
		d.says(t, []string{"rotate-ca"}, "has new authorities", "the join tokens carried the old authority")
		must(t, errorOf(stop()))
	})
	step("OnlyTheNewOneCounts", func(t *testing.T) {
		awaitHealthy(t, append(c, w1)...)
		awaitVoters(t, c...)
		equal(t, "the old kubeconfig being refused", apierrors.IsUnauthorized(put(t.Context(), old, "old", "refused")), true)
		for _, h := range append(c, w1) {
			equal(t, "trusting the old authority", strings.Contains(h.read(t, dataDir+"/pki/ca.crt"), oldCA), false)
		}
		equal(t, "trusting etcd's old authority", strings.Contains(c[1].read(t, dataDir+"/pki/etcd/ca.crt"), oldEtcdCA), false)
		equal(t, "certifying the key of the old kubeconfig", c[0].read(t, dataDir+"/pki/admin.key") == oldKey, false)
		sameWorkload(t, pods, w1)
		for _, h := range c {
			d.admin(t, h).awaitLogs(t, "one")
			metricsAwait(t, h, "top pod one", "Mi")
		}
		admin := d.admin(t, c[0])
		equal(t, "the Secret", admin.kubectl(t, "get", "secret/kept", "-o", "jsonpath={.data.key}"), "dmFsdWU=")
		d.changesNothing(t, append(c, w1)...)
		w2 := s.machine(t, machineSpec("w2", "192.0.2.21"))
		d.declare(t, append(all, d.podHost(t, w2, "worker")), settings)
		d.apply(t, "192.0.2.21: Ready")
		admin.run(t, probePod("two", w2))
	})
}

func TestRotateExpiredCA(t *testing.T) {
	t.Parallel()
	s := newSite(t)
	d, c1, w1 := s.desk(t), s.machines(t, "c", 10, 1)[0], s.machines(t, "w", 20, 1)[0]
	d.declare(t, []string{entry(c1, "controller"), d.podHost(t, w1, "worker")})
	d.apply(t)
	admin := d.admin(t, c1)
	admin.run(t, probePod("one", w1))
	pods := workload(t, w1)
	ownAuthority := func(lifetime time.Duration) []string {
		cert, key, err := pki.NewAuthority("the site's own", lifetime)
		must(t, err)
		d.write(t, "/root/own.crt", string(cert))
		d.write(t, "/root/own.key", string(key))
		return []string{"rotate-ca", "--force", "--ca-cert=own.crt", "--ca-key=own.key"}
	}
	const lifetime = 200 * time.Second
	d.says(t, ownAuthority(lifetime), "has new authorities")
	within(t, lifetime+patience, func() error { return containing(c1.atoll(t, "status"), "the authority ca.crt expired on", "rotate-ca") })

	d.says(t, ownAuthority(24*time.Hour), "all phases are taken at once", "has new authorities")
	must(t, containing(w1.read(t, dataDir+"/pki/ca.crt"), d.read(t, "/root/own.crt")))
	awaitHealthy(t, c1, w1)
	admin = d.admin(t, c1)
	admin.awaitLogs(t, "one")
	sameWorkload(t, pods, w1)
	admin.run(t, probePod("two", w1))
}
