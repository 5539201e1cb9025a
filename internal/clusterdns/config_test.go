package clusterdns

import (
	"net/netip"
	"os"
	"path/filepath"
	"reflect"
	"strings"
	"testing"

	"atoll.dev/atoll/internal/host/hosttest"
	"atoll.dev/atoll/internal/host/resolv"
)

var serviceIP = netip.MustParseAddr("10.96.0.10")

func sampleServer(host string) Server {
	return Server{
		Listen: netip.MustParseAddrPort("192.0.2.4:10053"), Domain: "cluster.local", Pods: netip.MustParsePrefix("10.244.0.0/16"),
		ServiceIP: serviceIP, Kubeconfig: `/my "data" #1/kubelet.conf`, Host: resolv.Parse(host),
	}
}

// The form that most clusters have, with the usual additions.
const edited = `.:53 {
    errors
    health {
       lameduck 5s
    }
    ready
    hosts { 192.0.2.7 nas.site.test
       fallthrough }
    kubernetes cluster.local in-addr.arpa ip6.arpa {
       pods insecure
    }
    template IN A wild.test {
       answer "{{ .Name }} 60 IN A 192.0.2.8"
    }
    forward . /etc/resolv.conf
}
corp.test:53,
dns://lab.test {
    forward . 192.0.2.53 tls://192.0.2.54:853 {
       tls /etc/coredns/ca.crt
    }
}
zone.test {
    file zone.db
}
`

func TestAnEditedCorefileRunsOnTheHost(t *testing.T) {
	files := Files{CorefileKey: edited, "zone.db": "a 60 A 192.0.2.9", "ca.crt": "authority", "spare": ""}
	config, err := Read(files, "cluster.local", serviceIP)
	hosttest.Must(t, err)
	hosttest.WantText(t, strings.Join(config.Notices, "\n"), "Corefile:3: health has no effect", "Corefile:6: ready has no effect", "spare has no effect")

	dir := t.TempDir()
	written := func() (text string, changed bool) {
		changed, err := sampleServer("nameserver 192.0.2.1").Write(config, filepath.Join(dir, "Corefile"))
		hosttest.Must(t, err)
		data, err := os.ReadFile(filepath.Join(dir, "Corefile"))
		hosttest.Must(t, err)
		return string(data), changed
	}
	text, _ := written()
	hosttest.WantText(t, text, "hosts /dev/null {\n\t\t192.0.2.7 nas.site.test\n\t\tfallthrough\n\t}", `answer "{{ .Name }} 60 IN A 192.0.2.8"`,
		"forward . 192.0.2.1:53\n", "corp.test:10053 lab.test:10053 {", "tls "+dir+"/coredns/ca.crt\n", "file "+dir+"/coredns/zone.db\n")
	if guarded := strings.Count(text, "{\n\tbind 192.0.2.4\n\tacl {"); guarded != 3 || strings.Contains(text, "health") {
		t.Errorf("want three guarded servers and no health plugin:\n%s", text)
	}
	if again, changed := written(); changed || again != text {
		t.Errorf("a second rendering differs:\n%s", again)
	}
	files["zone.db"] = "b 60 A 192.0.2.9"
	_, changed := written()
	if zone, _ := os.ReadFile(dir + "/coredns/zone.db"); !changed || string(zone) != files["zone.db"] {
		t.Errorf("after an edit of the zone: changed %t, content %q", changed, zone)
	}
}

func TestACorefileThatCannotRunIsRefused(t *testing.T) {
	within := func(plugin string) string { return ".:53 {\nkubernetes cluster.local\n" + plugin + "\n}" }
	for corefile, want := range map[string]string{
		"":                                   "no kubernetes plugin for them",
		".:53 {\nkubernetes other.local\n}":  "no kubernetes plugin for them",
		".:53 {\nerrors":                     `Corefile:1: this "{" is never closed`,
		within("}"):                          `Corefile:4: "}" has no place here`,
		within(strings.Repeat("a {\n", 100)): `"{" has no place here`,
		within("") + "\nsite.test":           "Corefile:5: site.test needs its plugins",
		within("") + "\n. {\n}":              "the zone . has a server already",
		within("") + "\na.test:5353 {\n}":    "write ZONE:53",
		within("") + "\ntls://a.test {\n}":   "write ZONE:53",
		within("") + "\nimport custom/*":     "imports and snippets",
		within("import /etc/shadow"):         `no plugin "import"`,
		within("cache {\nimport /etc/a\n}"):  "import /etc/a cannot be used",
		within("bind 0.0.0.0"):               `Corefile:3: there is no plugin "bind"`,
		within("hosts /etc/shadow"):          "/etc/shadow is no entry",
		within("file /etc/coredns/../x"):     "is no entry",
		within("loadbalance weighted /w"):    "/w is no entry",
		within("file including"):             "$INCLUDE directive not allowed",
		within("forward . /etc/other.conf"):  "cannot forward to /etc/other.conf",
		within("forward . 10.96.0.10:53"):    "cannot forward to 10.96.0.10:53",
		within("forward . {$SERVER}"):        "variables cannot be used",
		within("log \"open\n\""):             "a quote is not closed",

		within("") + "\nlocal {\nhosts\n}":                           "no kubernetes plugin for them",
		"a.test {\nkubernetes cluster.local\n}":                      "no kubernetes plugin for them",
		within("hosts {\n192.0.2.1 a {\n}\n}"):                       `"{" has no place here`,
		within("cache {\nreload -1s\n}"):                             "reload is negative",
		within("# \u0096"):                                           "Corefile:3: there is a control character",
		within("template IN A {\nanswer \"{{ `$INCLUDE` }} /a\"\n}"): "must begin with a name",
		within("forward . 192.0.2.1 {\ntls /root/key\n}"):            "/root/key is no entry",
		within("kubernetes a.test {\npods verified\n}"):              "Corefile:4: pods verified cannot be used",
		within("kubernetes a.test {\nkubeconfig /k\n}"):              "kubeconfig /k cannot be used",
		within("# " + strings.Repeat("padding ", 100_000)):           "may have 512",
	} {
		_, err := Read(Files{CorefileKey: corefile, "including": "$inc()lude /etc/shadow"}, "cluster.local", serviceIP)
		hosttest.WantError(t, err, want)
	}
}

// What CoreDNS reads must be what was checked.
func FuzzWrittenWordsReadTheSame(f *testing.F) {
	for _, seed := range []string{edited, "a { b \"c d\" \"\" e\\ \"f\\\"#\" g\"h }", "a {\n\"b\\\\\" \"\\\\\\\" x\" }", "a { \"\u00a0\" }"} {
		f.Add(seed)
	}
	var withoutLines func([]statement) []statement
	withoutLines = func(block []statement) []statement {
		for i := range block {
			block[i].line, block[i].block = 0, withoutLines(block[i].block)
		}
		return block
	}
	f.Fuzz(func(t *testing.T, corefile string) {
		first, err := parse(corefile)
		if err != nil {
			return
		}
		var b strings.Builder
		write(&b, first, "")
		if second, err := parse(b.String()); err != nil || !reflect.DeepEqual(withoutLines(first), withoutLines(second)) {
			t.Errorf("%q was written as %q: %v", corefile, b.String(), err)
		}
	})
}
