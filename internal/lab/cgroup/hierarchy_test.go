package cgroup

import (
	"slices"
	"testing"

	"github.com/moby/sys/mountinfo"
)

func TestParseMemberships(t *testing.T) {
	v1 := func(name, root, options string) *mountinfo.Info {
		return &mountinfo.Info{FSType: "cgroup", Mountpoint: Top + "/" + name, Root: root, VFSOptions: options}
	}
	v2 := func(mountpoint string) *mountinfo.Info {
		return &mountinfo.Info{FSType: "cgroup2", Mountpoint: mountpoint, Root: "/"}
	}
	for name, test := range map[string]struct {
		table  string
		mounts []*mountinfo.Info
		want   []string
	}{
		"hybrid, with a hierarchy that is not mounted": {
			table:  "3:rdma:/\n2:cpu,cpuacct:/a\n1:name=systemd:/b:c\n0::/d\n",
			mounts: []*mountinfo.Info{v1("cpu,cpuacct", "/", "rw,cpu,cpuacct"), v1("systemd", "/", "rw,xattr,name=systemd"), v2(Top + "/unified")},
			want:   []string{Top + "/cpu,cpuacct/a", Top + "/systemd/b:c", Top + "/unified/d"},
		},
		"container that sees only its own group": {
			table:  "1:memory:/docker/x/a\n",
			mounts: []*mountinfo.Info{v1("memory", "/docker/x", "rw,memory")},
			want:   []string{Top + "/memory/a"},
		},
		"v2 with a stray v1 hierarchy": {
			table:  "1:net_cls:/\n0::/user.slice\n",
			mounts: []*mountinfo.Info{v2(Top), v1("net_cls", "/", "rw,net_cls")},
			want:   []string{Top + "/user.slice"},
		},
		"group outside the mount": {table: "1:memory:/other\n", mounts: []*mountinfo.Info{v1("memory", "/docker/x", "rw,memory")}},
		"nothing mounted":         {table: "0::/\n"},
	} {
		memberships, err := parseMemberships(test.table, test.mounts)
		var got []string
		for _, m := range memberships {
			got = append(got, m.dir)
		}
		if !slices.Equal(got, test.want) || (err != nil) != (test.want == nil) {
			t.Errorf("%s: got %v, %v", name, got, err)
		}
	}
}
