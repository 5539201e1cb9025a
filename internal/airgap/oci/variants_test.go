package oci

import (
	"strings"
	"testing"

	"github.com/containerd/platforms"
)

func TestBest(t *testing.T) {
	for _, tt := range []struct{ host, offered, want string }{
		{"amd64", "386 amd64/v3 amd64 arm64", "amd64"},
		{"amd64", "386 amd64/v3 amd64/v2", "amd64/v2"},
		{"amd64", "arm64 386", "386"},
		{"amd64/v3", "amd64 amd64/v4 amd64/v2", "amd64/v2"},
		{"arm64", "arm/v7 arm64/v8", "arm64"},
		{"arm64", "arm/v7 arm64/v8.2", "arm64/v8.2"},
		{"arm64", "arm/v6 arm/v7 amd64", "arm/v7"},
		{"arm64", "amd64 riscv64", ""},
		{"arm64", "", ""},
	} {
		variants := []Variant{{Platform: platforms.MustParse("windows/" + tt.host)}}
		for offered := range strings.FieldsSeq(tt.offered) {
			variants = append(variants, Variant{Platform: platforms.Normalize(platforms.MustParse("linux/" + offered))})
		}
		got := ""
		if best, found := Best(variants, platforms.MustParse("linux/"+tt.host)); found {
			got = strings.TrimPrefix(platforms.Format(best.Platform), "linux/")
		}
		if got != tt.want {
			t.Errorf("of %q, %s takes %q, want %q", tt.offered, tt.host, got, tt.want)
		}
	}
}
