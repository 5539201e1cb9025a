package e2e

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"atoll.dev/atoll/internal/lab"
)

const onlyTheAPI = "--disable-components=kube-controller-manager,kube-scheduler"

// filling is a value of that many KiB that differs at each call.
func filling(kib int) string { return strings.Repeat(rand.Text()[:16], kib*64) }

// writeUntilRefused calls write with ever new numbers, and returns how many calls went well and the first error.
func writeUntilRefused(t *testing.T, write func(serial int) error) (int, error) {
	t.Helper()
	for serial := range 1000 {
		if err := write(serial); err != nil {
			return serial, err
		}
	}
	t.Fatal("no write was refused")
	return 0, nil
}

func TestQuota(t *testing.T) {
	t.Parallel()
	p := newPlant(t, managedEtcd, func(p *plant) {
		p.workers, p.flags = nil, map[string][]string{"c1": {onlyTheAPI}, "c2": {onlyTheAPI}, "c3": {onlyTheAPI}}
		p.config = fmt.Sprintf("spec: {storage: {etcd: {extraArgs: {quota-backend-bytes: '%d'}}}}", 32<<20)
	})
	awaitWrite(t, p, "kept", "from the start")
	step := steps(t)
	step("MembersTakeTurns", func(t *testing.T) {
		etcd := p.controller.etcdClient(t)
		must(t, errorOf(etcd.Put(t.Context(), "/atoll/defragmenting", "another member")))
		for range 40 {
			must(t, put(t.Context(), p, "busy", filling(512)))
		}
		// From here on, slowly enough for them to act before the quota.
		eventually(t, func() error {
			must(t, put(t.Context(), p, "busy", filling(48)))
			used, err := etcd.Status(t.Context(), etcdURL)
			must(t, err)
			equal(t, "the defragmentations out of turn", len(p.defragmentations(t)), 0)
			// The files differ in size, and whichever member first finds its own tight compacts for all.
			return unless(used.DbSize > 20<<20 && used.DbSizeInUse < used.DbSize/2, "%d of %d bytes are in use", used.DbSizeInUse, used.DbSize)
		})
		// The member that has compacted would defragment in the same step.
		for range 20 {
			must(t, put(t.Context(), p, "busy", filling(1)))
			equal(t, "the defragmentations out of turn", len(p.defragmentations(t)), 0)
		}
		must(t, errorOf(etcd.Delete(t.Context(), "/atoll/defragmenting")))
		eventually(t, func() error {
			must(t, put(t.Context(), p, "busy", filling(1)))
			return unless(len(p.defragmentations(t)) >= len(p.controllers), "the defragmentations are %v", p.defragmentations(t))
		})
		all := p.defragmentations(t)
		for i, next := range all[1:] {
			if next.began.Before(all[i].ended) || next.on == all[i].on {
				t.Fatalf("the members did not take turns: %v", all)
			}
		}
	})
	step("FullOfObjects", func(t *testing.T) {
		var count int
		// The members may win a little room first.
		eventually(t, func() error {
			written, err := writeUntilRefused(t, func(serial int) error { return put(t.Context(), p, fmt.Sprint("large-", count+serial), filling(900)) })
			count += written
			var statuses string
			for _, c := range p.controllers {
				statuses += c.atoll(t, "status")
			}
			return errors.Join(containing(err.Error(), "database space exceeded"), containing(statuses, "its objects alone need", "quota-backend-bytes"))
		})
		for i := range count {
			eventually(t, func() error {
				return p.CoreV1().ConfigMaps(namespace).Delete(t.Context(), fmt.Sprint("large-", i), metav1.DeleteOptions{})
			})
		}
		awaitWrite(t, p, "busy", "again")
		awaitHealthy(t, p.controllers...)
	})
	step("FullOfHistory", func(t *testing.T) {
		// The daemons would make room in time.
		p.signalDaemons(t, syscall.SIGSTOP)
		_, err := writeUntilRefused(t, func(int) error { return put(t.Context(), p, "busy", filling(900)) })
		p.signalDaemons(t, syscall.SIGCONT)
		must(t, containing(err.Error(), "database space exceeded"))
		for _, c := range p.controllers {
			awaitWrite(t, p.through(t, c), "busy", c.Name())
			equal(t, "the first object", valueOf(t, p.through(t, c), "kept"), "from the start")
		}
		awaitHealthy(t, p.controllers...)
	})
}

