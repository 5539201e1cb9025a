// Command k3sstandin stands in for K3s in tests. It checks that it was installed as K3s demands, and then runs a node of atoll
// behind K3s's files. That proves what atoll asks of K3s, and nothing about K3s itself.
package main

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"time"

	"github.com/spf13/pflag"
)

// version is set by the linker.
var version string

const (
	atoll = "/usr/local/bin/atoll"
	// violationsFile outlasts the restarts that would bury a complaint in the log.
	violationsFile = "/var/log/k3s-standin.violations"
)

// violation is a breach of what K3s's manual says, as opposed to a failure that may pass.
type violation struct{ error }

func breach(format string, args ...any) error { return violation{fmt.Errorf(format, args...)} }

func main() {
	err := run(os.Args[1:])
	if errors.As(err, &violation{}) {
		_ = os.WriteFile(violationsFile, []byte(err.Error()+"\n"), 0o644)
	}
	if err != nil {
		fmt.Fprintln(os.Stderr, "level=fatal", err)
		os.Exit(1)
	}
}

func run(args []string) error {
	flags := pflag.NewFlagSet("k3s", pflag.ContinueOnError)
	showVersion, reset := flags.Bool("version", false, ""), flags.Bool("cluster-reset", false, "")
	restorePath, dir, name := flags.String("cluster-reset-restore-path", "", ""), flags.String("dir", "", ""), flags.String("name", "on-demand", "")
	flags.String("data-dir", "", "")
	if err := flags.Parse(args); err != nil {
		return violation{err}
	} else if *showVersion {
		fmt.Printf("k3s version %s (00000000)\ngo version go1\n", version)
		return nil
	}
	c, err := readConfig()
	if err != nil {
		return err
	}
	switch command := strings.Join(flags.Args(), " "); {
	case command == "etcd-snapshot save":
		return c.snapshot(*dir, *name)
	case command == "server" && *reset:
		return c.restore(*restorePath)
	case command == "server", command == "agent":
		c.isServer = command == "server"
		return c.serve()
	default:
		return breach("there is no command %q", command)
	}
}

func (c config) atoll(args ...string) ([]byte, error) {
	output, err := exec.Command(atoll, append(args, "--data-dir="+c.inner())...).Output()
	if exit, ok := errors.AsType[*exec.ExitError](err); ok {
		err = fmt.Errorf("atoll %s: %s", args[0], exit.Stderr)
	}
	return output, err
}

func write(path string, content []byte) error {
	return errors.Join(os.MkdirAll(filepath.Dir(path), 0o755), os.WriteFile(path, content, 0o600))
}

// snapshot is sealed with the token, as the cluster's keys in one of K3s are.
func (c config) snapshot(dir, name string) error {
	if dir == "" {
		dir = c.path("server/db/snapshots")
	}
	archive, err := c.atoll("backup", "--no-images", "--save-path=-")
	if err != nil {
		return err
	}
	return write(filepath.Join(dir, fmt.Sprintf("%s-%s-%d", name, c.NodeName, time.Now().Unix())), append([]byte(password(c.Token)+"\n"), archive...))
}

func (c config) restore(path string) error {
	content, err := os.ReadFile(path)
	token, archive, _ := strings.Cut(string(content), "\n")
	switch {
	case err != nil:
		return violation{err}
	case c.Server != "":
		return breach("a cluster cannot be reset while server is set")
	case token != password(c.Token):
		return breach("the snapshot was taken with another token")
	}
	restore := exec.Command(atoll, "restore", "-", "--config-out=/dev/null", "--data-dir="+c.inner())
	restore.Stdin, restore.Stderr = strings.NewReader(archive), os.Stderr
	if err := restore.Run(); err != nil {
		return err
	}
	c.isServer = true
	return c.showState()
}
