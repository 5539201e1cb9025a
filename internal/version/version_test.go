package version_test

import (
	"bytes"
	"strings"
	"testing"

	"atoll.dev/atoll/internal/airgap/airgaptest"
	"atoll.dev/atoll/internal/host/hosttest"
	"atoll.dev/atoll/internal/version"
)

func TestIdentifyFindsTheStampWhereverItLies(t *testing.T) {
	plain := airgaptest.Atoll("arm64")
	for offset := 1<<20 - 20; offset < 1<<20+2; offset++ {
		file := append(append(bytes.Clone(plain), make([]byte, offset-len(plain))...), "atoll.release=12;"...)
		if build, err := version.Identify(bytes.NewReader(file)); err != nil || build.Version != "v1.37.2+atoll.12" || build.Arch != "arm64" {
			t.Fatalf("at %d: %+v, %v", offset, build, err)
		}
	}
	if build, err := version.Identify(bytes.NewReader(plain)); err != nil || build.Version != "v1.37.2+atoll.0" {
		t.Fatalf("without a stamp: %+v, %v", build, err)
	}
}

func TestStepsAndSkew(t *testing.T) {
	parse := func(text string) version.Number {
		number, err := version.Parse(text)
		hosttest.Must(t, err)
		return number
	}
	from := parse("v1.37.2+atoll.9")
	for to, want := range map[string]struct{ step, skew string }{
		"v1.37.2+atoll.9":      {},
		"1.37.2+atoll.10":      {},
		"v1.37.10+atoll.0":     {skew: "controllers first"},
		"v1.38.0+atoll.0":      {skew: "controllers first"},
		"v1.37.2+atoll.8":      {step: "the older"},
		"v1.37.2-rc.1+atoll.9": {step: "the older"},
		"v1.39.0+atoll.0":      {"would skip", "controllers first"},
		"v2.37.0+atoll.0":      {"would skip", "controllers first"},
	} {
		for part, err := range map[*string]error{&want.step: version.CheckStep(from, parse(to)), &want.skew: version.CheckSkew(parse(to), from, "c1")} {
			if (err == nil) != (*part == "") || err != nil && !strings.Contains(err.Error(), *part) {
				t.Errorf("%s: got %v, want %q", to, err, *part)
			}
		}
	}
	for text, part := range map[string]string{"v1.37.1+k0s.0": "never installed", "v1.37.2": "no version of atoll", "": "no version", "v1.037.2+atoll.1": "no version"} {
		_, err := version.Parse(text)
		hosttest.WantError(t, err, part)
	}
}
