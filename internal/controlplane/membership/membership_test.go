package membership

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"

	"atoll.dev/atoll/internal/host/hosttest"
)

// list takes one letter for each member: u for a voter that is up, d for one that is down, l for a learner that is up.
func list(states string) List {
	l := List{Quorum: true}
	for i, state := range states {
		l.Members = append(l.Members, Member{
			ID: fmt.Sprint(i), Name: fmt.Sprint("c", i), PeerURL: fmt.Sprintf("https://192.0.2.%d:2380", i), Learner: state == 'l', Reachable: state != 'd',
		})
	}
	return l
}

func TestTheFirstMemberLeaves(t *testing.T) {
	for states, refusal := range map[string]string{
		"uu": "", "uuu": "", "duu": "", "lu": "", "uuud": "", "dduuu": "", "luud": "",
		"u": "last member", "ul": "last member", "uud": "no answer from c2", "uudl": "would lose its quorum", "uuudd": "c3 at 192.0.2.3 and c4",
	} {
		l := list(states)
		if err := l.CheckLeave(l.Members[0]); (err == nil) != (refusal == "") || err != nil && !strings.Contains(err.Error(), refusal) {
			t.Errorf("%s: got %v, want %q", states, err, refusal)
		}
	}
}

func TestNobodyLeavesWithoutAQuorum(t *testing.T) {
	l := list("du")
	l.Quorum = false
	hosttest.WantError(t, l.CheckLeave(l.Members[0]), "no quorum", "atoll etcd recover")
}

func TestASharedAddressNamesNoMember(t *testing.T) {
	l := list("uuu")
	l.Members[0].PeerURL, l.Members[1].Local = "https://192.0.2.1:2381", true
	byAddress, _ := l.At("192.0.2.1")
	hosttest.WantError(t, l.CheckLeave(byAddress), "share their address")
	local, _ := l.At("")
	hosttest.Must(t, l.CheckLeave(local))
}

func TestTheFirstMemberRecoversOnlyWhenNoMajorityAnswers(t *testing.T) {
	const needless = "needs no recovery"
	for states, refusal := range map[string]string{
		"ud": "", "udd": "", "ddd": "", "uudd": "", "uuddd": "", "uddll": "",
		"u": "only member", "uu": needless, "uud": needless, "duu": needless, "ul": needless, "uuudd": needless,
	} {
		l := list(states)
		l.Quorum, l.Members[0].Local = false, true
		others, err := l.CheckRecovery()
		if refusal == "" && (err != nil || !slices.Equal(others, l.Members[1:])) || refusal != "" && !strings.Contains(fmt.Sprint(err), refusal) {
			t.Errorf("%s: got %v, %v, want %q", states, others, err, refusal)
		}
	}
	if _, err := list("udd").CheckRecovery(); !errors.Is(err, ErrNoNeedToRecover) {
		t.Errorf("with a quorum that the probes have missed: %v", err)
	}
}
