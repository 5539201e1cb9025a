package e2e

import (
	"bytes"
	"errors"
	"fmt"
	"net/netip"
	"os"
	"strings"
	"syscall"
	"testing"
)

// TestAvailability takes three controllers, of which the last runs pods too, through one loss after another.
func TestAvailability(t *testing.T) {
	t.Parallel()
	p := newPlant(t, managedEtcd, func(p *plant) {
		p.workers, p.flags = p.workers[:1], map[string][]string{"c3": withPods("--enable-worker")}
		// A member that has missed a few hundred writes then needs a snapshot.
		p.config = "spec: {storage: {etcd: {extraArgs: {snapshot-catchup-entries: '100', snapshot-count: '100'}}}, " + withVirtualIP + "}"
	})
	p.run(t, probePod("one", p.workers[0]))
	awaitWrite(t, p, "kept", "from the start")
	pods, step := workload(t, p.workers...), steps(t)
	step("Revocation", p.revocation)
	step("EachStoppedInTurn", p.eachStoppedInTurn)
	step("WorkerCutFromOne", p.workerCutFromOne)
	step("NewAddress", p.newAddress)
	step("DamagedDatabase", p.damagedDatabase)
	step("MemberObjects", p.memberObjects)
	step("Recover", p.recoverFromOne)
	sameWorkload(t, pods, p.workers...)
}

func (p *plant) eachStoppedInTurn(t *testing.T) {
	w1 := p.workers[0]
	for i, c := range p.controllers {
		cut(t, c)
		if i == 0 {
			w1.restart(t)
		}
		rest := without(p.controllers, c)
		awaitWrite(t, p.via(t, w1, balancerAddress), "without", c.Name())
		p.awaitHolder(t, rest...)
		for _, other := range rest {
			p.through(t, other).awaitLogs(t, "one")
			equal(t, "the output of exec", other.atoll(t, "kubectl", "exec", "one", "--", "/probe", "-say=here"), "here\n")
		}
		boot(t, c)
		awaitHealthy(t, p.hosts()...)
	}
}

func (p *plant) workerCutFromOne(t *testing.T) {
	w1, c2 := p.workers[0], p.controllers[1]
	before, lift := map[host]int{w1: len(w1.log(t)), c2: len(c2.log(t))}, w1.partFrom(t, c2)
	w1.awaitStatus(t, "there is no tunnel to the controller at "+c2.Address().String())
	c2.awaitStatus(t, "there is no tunnel from w1")
	p.awaitLogs(t, "one")
	awaitWrite(t, p.via(t, w1, balancerAddress), "without", "a way to c2")
	// The controller took most of a minute to notice, and the worker has dialled again and again meanwhile.
	for h, size := range before {
		if added := h.log(t)[size:]; strings.Count(added, "\n") > 40 {
			t.Fatalf("the log of %s has grown by:\n%s", h.Name(), added)
		}
	}
	lift()
	awaitHealthy(t, p.hosts()...)
	p.through(t, c2).awaitLogs(t, "one")
}

func (p *plant) newAddress(t *testing.T) {
	c3, address := p.controllers[2], netip.MustParseAddr("192.0.2.77")
	cut(t, c3)
	for i := range 400 {
		awaitWrite(t, p, "missed", fmt.Sprint(i))
	}
	must(t, c3.SetAddress(t.Context(), address))
	boot(t, c3)
	awaitVoters(t, p.controllers...)
	awaitHealthy(t, p.hosts()...)
	equal(t, "the nodes", p.kubectl(t, "get", "nodes", "-o", "name"), "node/c3\nnode/w1\n")
	eventually(t, func() error {
		return containing(p.kubectl(t, "get", "node", "c3", "-o", "wide"), " Ready ", address.String())
	})
	p.through(t, c3).awaitLogs(t, "one")
}

