package e2e

import (
	"errors"
	"maps"
	"slices"
	"testing"
	"time"

	"atoll.dev/atoll/internal/lab"
	"atoll.dev/atoll/test/figures"
)

const (
	firstLook = time.Minute
	lastLook  = 10 * time.Minute
)

// resting is a host that is looked at twice, at set times after its start.
type resting struct {
	host
	subject     string
	started     time.Time
	first, last map[string]usage
}

// BenchmarkRest starts the hosts of all rounds in turn, and leaves them alone side by side.
func BenchmarkRest(b *testing.B) {
	var hosts []*resting
	looked := make(chan struct{})
	watch := func(subject string, h host, started time.Time) {
		r := &resting{host: h, subject: subject, started: started}
		hosts = append(hosts, r)
		go func() {
			defer func() { looked <- struct{}{} }()
			r.first, r.last = r.lookAfter(b, firstLook), r.lookAfter(b, lastLook)
		}()
	}
	var serving []*contender
	var split []host
	for range rounds(b) {
		for _, s := range subjects {
			c := s.prepare(b)
			c.start(b)
			c.serve(b, 2)
			watch(s.name, c.controller, c.started)
			serving = append(serving, c)
		}
		apart := subject{args: []string{"controller"}}.prepare(b)
		worker := apart.site.host(b, lab.HostSpec{Name: "worker", DefaultRoute: true})
		// A copy, as the hosts of one lab share a file.
		worker.copyInto(b, "/usr/local/bin", setting(b, "ATOLL_BINARY"))
		apart.start(b)
		watch("controller", apart.controller, apart.started)
		awaitHealthy(b, apart.controller)
		joined := time.Now()
		apart.join(b, worker)
		watch("worker", worker, joined)
		apart.deployWeb(b)
		split = append(split, apart.controller, worker)
	}
	for range hosts {
		<-looked
	}
	for _, c := range serving {
		must(b, errors.Join(c.webAnswers(), c.apiReady(b.Context())))
	}
	awaitHealthy(b, split...)
	for _, r := range hosts {
		r.mustHaveLasted(b)
	}
	recordRest(b, hosts)
}

func (r *resting) lookAfter(b *testing.B, age time.Duration) map[string]usage {
	select {
	case <-time.After(time.Until(r.started.Add(age))):
		return r.usages(b)
	case <-b.Context().Done():
		return nil
	}
}

// mustHaveLasted is needed because a process that has died or started anew would improve each figure.
func (r *resting) mustHaveLasted(b *testing.B) {
	for program, first := range r.first {
		// nft and the like run for a moment.
		if first.cpu >= 100*time.Millisecond && r.last[program].pids != first.pids {
			b.Errorf("%s: the processes of %s are not those of the first look", r.subject, program)
		}
	}
}

func recordRest(b *testing.B, hosts []*resting) {
	whole, split := newTable(b, "At rest"), newTable(b, "At rest and apart")
	memory, cpu := newTable(b, "Memory by program"), newTable(b, "CPU by program")
	const idle = lastLook - firstLook
	percent := func(first, last usage) float64 { return 100 * float64(last.cpu-first.cpu) / float64(idle) }
	for _, r := range hosts {
		table := whole
		if r.subject == "controller" || r.subject == "worker" {
			table = split
		}
		add := func(name, unit string, value float64) {
			table.Add(figures.Figure{Name: name, Unit: unit, Charted: true}, r.subject, value)
		}
		first, last := summed(r.first), summed(r.last)
		add("Memory after 60 s", "MiB", first.pss)
		add("Memory after 10 min", "MiB", last.pss)
		add("Its anonymous part", "MiB", last.anonymous)
		add("Idle CPU", "% of a core", percent(first, last))
		add("Written at idle", "MiB/h", (last.written-first.written)/mebibyte/idle.Hours())
		for _, program := range slices.Sorted(maps.Keys(r.last)) {
			// One that ran for a moment at the last look has no history.
			if before, ok := r.first[program]; ok {
				memory.Add(figures.Figure{Name: program, Unit: "MiB"}, r.subject, r.last[program].pss)
				cpu.Add(figures.Figure{Name: program, Unit: "%"}, r.subject, percent(before, r.last[program]))
			}
		}
	}
}
