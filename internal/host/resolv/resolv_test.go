package resolv

import (
	"os"
	"testing"

	"atoll.dev/atoll/internal/host/hosttest"
)

func TestParse(t *testing.T) {
	for _, tt := range []struct{ name, text, want string }{
		{"comments and CRLF", "# nameserver 192.0.2.9\r\nnameserver\t192.0.2.1 ; old\r\nnameserver 2001:db8::1", "nameserver 192.0.2.1\nnameserver 2001:db8::1\n"},
		{"nonsense", "nameserver\nnameserver dns.example\nsortlist 192.0.2.0\n\x00\x00", ""},
		{"the last search list wins", "domain a\nsearch b . c\n", "search b c\n"},
		{"systemd's empty search list", "search .\n", ""},
		{"options add up", "options edns0\noptions ndots:2 rotate\n", "options edns0 ndots:2 rotate\n"},
	} {
		if got := Parse(tt.text).String(); got != tt.want {
			t.Errorf("%s: %q, want %q", tt.name, got, tt.want)
		}
	}
}

func TestPodsGetOnlyServersThatTheyCanReach(t *testing.T) {
	hosttest.Isolated(t, func() {
		hosttest.Write(t, resolvedFile, "nameserver 127.0.0.1\nnameserver 192.0.2.53\nsearch other\n")
		for host, want := range map[string]string{
			"nameserver 127.0.0.53\nsearch site\n":                                                "nameserver 192.0.2.53\nsearch site\n",
			"nameserver ::1\nnameserver 0.0.0.0\nnameserver fe80::1%eth0\nnameserver 192.0.2.1\n": "nameserver 192.0.2.1\n",
			"": "",
		} {
			hosttest.Write(t, hostFile, host)
			if got := ForPods().String(); got != want {
				t.Errorf("%q gave %q, want %q", host, got, want)
			}
		}
		hosttest.Must(t, os.Remove(hostFile))
		if got := ForPods().String(); got != "" {
			t.Errorf("no file gave %q", got)
		}
	})
}
