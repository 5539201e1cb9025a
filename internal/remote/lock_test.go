package remote

import (
	"bufio"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"sync/atomic"
	"testing"
	"time"
)

func lock(t *testing.T, h *Host, holder string) *Lock {
	t.Helper()
	l, err := h.Lock(t.Context(), holder)
	must(t, err)
	return l
}

func testHandOver(t *testing.T, first, second *Host, path string) {
	l := lock(t, first, "ann's\n$laptop")
	wantText(t, read(t, path), "ann's $laptop")
	_, err := second.tryLock(t.Context(), "bob")
	wantError(t, err, "locked by ann's $laptop since 20")
	must(t, l.Release())
	must(t, l.Release())
	select {
	case <-l.Lost():
		t.Error("a released lock counts as lost")
	default:
	}
	wantEqual(t, shell(t, "find /run/lock /tmp -name 'k0sctl*' 2>/dev/null || :"), "")
	must(t, lock(t, second, "bob").Release())
}

func TestLock(t *testing.T) {
	onSite(t, func() {
		port := sshd(t)
		h := dial(t, new(Dialer), builtInTarget("root", port))
		testHandOver(t, dial(t, new(Dialer), systemTarget("root", port)), dial(t, new(Dialer), Target{Local: true}), "/run/lock/k0sctl")

		t.Run("racers, after a holder that died on the host", func(t *testing.T) {
			write(t, "/run/lock/k0sctl", "atoll long ago\n")
			write(t, "/run/lock/k0sctl.claim-1-1", "long ago\n")
			var holders, turns atomic.Int32
			together(t, 6, func(int) error {
				for turns.Load() < 12 {
					l, err := h.Lock(t.Context(), "racer")
					if errors.As(err, new(*LockedError)) {
						continue
					} else if err != nil {
						return err
					}
					wantEqual(t, holders.Add(1), 1)
					err = h.Run(t.Context(), Script("sleep 0.02"))
					holders.Add(-1)
					turns.Add(1)
					if err := errors.Join(err, l.Release()); err != nil {
						return err
					}
				}
				return nil
			})
		})

		t.Run("k0sctl's lock", func(t *testing.T) {
			write(t, "/run/lock/k0sctl", "laptop-42")
			_, err := h.Lock(t.Context(), "ann")
			wantError(t, err, "locked by k0sctl laptop-42")
			shell(t, "touch -d '-31 seconds' /run/lock/k0sctl")
			must(t, lock(t, h, "ann").Release())
		})

		eachClient(t, func(t *testing.T, target func(string, int) Target) {
			victim := exec.Command("/proc/self/exe")
			victim.Env = append(os.Environ(), fmt.Sprint(victimPort, "=", port), fmt.Sprint(victimSystem, "=", target("", port).OpenSSH != nil))
			_, err := victim.StdinPipe()
			must(t, err)
			out, err := victim.StdoutPipe()
			must(t, err)
			masters := running("atoll-ssh-")
			must(t, victim.Start())
			said, _ := bufio.NewReader(out).ReadString('\n')
			wantEqual(t, said, "<nil>\n")
			must(t, victim.Process.Kill())
			wantError(t, victim.Wait(), "killed")
			must(t, lock(t, h, "heir").Release())
			eventually(t, "the victim's ssh ends", func() bool { return running("atoll-ssh-") <= masters })
		})

		shell(t, "rm -r /run/lock")
		testHandOver(t, h, h, "/tmp/k0sctl.lock")
	})
}

func TestLockOfASilentHolder(t *testing.T) {
	onSite(t, func() {
		server := sshd(t)
		port, pull := cable(t, server)
		h := dial(t, new(Dialer), builtInTarget("root", server))
		l := lock(t, dial(t, &Dialer{silence: 5 * time.Second}, builtInTarget("root", port)), "ann")
		// Two of these outlast the silence, so heartbeats are what keeps the lock.
		for range 2 {
			_, err := h.Lock(t.Context(), "bob")
			wantError(t, err, "locked by ann")
		}
		pull()
		var heir *Lock
		eventually(t, "the lock is taken over", func() bool {
			heir, _ = h.Lock(t.Context(), "bob")
			return heir != nil
		})
		select {
		case <-l.Lost():
		default:
			t.Error("both believe that they have the lock")
		}
		wantError(t, l.Release(), "lost")
		must(t, h.Close())
		<-heir.Lost()
	})
}
