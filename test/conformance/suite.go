package main

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"log"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"syscall"
	"time"

	"github.com/onsi/ginkgo/v2/types"

	"atoll.dev/atoll/internal/lab"
)

// suite is upstream's test executable.
type suite struct{ options }

func (s suite) program(name string) string { return filepath.Join(s.dir, "bin", name) }

// command has none of the caller's proxies and kubeconfigs, and leaves nothing outside scratch.
func (s suite) command(ctx context.Context, scratch, program string, args ...string) *exec.Cmd {
	cmd := exec.CommandContext(ctx, s.program(program), args...)
	cmd.Dir, cmd.Env = scratch, []string{"HOME=" + scratch, "TMPDIR=" + scratch, "PATH=" + scratch + ":" + os.Getenv("PATH")}
	// An interrupted suite still writes its report.
	cmd.SysProcAttr = &syscall.SysProcAttr{Setpgid: true}
	cmd.Cancel, cmd.WaitDelay = func() error { return syscall.Kill(-cmd.Process.Pid, syscall.SIGINT) }, time.Minute
	return cmd
}

func (s suite) list(ctx context.Context) (all []test, err error) {
	scratch, err := os.MkdirTemp("", "conformance")
	if err != nil {
		return nil, err
	}
	defer func() { err = errors.Join(err, os.RemoveAll(scratch)) }()
	focus := "--ginkgo.focus=" + regexp.QuoteMeta(conformance) + "|" + regexp.QuoteMeta(networkPolicy)
	if output, err := s.command(ctx, scratch, "e2e.test", "--ginkgo.dry-run", "--ginkgo.json-report="+reportFile, focus).CombinedOutput(); err != nil {
		return nil, fmt.Errorf("list the tests: %w\n%s", err, output)
	}
	results, err := readReport(filepath.Join(scratch, reportFile))
	for _, r := range results {
		all = append(all, r.Test)
	}
	slices.Sort(all)
	return all, err
}

func (s suite) imageNames(ctx context.Context, scratch string) ([]string, error) {
	output, err := s.command(ctx, scratch, "e2e.test", "--list-images").Output()
	return strings.Fields(string(output)), err
}

const reportFile = "report.json"

// readReport leaves out the tests that were not chosen, or were cut off.
func readReport(path string) (results []result, err error) {
	data, err := os.ReadFile(path)
	if err != nil {
		return nil, err
	}
	var reports []types.Report
	if err := json.Unmarshal(data, &reports); err != nil {
		return nil, fmt.Errorf("%s: %w", path, err)
	}
	for _, report := range reports {
		for _, spec := range report.SpecReports.WithLeafNodeType(types.NodeTypeIt) {
			r := result{Test: test(spec.FullText()), Outcome: failed, Cause: spec.Failure.Message, Seconds: spec.RunTime.Seconds()}
			switch {
			case spec.State == types.SpecStatePassed:
				r.Outcome = passed
			case spec.State.Is(types.SpecStateInterrupted), spec.State.Is(types.SpecStateSkipped|types.SpecStatePending) && r.Cause == "":
				continue
			case spec.State.Is(types.SpecStateSkipped):
				r.Outcome = notRun
			}
			results = append(results, r)
		}
	}
	return results, nil
}

// run starts the suite in a lab host's network, from which it reaches the cluster and nothing else.
func (s suite) run(ctx context.Context, from *lab.Host, scratch string, b batch, book ledger) error {
	logFile, err := os.Create(filepath.Join(s.dir, time.Now().Format("20060102-150405")+".log"))
	if err != nil {
		return err
	}
	args := []string{fmt.Sprint("--procs=", b.parallel), "--no-color", "--silence-skips", "--timeout=2h", "--output-dir=" + scratch, "--json-report=" + reportFile}
	for _, t := range b.tests {
		args = append(args, "--focus= "+regexp.QuoteMeta(string(t))+"$")
	}
	cmd := s.command(ctx, scratch, "ginkgo", append(args, s.program("e2e.test"), "--",
		"--provider=skeleton", "--kubeconfig="+filepath.Join(scratch, kubeconfigFile), "--kubectl-path="+filepath.Join(scratch, "kubectl"))...)
	cmd.Stdout, cmd.Stderr = logFile, logFile
	log.Printf("running %d tests, %d at a time; the output is in %s", len(b.tests), b.parallel, logFile.Name())
	if err := errors.Join(from.InNetwork(cmd.Start), logFile.Close()); err != nil {
		return err
	}
	// A test that fails is in the report.
	ended := cmd.Wait()
	results, err := readReport(filepath.Join(scratch, reportFile))
	if len(results) == 0 {
		return errors.Join(fmt.Errorf("the suite has run no test; see %s", logFile.Name()), ended, err)
	}
	for _, r := range results {
		if err = errors.Join(err, book.note(r)); r.Outcome != passed {
			log.Printf("%s: %s", r.Outcome, r.Test)
		}
	}
	return errors.Join(err, os.Remove(filepath.Join(scratch, reportFile)), context.Cause(ctx))
}
