package clusterdns

import (
	"strings"
	"testing"

	"atoll.dev/atoll/internal/host/hosttest"
)

func TestCorefile(t *testing.T) {
	for _, tt := range []struct {
		name, host, want, unwanted string
		blocks                     int
	}{
		{"no name server", "", "\tnxdomain\n", "forward", 1},
		{"a stub and IPv6", "nameserver 127.0.0.53\nnameserver 2001:db8::1", "forward . 127.0.0.53:53 [2001:db8::1]:53 {", "nxdomain", 1},
		{"the host asks the cluster", "nameserver 10.96.0.10", "\tnxdomain\n", "10.96.0.10", 1},
		{"too many servers", strings.Repeat("nameserver 192.0.2.1\n", 15) + "nameserver 192.0.2.16", strings.Repeat(" 192.0.2.1:53", 15) + " {", "192.0.2.16", 1},
		{"search domains, each once", "search Site.example. site.example lan", "}\ncluster.local.site.example:10053 cluster.local.lan:10053 {", "Site", 2},
		{"search domains that are no names", "search odd{ odd_name", "\tnxdomain\n", "odd", 1},
	} {
		t.Run(tt.name, func(t *testing.T) {
			config, err := Read(Default("cluster.local"), "cluster.local", serviceIP)
			hosttest.Must(t, err)
			corefile := sampleServer(tt.host).corefile(config, "/files")
			hosttest.WantText(t, corefile, tt.want, `kubeconfig "/my \"data\" #1/kubelet.conf"`)
			// No block may answer anyone outside the cluster.
			guarded := strings.Count(corefile, "10053 {\n\tbind 192.0.2.4\n\tacl {\n\t\tallow net 10.244.0.0/16 192.0.2.4\n\t\tdrop\n")
			if strings.Contains(corefile, tt.unwanted) || guarded != tt.blocks || strings.Count(corefile, "\n}\n") != tt.blocks {
				t.Errorf("want %d guarded blocks and no %q:\n%s", tt.blocks, tt.unwanted, corefile)
			}
		})
	}
}
