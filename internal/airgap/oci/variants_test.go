package oci

import (
	"encoding/json"
	"strings"
	"testing"

	"github.com/containerd/platforms"
	"github.com/opencontainers/go-digest"
	ocispec "github.com/opencontainers/image-spec/specs-go/v1"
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

func TestEndlessIndexesAreRefused(t *testing.T) {
	top := ocispec.Descriptor{MediaType: ocispec.MediaTypeImageIndex, Digest: digest.FromString("an index")}
	_, err := Variants(top, func(ocispec.Descriptor) ([]byte, error) {
		return json.Marshal(ocispec.Index{Manifests: []ocispec.Descriptor{top, top}})
	})
	if err == nil || !strings.Contains(err.Error(), "more than 1000 entries") {
		t.Errorf("the error is %v", err)
	}
}
