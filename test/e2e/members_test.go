package e2e

import (
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"
	"testing"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"atoll.dev/atoll/internal/controlplane/membership"
	"atoll.dev/atoll/internal/lab"
	"atoll.dev/atoll/internal/pki/token"
)

const wasRemoved = "this controller was removed from its cluster"

func leave(h host) []string { return []string{"etcd", "leave", "--peer-address", h.Address().String()} }

// wantMembers compares the whole line, as k0s prints it.
func (k *trio) wantMembers(t *testing.T, members ...host) {
	t.Helper()
	var pairs []string
	for _, m := range members {
		pairs = append(pairs, fmt.Sprintf(`%q:"https://%s:2380"`, m.Name(), m.Address()))
	}
	equal(t, "the members", k.controller.atoll(t, "etcd", "member-list", inK0sDir), `{"members":{`+strings.Join(pairs, ",")+"}}\n")
}

func (k *trio) member(t *testing.T, h host) membership.Member {
	t.Helper()
	member, found := fromJSON[membership.List](t, k.controller.atoll(t, "etcd", "member-list", "--details")).At(h.Address().String())
	equal(t, "finding a member at the address of "+h.Name(), found, true)
	return member
}

// traces fails while the cluster holds anything of a controller.
func (c cluster) traces(t *testing.T, gone host) error {
	var problems []error
	for _, path := range []string{
		"/api/v1/namespaces/kube-system/configmaps",
		"/api/v1/namespaces/default/endpoints",
		"/apis/discovery.k8s.io/v1/namespaces/default/endpointslices",
		"/apis/coordination.k8s.io/v1/leases",
	} {
		objects, err := c.Discovery().RESTClient().Get().AbsPath(path).SetHeader("Accept", "application/json").DoRaw(t.Context())
		words := strings.FieldsFunc(string(objects), func(r rune) bool { return strings.ContainsRune(` \":,`, r) })
		if slices.Contains(words, gone.Name()) || slices.Contains(words, gone.Address().String()) {
			err = fmt.Errorf("%s is still in %s", gone.Name(), objects)
		}
		problems = append(problems, err)
	}
	return errors.Join(problems...)
}

func (k *trio) awaitForgotten(t *testing.T, gone host) {
	t.Helper()
	eventually(t, func() error {
		if profile := k.w1.read(t, k0sDir+"/worker-profile.yaml"); strings.Contains(profile, gone.Address().String()+":") {
			return fmt.Errorf("the worker still knows %s:\n%s", gone.Name(), profile)
		}
		return k.traces(t, gone)
	})
	awaitHealthy(t, k.w1)
}

func (k *trio) memberList(t *testing.T) {
	k.wantMembers(t, k.c1, k.c2, k.c3)
	if m := k.member(t, k.c2); m.Name != "c2" || m.ID == "" || m.Learner || m.Local || !m.Reachable {
		t.Fatalf("c1 says of c2: %+v", m)
	}
	eventually(t, func() error {
		return containing(fmt.Sprint(k.traces(t, k.c3)), "ConfigMapList", "EndpointsList", "EndpointSliceList", "LeaseList")
	})
	k.w1.refuses(t, []string{"etcd", "member-list"}, "this host is a worker")
	k.c1.refuses(t, []string{"controller-record", "forget", "c2"}, strings.Join(leave(k.c2), " "))
}

func (k *trio) deadControllerLeaves(t *testing.T) {
	before := children(k.c1, k.c2, k.w1)
	must(t, k.c3.KillDaemon(t.Context()))
	k.c3.atoll(t, "reset", inK0sDir)
	equal(t, "reaching the dead member", k.member(t, k.c3).Reachable, false)
	for _, c := range []host{k.c1, k.c2} {
		k.c1.refuses(t, leave(c), "would lose its quorum", "no answer from c3")
	}
	k.invite(t, k.c3, token.Controller, "30m0s")
	k.c3.refuses(t, controllerArgs("--token-file="+tokenFile), "atoll "+strings.Join(leave(k.c3), " "))

	must(t, containing(k.c1.atoll(t, leave(k.c3)...), "Removed c3"))
	if _, err := k.CoreV1().ConfigMaps(metav1.NamespaceSystem).Get(t.Context(), "atoll-controller.c3", metav1.GetOptions{}); !apierrors.IsNotFound(err) {
		t.Fatalf("looking for the record gives %v", err)
	}
	k.wantMembers(t, k.c1, k.c2)
	must(t, containing(k.c2.atoll(t, leave(k.c3)...), "No member has the address"))
	k.awaitForgotten(t, k.c3)
	wantRestarted(t, before, children(k.c1, k.c2, k.w1))
}

