package cluster

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"strings"
	"time"

	"atoll.dev/atoll/internal/lab"
)

const (
	tailLines = 15
	tailBytes = 16 << 10
)

// watchingDaemons runs work, and cuts it short as soon as a host's daemon ends.
// Its errors quote the logs, since a lab that fails to come up is removed along with them.
func watchingDaemons(ctx context.Context, l *lab.Lab, work func(context.Context) error) error {
	earlierExits := map[string]int{}
	for _, host := range l.Hosts() {
		if status, err := host.DaemonStatus(ctx); err == nil {
			earlierExits[host.Name()] = status.Exits
		}
	}
	workCtx, stop := context.WithCancel(ctx)
	defer stop()
	var err error
	done := make(chan struct{})
	go func() {
		defer close(done)
		err = work(workCtx)
	}()

	tick := time.NewTicker(checkInterval)
	defer tick.Stop()
	for {
		select {
		case <-done:
			if err == nil || errors.Is(ctx.Err(), context.Canceled) {
				return err
			}
			// The work may have tripped over a dead daemon before the next tick noticed it.
			if exit := findExit(l, earlierExits); exit != nil {
				return exit
			}
			return fmt.Errorf("%w%s", err, logTails(l.Hosts()...))
		case <-tick.C:
			if exit := findExit(l, earlierExits); exit != nil {
				stop()
				<-done
				return exit
			}
		}
	}
}

func findExit(l *lab.Lab, earlierExits map[string]int) error {
	for _, host := range l.Hosts() {
		status, err := host.DaemonStatus(context.Background())
		if err == nil && status.Exits > earlierExits[host.Name()] {
			return fmt.Errorf("the daemon of %s ended with code %d%s", host.Name(), status.ExitCode, logTails(host))
		}
	}
	return nil
}

func logTails(hosts ...*lab.Host) string {
	var text strings.Builder
	for _, host := range hosts {
		if lines, err := tail(host.LogFile()); err == nil && lines[0] != "" {
			fmt.Fprintf(&text, "\n\nThe log of %s ends:\n  %s", host.Name(), strings.Join(lines, "\n  "))
		}
	}
	return text.String()
}

func tail(path string) ([]string, error) {
	log, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	defer log.Close()
	info, err := log.Stat()
	if err != nil {
		return nil, err
	}
	data, err := io.ReadAll(io.NewSectionReader(log, max(0, info.Size()-tailBytes), tailBytes))
	lines := strings.Split(strings.TrimSpace(string(data)), "\n")
	return lines[max(0, len(lines)-tailLines):], err
}
