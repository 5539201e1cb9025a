package e2e

import (
	"fmt"
	"maps"
	"testing"
	"time"

	"atoll.dev/atoll/api/fleet/v1alpha1"
	"atoll.dev/atoll/internal/fleet/objects"
	"atoll.dev/atoll/internal/lab"
)

// BenchmarkFleet has 200 clusters of five machines that do not boot, beside a plain controller that runs for as long.
func BenchmarkFleet(b *testing.B) {
	const clusters, period, periods = 200, time.Minute, 4
	f := newFleet(b, false, "--fleet-period="+period.String())
	plain := f.site.host(b, lab.HostSpec{Name: "plain"})
	found(b, plain, "controller")
	began := time.Now()
	for i := range clusters {
		// The manager has no route there, so no packet leaves it.
		f.onProxmox(b, named(fmt.Sprint("site", i)), "proxmox-atoll", 3, 2, "proxmox: {addresses: [10.64.0.1-10.64.255.254], prefix: 16}, repair: {unhealthyAfter: 24h}")
	}
	within(b, time.Hour, func() error {
		time.Sleep(2 * time.Second)
		machines, err := objects.List[v1alpha1.Machine](b.Context(), f.api)
		running := 0
		for _, m := range machines {
			if m.Status.Infrastructure.State == v1alpha1.Running {
				running++
			}
		}
		return unless(err == nil && running == 5*clusters, "%d machines run (%v)", running, err)
	})
	b.ReportMetric(time.Since(began).Seconds(), "s-to-create")
	equal(b, "the number of VMs", len(f.proxmox.sim.VMs()), 5*clusters)
	// Time to come to rest, and to give start-up garbage back.
	time.Sleep(5 * period)
	before := f.proxmox.sim.Calls()
	time.Sleep(periods * period)
	calls, total := f.proxmox.sim.Calls(), 0
	maps.DeleteFunc(calls, func(call string, n int) bool { return n == before[call] })
	for call, n := range calls {
		calls[call], total = n-before[call], total+n-before[call]
	}
	b.Log("the calls at rest:", calls)
	b.ReportMetric(float64(total)/(periods*period).Minutes(), "calls/min")
	manager, other := f.controller.usages(b), summed(plain.usages(b))
	b.ReportMetric(manager["fleet"].pss, "MiB-process")
	b.ReportMetric(summed(manager).pss-other.pss, "MiB-above-plain")
	b.ReportMetric(summed(manager).pss/other.pss, "x-plain")
}
