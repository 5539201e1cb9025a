// Command conformance runs Kubernetes' own end-to-end suite against a lab. `make conformance` builds what it needs.
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"log"
	"os"
	"os/signal"
	"regexp"
	"slices"
	"strings"
	"syscall"

	"atoll.dev/atoll/internal/lab"
)

type options struct {
	// dir has the suite's programs, and takes the results.
	dir                        string
	executable, sources, shard string
	focus                      string
	parallel                   int
}

func main() {
	lab.RunInternal()
	var o options
	flag.StringVar(&o.dir, "dir", "", "the directory with bin/ and packages/, which also takes the results")
	flag.StringVar(&o.executable, "executable", "", "the atoll to test")
	flag.StringVar(&o.sources, "sources", "", "test/images in the Kubernetes module")
	flag.StringVar(&o.focus, "focus", "", "run only the tests whose names match")
	flag.StringVar(&o.shard, "shard", "1/1", "run only that part of them")
	flag.IntVar(&o.parallel, "parallel", 8, "how many tests run at once")
	flag.Parse()
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	err := run(ctx, o)
	if stop(); err != nil {
		log.Fatal(err)
	}
}

func run(ctx context.Context, o options) error {
	focus, err := regexp.Compile(o.focus)
	if err != nil {
		return fmt.Errorf("FOCUS: %w", err)
	}
	s := suite{o}
	all, err := s.list(ctx)
	if err != nil {
		return err
	}
	chosen, err := choose(all, focus, o.shard)
	if err != nil {
		return err
	}
	if chosen, err = leaveOutSCTP(chosen); err != nil {
		return err
	}
	book, err := openLedger(o.dir, o.executable)
	if err != nil {
		return err
	}
	if due := book.notPassed(chosen); len(due) > 0 {
		log.Printf("%d of %d tests are to run", len(due), len(chosen))
		err = s.runInLab(ctx, due, book)
	}
	book.report(os.Stdout, all)
	if left := book.notPassed(chosen); len(left) > 0 {
		err = errors.Join(err, fmt.Errorf("%d of the %d chosen tests have not passed; the same command runs those again", len(left), len(chosen)))
	}
	return err
}

// leaveOutSCTP spares each of those tests the ten minutes that it takes to fail on a kernel without the protocol.
func leaveOutSCTP(tests []test) ([]test, error) {
	protocols, err := os.ReadFile("/proc/net/protocols")
	if err != nil || strings.Contains(string(protocols), "\nSCTP ") {
		return tests, err
	}
	count := len(tests)
	if tests = slices.DeleteFunc(tests, func(t test) bool { return t.has(needsSCTP) }); len(tests) == 0 {
		return nil, errors.New("these tests need SCTP in the kernel; run `sudo modprobe sctp`")
	} else if len(tests) < count {
		log.Printf("%d tests are not run, as the kernel has no SCTP; `sudo modprobe sctp` may add it", count-len(tests))
	}
	return tests, nil
}
