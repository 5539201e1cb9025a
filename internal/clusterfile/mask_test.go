package clusterfile

import (
	"strings"
	"testing"
)

func TestMaskTextHidesTheSecretAlone(t *testing.T) {
	for _, text := range []string{
		"dial postgres://kine:HIDDEN@db/kine: refused",
		"GET https://h/a?X-Amz-Signature=HIDDEN&part=1",
		`level=info password="HIDDEN HIDDEN" user=me`,
		`{"secretAccessKey":"HIDDEN","bucket":"a"}`,
		"run --token HIDDEN --token-file /etc/token",
		"Authorization: Bearer HIDDEN",
		"--token-file=/etc/token is missing",
	} {
		want := strings.NewReplacer("HIDDEN HIDDEN", "*", "HIDDEN", "*").Replace(text)
		if got := MaskText(text, "*"); got != want {
			t.Errorf("got %s, want %s", got, want)
		}
	}
}
