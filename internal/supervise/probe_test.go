package supervise

import (
	"net/http"
	"net/http/httptest"
	"sync"
	"testing"
)

func TestKeptProbeChangesItsConnectionOnlyWhenThatFails(t *testing.T) {
	var mu sync.Mutex
	refused, refuseAll := map[string]bool{}, false
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		mu.Lock()
		defer mu.Unlock()
		if refused[r.RemoteAddr] = refused[r.RemoteAddr] || refuseAll; refused[r.RemoteAddr] {
			w.WriteHeader(http.StatusUnauthorized)
		}
	}))
	defer server.Close()
	probe := KeptProbe(server.URL, nil)
	expect := func(passes bool, connections int) {
		t.Helper()
		err := probe(t.Context())
		mu.Lock()
		defer mu.Unlock()
		if (err == nil) != passes || len(refused) != connections {
			t.Fatalf("the probe gave %v after %d connections, want %d", err, len(refused), connections)
		}
	}
	change := func(apply func()) {
		mu.Lock()
		defer mu.Unlock()
		apply()
	}
	expect(true, 1)
	expect(true, 1)
	change(func() {
		for connection := range refused {
			refused[connection] = true
		}
	})
	expect(true, 2)
	change(func() { refuseAll = true })
	expect(false, 3)
	change(func() { refuseAll = false })
	expect(true, 4)
}