func (p *plant) damagedDatabase(t *testing.T) {
	const database = dataDir + "/etcd/member/snap/db"
	c3 := p.controllers[2]
	for _, damage := range []struct {
		name   string
		change func(content []byte) []byte
	}{
		// etcd itself notices nothing of this one.
		{"OneValue", func(content []byte) []byte {
			return bytes.ReplaceAll(content, []byte("from the start"), []byte("from the blue!"))
		}},
		{"Overwritten", func(content []byte) []byte {
			return append(content[:8192], bytes.Repeat([]byte{0xa5}, len(content)-8192)...)
		}},
		{"Emptied", func([]byte) []byte { return nil }},
	} {
		steps(t)(damage.name, func(t *testing.T) {
			old := p.memberID(t, c3)
			c3.stop(t)
			must(t, os.WriteFile(c3.Path(database), damage.change([]byte(c3.read(t, database))), 0))
			must(t, os.RemoveAll(c3.Path(dataDir+"/etcd/member.damaged")))
			c3.start(t, c3.DaemonArgs()...)
			eventually(t, func() error {
				return errors.Join(unless(p.memberID(t, c3) != old, "c3 has its old member"), voters(t, p.controllers...))
			})
			awaitHealthy(t, p.hosts()...)
			must(t, errorOf(os.Stat(c3.Path(dataDir+"/etcd/member.damaged/snap/db"))))
			equal(t, "the value on c3", valueOf(t, p.through(t, c3), "kept"), "from the start")
		})
	}
}

// memberID is empty while the first controller knows no member there.
func (p *plant) memberID(t testing.TB, c host) string {
	list, _ := p.controller.members(t)
	member, _ := list.At(c.Address().String())
	return member.ID
}

func (p *plant) awaitMemberObject(t *testing.T, c host, parts ...string) {
	t.Helper()
	const fields = `jsonpath={.status.peerAddress} {.status.memberID} joined={.status.conditions[?(@.type=="Joined")].status} leave={.spec.leave}; {.status.reconcileStatus}: {.status.message}`
	eventually(t, func() error {
		object, _ := p.controller.try(t, "kubectl", "get", "etcdmember", c.Name(), "-o", fields)
		return containing(object, parts...)
	})
}

func (p *plant) memberObjects(t *testing.T) {
	c2, c3 := p.controllers[1], p.controllers[2]
	for _, c := range p.controllers {
		p.awaitMemberObject(t, c, fmt.Sprintf("%s %s joined=True", c.Address(), p.memberID(t, c)))
	}
	wish := func(leave bool) {
		eventually(t, func() error {
			return errorOf(p.controller.try(t, "kubectl", "patch", "etcdmember", "c2", "--type=merge", "-p", fmt.Sprintf(`{"spec":{"leave":%t}}`, leave)))
		})
	}
	c3.stop(t)
	wish(true)
	p.awaitMemberObject(t, c2, "joined=True", "Failed: ", "would lose its quorum")
	wish(false)
	c3.start(t, c3.DaemonArgs()...)
	awaitHealthy(t, p.controllers...)

	wish(true)
	p.awaitMemberObject(t, c2, "joined=False", "Success: ")
	awaitVoters(t, p.controller, c3)
	c2.awaitRefusedAsRemoved(t)
	c2.atoll(t, "reset")
	p.enlist(t, c2)
	awaitVoters(t, p.controllers...)
	p.awaitMemberObject(t, c2, p.memberID(t, c2)+" joined=True leave=;")
	awaitHealthy(t, p.hosts()...)
}

// awaitRefusedAsRemoved is for a daemon that is started again and again. It leaves that stopped.
func (h host) awaitRefusedAsRemoved(t *testing.T) {
	t.Helper()
	eventually(t, func() error { return errorOf(os.Stat(h.Path(dataDir + "/etcd/atoll-removed"))) })
	must(t, h.StopDaemon(t.Context()))
	must(t, errorOf(h.WaitDaemon(t.Context())))
	h.refuses(t, h.DaemonArgs(), wasRemoved, "atoll reset")
}