func (k *trio) unstartedLearnerLeaves(t *testing.T) {
	k.c3.atoll(t, controllerArgs("--token-file="+tokenFile, "--init-only")...)
	if m := k.member(t, k.c3); m.Name != "" || !m.Learner || m.Reachable {
		t.Fatalf("c1 says of a controller that never started: %+v", m)
	}
	must(t, containing(k.c2.atoll(t, leave(k.c3)...), "Removed the unstarted member"))
	k.c3.refuses(t, controllerArgs(), "before this one had finished joining", "atoll reset")
	k.wantMembers(t, k.c1, k.c2)
	k.c3.atoll(t, "reset", inK0sDir)
}

// wipedControllerReturns joins while the object is wrong, with a file that lacks the cluster's settings.
func (k *trio) wipedControllerReturns(t *testing.T) {
	k.c3.start(t, controllerArgs("--token-file="+tokenFile)...)
	k.awaitLastGoodSettings(t, k.c3)
	k.wantMembers(t, k.c1, k.c2, k.c3)
	equal(t, "having no vote", k.member(t, k.c3).Learner, false)
}

func (h host) awaitRemoval(t *testing.T) {
	t.Helper()
	eventually(t, func() error {
		if daemon, err := h.DaemonStatus(t.Context()); err != nil || daemon.Running || daemon.ExitCode != 1 {
			return errors.Join(fmt.Errorf("the daemon of %s: %+v", h.Name(), daemon), err)
		}
		return nil
	})
	must(t, containing(h.log(t), "Error: "+wasRemoved))
	h.refuses(t, []string{"status", inK0sDir}, wasRemoved, "atoll reset")
	h.refuses(t, h.DaemonArgs(), wasRemoved, "atoll reset")
}

func (k *trio) removedWhileStopped(t *testing.T) {
	k.c3.stop(t)
	k.c3.refuses(t, append(leave(k.c3), "--datadir", k0sDir), "on a controller that is running")
	k.c1.atoll(t, leave(k.c3)...)
	k.c3.start(t, k.c3.DaemonArgs()...)
	k.c3.awaitRemoval(t)
	k.wantMembers(t, k.c1, k.c2)
	k.awaitForgotten(t, k.c3)
	awaitHealthy(t, k.c1, k.c2)
}

func (k *trio) founderLeavesTheLastOne(t *testing.T) {
	pods, before := workload(t, k.w1), children(k.c2, k.w1)
	must(t, containing(k.c1.atoll(t, "etcd", "leave"), "Removed c1"))
	k.c1.awaitRemoval(t)
	must(t, containing(k.c1.atoll(t, append(leave(k.c1), "--datadir", k0sDir)...), "has left etcd already"))

	k.administer(t, k.c2)
	k.wantMembers(t, k.c2)
	k.awaitForgotten(t, k.c1)
	k.c2.refuses(t, []string{"etcd", "leave"}, "is the last member")
	k.awaitFetch(t, "one", "https://kubernetes.default/version", "401 ")
	wantRestarted(t, before, children(k.c2, k.w1))
	sameWorkload(t, pods, k.w1)
}

// TestSharedDatastore has two controllers on an etcd that neither manages.
func TestSharedDatastore(t *testing.T) {
	t.Parallel()
	s := newSite(t)
	db, c1, c2 := s.host(t, lab.HostSpec{Name: "db"}), s.host(t, lab.HostSpec{Name: "c1"}), s.host(t, lab.HostSpec{Name: "c2"})
	must(t, db.InMounts(func() error { return os.Symlink("atoll", "/usr/local/bin/etcd") }))
	url := db.url(2379, "")
	etcd := db.Command(t.Context(), "etcd", "--data-dir=/var/lib/etcd", "--listen-client-urls="+url, "--advertise-client-urls="+url,
		"--listen-peer-urls=http://127.0.0.1:2380")
	must(t, etcd.Start())
	t.Cleanup(func() { _ = etcd.Wait() })
	for _, h := range []host{c1, c2} {
		h.write(t, configFile, fmt.Sprintf("spec: {storage: {etcd: {externalCluster: {endpoints: [%q], etcdPrefix: site}}}}", url))
	}
	args := []string{"controller", "--disable-components=kube-controller-manager,kube-scheduler"}
	c := found(t, c1, args...)
	c2.start(t, append(args, c.token(t, "--role=controller"))...)
	awaitHealthy(t, c2)

	c2.refuses(t, leave(c1), "atoll controller-record forget NAME")
	c2.refuses(t, []string{"controller-record", "forget", "c2"}, "c2 is this controller")
	c1.stop(t)
	c = connect(t, c2)
	must(t, containing(fmt.Sprint(c.traces(t, c1)), "ConfigMapList", "LeaseList"))
	must(t, containing(c2.atoll(t, "controller-record", "forget", "c1"), "Forgot the controller c1"))
	must(t, containing(c2.atoll(t, "controller-record", "forget", "c1"), "No controller is named c1"))
	eventually(t, func() error { return c.traces(t, c1) })
}
