package remote

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"atoll.dev/atoll/internal/remote/sshconfig"
)

// fixedOptions make ssh carry our commands and nothing else, whatever suits the user's own sessions.
var fixedOptions = []Option{
	{"ControlPersist", "no"}, {"RequestTTY", "no"}, {"RemoteCommand", "none"}, {"PermitLocalCommand", "no"},
	{"ClearAllForwardings", "yes"}, {"ForkAfterAuthentication", "no"}, {"SessionType", "default"}, {"StdinNull", "no"},
}

var optionName = regexp.MustCompile(`^[A-Za-z0-9]+$`)

// clientArgs returns the arguments for every call of ssh to target, and the jump hosts on the way.
func (d *Dialer) clientArgs(ctx context.Context, target *OpenSSH) (args, jumps []string, err error) {
	args, err = d.declaredArgs(target)
	if err != nil {
		return nil, nil, err
	}
	// ssh -G prints the settings that would hold, so our defaults replace none of the user's.
	out, err := exec.CommandContext(ctx, "ssh", slices.Concat(args, []string{"-G", "--", target.Address})...).Output()
	var exit *exec.ExitError
	switch {
	case errors.Is(err, exec.ErrNotFound):
		return nil, nil, errors.New("openSSH needs the program ssh: install OpenSSH's client, or use ssh in place of openSSH")
	case errors.As(err, &exit):
		return nil, nil, withText(fmt.Errorf("ssh refuses the settings for %s", target.Address), strings.TrimSpace(string(exit.Stderr)))
	case err != nil:
		return nil, nil, err
	}
	settings := strings.Split(string(out), "\n")
	var fixed []string
	for _, option := range fixedOptions {
		// What ssh does not print is unset, or unknown to its version.
		if slices.ContainsFunc(settings, func(line string) bool { return strings.HasPrefix(line, strings.ToLower(option.Name)+" ") }) {
			fixed = append(fixed, "-o", option.Name+"="+option.Value)
		}
	}
	if !slices.Contains(settings, "stricthostkeychecking true") {
		args = append(args, "-o", "StrictHostKeyChecking=accept-new")
	}
	if slices.Contains(settings, "connecttimeout none") {
		args = append(args, "-o", fmt.Sprintf("ConnectTimeout=%.0f", defaultConnectTimeout.Seconds()))
	}
	args = append(args, "-o", fmt.Sprintf("ServerAliveInterval=%.0f", max(1, d.heartbeat().Seconds())),
		"-o", fmt.Sprintf("ServerAliveCountMax=%d", deadAfterBeats-1))
	for _, line := range settings {
		if list, found := strings.CutPrefix(line, "proxyjump "); found {
			jumps = strings.Split(list, ",")
		}
	}
	return append(fixed, args...), jumps, nil
}

func (d *Dialer) declaredArgs(target *OpenSSH) (args []string, err error) {
	if err := checkLogin(target.Address, target.User, target.Port); err != nil {
		return nil, err
	}
	if target.User != "" {
		args = append(args, "-l", target.User)
	}
	if target.Port != 0 {
		args = append(args, "-p", strconv.Itoa(target.Port))
	}
	if target.ConfigPath != "" {
		args = append(args, "-F", sshconfig.ExpandHome(target.ConfigPath))
	}
	if target.KeyPath != "" {
		path := sshconfig.ExpandHome(target.KeyPath)
		if _, err := os.Stat(path); err != nil {
			return nil, fmt.Errorf("keyPath: %w", err)
		}
		args = append(args, "-i", path)
	}
	for _, option := range target.Options {
		named := func(name string) bool { return strings.EqualFold(name, option.Name) }
		switch {
		case !optionName.MatchString(option.Name) || strings.ContainsAny(option.Value, "\r\n\x00"):
			return nil, fmt.Errorf("openSSH option %q is not a name with a value of one line", option.Name)
		case named("ControlMaster") || named("ControlPath") || slices.ContainsFunc(fixedOptions, func(o Option) bool { return named(o.Name) }):
			d.notify("The openSSH option %s has no effect: atoll sets it for its own sessions.", option.Name)
		default:
			args = append(args, "-o", option.Name+"="+option.Value)
		}
	}
	return args, nil
}

func withKnownHostsOverride(target OpenSSH) OpenSSH {
	if file, set := knownHostsOverride(); set {
		escaped := strings.NewReplacer(`\`, `\\`, `"`, `\"`, "%", "%%").Replace(file)
		target.Options = append(slices.Clip(target.Options), Option{"UserKnownHostsFile", `"` + escaped + `"`})
	}
	return target
}
