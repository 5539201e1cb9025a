package balancer

import (
	"context"
	"errors"
	"io"
	"net"
	"strings"
	"testing"
)

func TestReviewLeavesAServerOnlyForOneThatWorks(t *testing.T) {
	for name, tt := range map[string]struct {
		// Each has a letter for each time that the server is asked: y for ready. The last one stands.
		inUse, other string
		// want has a letter for each review: - for all well, d for doubt, and L once the connection is closed.
		want string
	}{
		"it works":                    {"y", "y", "---"},
		"it fails twice":              {"n", "y", "dL"},
		"it fails every other time":   {"nynyny", "y", "d-d-d-"},
		"none works":                  {"n", "n", "d--"},
		"the other comes back":        {"n", "nny", "d--L"},
		"the quorum comes back":       {"nny", "y", "d--"},
		"there is no other to go for": {"n", "", "---"},
	} {
		t.Run(name, func(t *testing.T) {
			inUse, other := running(t), running(t)
			balancer := New("")
			balancer.Set([]string{inUse})
			conn, err := balancer.Dial(t.Context())
			must(t, err)
			defer conn.Close()
			if tt.other != "" {
				balancer.Set([]string{inUse, other})
				balancer.blame(other)
			}
			answers := map[string]string{inUse: tt.inUse, other: tt.other}
			ready := func(_ context.Context, server string) error {
				next := answers[server]
				if len(next) > 1 {
					answers[server] = next[1:]
				}
				if next[0] != 'y' {
					return io.EOF
				}
				return nil
			}
			got, failures := "", map[string]int{}
			for range tt.want {
				letter := map[bool]string{true: "d", false: "-"}[balancer.review(t.Context(), ready, failures)]
				if _, err := conn.Write([]byte("x")); errors.Is(err, net.ErrClosed) {
					letter = "L"
				}
				got += letter
			}
			if got != tt.want {
				t.Errorf("the reviews went %s, want %s", got, tt.want)
			}
			// The order is random among equals.
			for range 32 {
				if strings.HasSuffix(got, "L") && balancer.order()[0] != other {
					t.Fatal("the next connection may go to the server that was left")
				}
			}
		})
	}
}
