package clusterfile

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"atoll.dev/atoll/api/k0sctl/v1beta1"
)

func TestUploads(t *testing.T) {
	dir := inDir(t, map[string]string{
		"s[1]/a.tar": "", "s[1]/b-arm64.tar": "", "s[1]/tree/.c": "", "s[1]/tree/deep/d.tar": "",
		"s[1]/good.yaml": minimal + `    files:
    - {src: a.tar}
    - {src: "b-%p.tar", dst: /opt/b, perm: 4755, dirPerm: 0700, user: u, group: g}
    - {src: tree, dstDir: ~/t}
    - {src: "**/[ad].tar", dstDir: /images/}
    - {src: "https://u:p@a.example/k0s-%v.tar?x=y", dstDir: /images}
    - {data: text, dstDir: /etc, dst: e}
`,
		"s[1]/bad.yaml": minimal + `    k0sBinaryPath: absent
    files:
    - {src: absent.tar}
    - {src: "*.zip"}
    - {src: "*.tar", dst: one}
    - {src: a.tar}
    - {data: text, dst: a.tar}
`,
	})
	f := must(Load(Source{Paths: []string{"s[1]/good.yaml"}}))(t)
	var got []string
	for _, u := range must(f.Uploads(f.Cluster.Spec.Hosts[0], v1beta1.Tokens{Version: "v1+atoll.0", Arch: "arm64"}))(t) {
		got = append(got, fmt.Sprintf("%s%s%s %s %o %o%s%s", strings.TrimPrefix(u.LocalPath, dir+"/s[1]/"), u.URL, u.Data, u.Destination, u.Mode, u.DirMode, u.User, u.Group))
	}
	want := []string{
		"a.tar a.tar 600 755", "b-arm64.tar /opt/b 4755 700ug", "tree/.c t/.c 600 755", "tree/deep/d.tar t/deep/d.tar 600 755",
		"a.tar /images/a.tar 600 755", "tree/deep/d.tar /images/tree/deep/d.tar 600 755",
		"https://u:p@a.example/k0s-v1%2Batoll.0.tar?x=y /images/k0s-v1+atoll.0.tar 644 755", "text /etc/e 644 755",
	}
	if !slices.Equal(got, want) || f.MissingSources() != nil {
		t.Errorf("got %q\nwant %q\nmissing %v", got, want, f.MissingSources())
	}

	f = must(Load(Source{Paths: []string{"s[1]/bad.yaml"}}))(t)
	_, err := f.Uploads(f.Cluster.Spec.Hosts[0], v1beta1.Tokens{})
	wantLines(t, err,
		"s[1]/bad.yaml:9: spec.hosts[0].files[0].src: "+dir+"/s[1]/absent.tar",
		"s[1]/bad.yaml:10: spec.hosts[0].files[1].src: "+dir+"/s[1]/*.zip holds or matches no file",
		"s[1]/bad.yaml:11: spec.hosts[0].files[2].src: stands for 2 files",
		"s[1]/bad.yaml:13: spec.hosts[0].files[4]: spec.hosts[0].files[3] also writes a.tar")
	if missing := f.MissingSources(); len(missing) != 4 || missing[0].Line != 7 {
		t.Errorf("got %v", missing)
	}
}