func (p *plant) signalDaemons(t *testing.T, signal syscall.Signal) {
	for _, c := range p.controllers {
		processes, err := c.Processes()
		must(t, err)
		daemon := slices.IndexFunc(processes, func(p lab.Process) bool { return len(p.Args) > 1 && p.Args[1] == "controller" })
		must(t, syscall.Kill(processes[daemon].PID, signal))
	}
}

type defragmentation struct {
	on           string
	began, ended time.Time
}

var defragmented = regexp.MustCompile(`defragmented .*began=(\S+) took=(\S+)`)

// defragmentations returns those that the controllers have logged, in order.
func (p *plant) defragmentations(t *testing.T) (all []defragmentation) {
	for _, c := range p.controllers {
		for _, line := range defragmented.FindAllStringSubmatch(c.log(t), -1) {
			began, beganErr := time.Parse(time.RFC3339Nano, line[1])
			took, tookErr := time.ParseDuration(line[2])
			must(t, errors.Join(beganErr, tookErr))
			all = append(all, defragmentation{c.Name(), began, began.Add(took)})
		}
	}
	slices.SortFunc(all, func(a, b defragmentation) int { return a.began.Compare(b.began) })
	return all
}

func TestFullDisk(t *testing.T) {
	t.Parallel()
	for name, storage := range map[string]string{"etcd": "etcd", "sqlite": "kine"} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			h := newSite(t).host(t, lab.HostSpec{Name: "c1"})
			h.mountDisk(t, dataDir, "500m")
			h.write(t, configFile, "spec: {storage: {type: "+storage+"}}")
			c := found(t, h, "controller", onlyTheAPI)
			awaitWrite(t, c, "kept", "from the start")
			filler, err := os.Create(h.Path(dataDir + "/filler"))
			must(t, err)
			_, err = writeUntilRefused(t, func(int) error { return errorOf(filler.Write(make([]byte, 1<<20))) })
			equal(t, "having filled the disk", errors.Is(err, syscall.ENOSPC), true)
			must(t, filler.Close())

			acknowledged, _ := writeUntilRefused(t, func(serial int) error {
				ctx, cancel := context.WithTimeout(t.Context(), 5*time.Second)
				defer cancel()
				return put(ctx, c, fmt.Sprint("large-", serial), strings.Repeat("x", 512<<10))
			})
			h.awaitStatus(t, "the disk of "+dataDir+" is full")
			must(t, os.Remove(filler.Name()))
			awaitWrite(t, c, "after", "room was made")
			awaitHealthy(t, h)
			equal(t, "the first object", valueOf(t, c, "kept"), "from the start")
			for i := range acknowledged {
				equal(t, "the size of an acknowledged object", len(valueOf(t, c, fmt.Sprint("large-", i))), 512<<10)
			}
		})
	}
}

// TestSQLiteLevelsOff has the API server compact every 10 s in place of every 5 minutes.
func TestSQLiteLevelsOff(t *testing.T) {
	t.Parallel()
	const rewrites, stretches, kib = 100_000, 4, 1
	h := newSite(t).host(t, lab.HostSpec{Name: "c1"})
	h.write(t, configFile, "spec: {storage: {type: kine}, api: {extraArgs: {etcd-compaction-interval: 10s}}}")
	c := found(t, h, "controller", onlyTheAPI)
	var sizes []int64
	for range stretches {
		for range rewrites / stretches {
			must(t, put(t.Context(), c, "busy", filling(kib)))
		}
		files, err := filepath.Glob(h.Path(dataDir + "/db/*"))
		must(t, err)
		var size int64
		for _, file := range files {
			info, err := os.Stat(file)
			must(t, err)
			size += info.Size()
		}
		sizes = append(sizes, size>>20)
	}
	t.Logf("MiB after each %d rewrites: %d", rewrites/stretches, sizes)
	// Without compaction each stretch would add as much as the first, or more: a row holds the old value and the new.
	if added, unchecked := sizes[stretches-1]-sizes[0], int64(2*kib*rewrites/stretches>>10); added >= unchecked {
		t.Fatalf("the last three stretches have added %d MiB, and one alone writes %d", added, unchecked)
	}
}