func (p *plant) recoverFromOne(t *testing.T) {
	c1, gone := p.controller, p.controllers[1:]
	c1.refuses(t, []string{"etcd", "recover", "--force"}, "needs no recovery")
	awaitWrite(t, p, "last", "before the loss")
	cut(t, gone...)
	eventually(t, func() error {
		output, _ := c1.try(t, "etcd", "recover")
		return containing(output, "c2 at", "c3 at", "nothing was changed", "--force")
	})
	c1.refuses(t, leave(gone[0]), "no quorum", "atoll etcd recover")
	must(t, containing(c1.atoll(t, "etcd", "recover", "--force"), "now runs the cluster alone"))
	awaitVoters(t, c1)
	onWorker := p.via(t, p.workers[0], balancerAddress)
	awaitWrite(t, onWorker, "after", "the recovery")
	equal(t, "the last write", valueOf(t, onWorker, "last"), "before the loss")

	// Together they would be a majority of the old members.
	boot(t, gone...)
	for _, c := range gone {
		c.awaitRefusedAsRemoved(t)
	}
	p.kubectl(t, "delete", "node", "c3")
	awaitHealthy(t, c1, p.workers[0])
	p.awaitHolder(t, p.controllers...)
	p.awaitLogs(t, "one")
	equal(t, "the new write", valueOf(t, onWorker, "after"), "the recovery")

	gone[0].atoll(t, "reset")
	p.enlist(t, gone[0])
	awaitVoters(t, c1, gone[0])
	equal(t, "what the new member has", valueOf(t, p.through(t, gone[0]), "kept"), "from the start")
}

// TestVirtualIP has nodes and people use only that address, with controllers that bind to their own and send no multicast.
func TestVirtualIP(t *testing.T) {
	t.Parallel()
	p := newPlant(t, managedEtcd, func(p *plant) {
		p.workers = p.workers[:1]
		p.config = fmt.Sprintf("spec: {api: {address: SELF, onlyBindToAddress: true, externalAddress: %s}, %s}",
			virtualIP, strings.Replace(withVirtualIP, "authPass:", "unicastSourceIP: SELF, unicastPeers: [PEERS], authPass:", 1))
		for _, c := range p.controllers {
			c.block(t, "ip daddr 224.0.0.18", "ip daddr 224.0.0.18")
		}
	})
	must(t, containing(p.kubeconfig, "https://"+virtualIP+":6443"))
	p.run(t, probePod("one", p.workers[0]))
	servedBy := func(t *testing.T, controllers ...host) host {
		holder := p.awaitHolder(t, controllers...)
		awaitWrite(t, p.via(t, p.outsider, virtualIP+":6443"), "holder", holder.Name())
		for _, c := range controllers {
			p.through(t, c).awaitLogs(t, "one")
		}
		p.through(t, holder).awaitFetch(t, "one", "https://kubernetes.default/version", "401 ")
		return holder
	}
	holder, step := servedBy(t, p.controllers...), steps(t)
	step("LeavesAnAPIThatHangs", func(t *testing.T) {
		api, err := holder.process("kube-apiserver")
		must(t, err)
		must(t, syscall.Kill(api.PID, syscall.SIGSTOP))
		next := servedBy(t, without(p.controllers, holder)...)
		equal(t, "staying with the one that hangs", holder.holds(virtualIP), false)
		must(t, syscall.Kill(api.PID, syscall.SIGCONT))
		awaitHealthy(t, p.hosts()...)
		holder = p.awaitHolder(t, p.controllers...)
		equal(t, "the holder after the first one's return", holder.Name(), next.Name())
	})
	step("LeavesAKilledDaemon", func(t *testing.T) {
		must(t, holder.KillDaemon(t.Context()))
		servedBy(t, without(p.controllers, holder)...)
		p.awaitHolder(t, p.controllers...)
	})
}
