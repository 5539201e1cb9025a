package cli

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"slices"
	"strings"

	"github.com/spf13/cobra"
	"k8s.io/client-go/tools/clientcmd"

	"atoll.dev/atoll/internal/cli/execute"
	"atoll.dev/atoll/internal/host/layout"
	"atoll.dev/atoll/internal/supervise"
	"atoll.dev/atoll/internal/worker/images"
)

func newKubectl(tools Tools) *cobra.Command {
	return &cobra.Command{
		Use:                "kubectl",
		Aliases:            []string{"kc"},
		Short:              "Run kubectl, as this controller's administrator unless KUBECONFIG is set",
		DisableFlagParsing: true,
		RunE: func(_ *cobra.Command, args []string) error {
			paths, args, err := takeDataDir(args)
			if err != nil {
				return err
			}
			// k0s takes --debug for itself; kubectl has no such flag.
			if i := slices.Index(ownPart(args), "--debug"); i >= 0 {
				args[i] = "--v=6"
			}
			hint := useAdminKubeconfig(paths, args)
			if hint != nil && !worksOffline(args) {
				return hint
			}
			return asExit(tools.Kubectl(args))
		},
	}
}

// useAdminKubeconfig points kubectl at this controller. It fails if kubectl would be left with no cluster at all.
func useAdminKubeconfig(paths layout.Paths, args []string) error {
	named := slices.ContainsFunc(ownPart(args), func(arg string) bool {
		name, _, _ := strings.Cut(arg, "=")
		return name == "--kubeconfig" || name == "--server" || name == "-s"
	})
	if named || os.Getenv(clientcmd.RecommendedConfigPathEnvVar) != "" {
		return nil
	}
	file, err := os.Open(paths.AdminKubeconfig())
	if err == nil {
		problems := []error{file.Close(), os.Setenv(clientcmd.RecommendedConfigPathEnvVar, file.Name())}
		for _, variable := range supervise.NoProxy("kubectl") {
			name, value, _ := strings.Cut(variable, "=")
			problems = append(problems, os.Setenv(name, value))
		}
		return errors.Join(problems...)
	}
	if _, homeErr := os.Stat(clientcmd.RecommendedHomeFile); homeErr == nil || os.Getenv("KUBERNETES_SERVICE_HOST") != "" {
		return nil
	}
	if errors.Is(err, fs.ErrPermission) {
		return fmt.Errorf("%s is closed to this user; use sudo, or set KUBECONFIG", paths.AdminKubeconfig())
	}
	return fmt.Errorf("%s does not exist, so this host is no controller or has not started; set KUBECONFIG, or give --data-dir", paths.AdminKubeconfig())
}

// worksOffline reports whether a kubectl command line may need no cluster.
func worksOffline(args []string) bool {
	return len(args) == 0 || slices.ContainsFunc(ownPart(args), func(arg string) bool {
		name, _, _ := strings.Cut(arg, "=")
		return slices.Contains([]string{
			"help", "--help", "-h", "options", "version", "completion", "config", "kuberc", "kustomize", "plugin",
			"--dry-run", "--local", cobra.ShellCompRequestCmd, cobra.ShellCompNoDescRequestCmd,
		}, name)
	})
}

func newCtr(tools Tools) *cobra.Command {
	return &cobra.Command{
		Use:                "ctr",
		Short:              "Run ctr on this node's containerd",
		DisableFlagParsing: true,
		RunE: func(_ *cobra.Command, args []string) error {
			// Not from among ctr's arguments: `ctr run` passes those to a container.
			paths, err := new(dirFlags).paths()
			if err != nil {
				return err
			}
			for name, value := range map[string]string{"CONTAINERD_ADDRESS": paths.ContainerdSocket(), "CONTAINERD_NAMESPACE": images.Namespace} {
				if os.Getenv(name) == "" {
					err = errors.Join(err, os.Setenv(name, value))
				}
			}
			if err != nil {
				return err
			}
			return asExit(tools.Ctr(args))
		},
	}
}

// ownPart leaves out what follows --, which is a container's command.
func ownPart(args []string) []string {
	if end := slices.Index(args, "--"); end >= 0 {
		return args[:end]
	}
	return args
}

func takeDataDir(args []string) (layout.Paths, []string, error) {
	var dirs dirFlags
	for i := 0; i < len(ownPart(args)); i++ {
		if value, ok := strings.CutPrefix(args[i], "--data-dir="); ok {
			dirs.DataDir, args = value, slices.Delete(args, i, i+1)
			i--
		} else if args[i] == "--data-dir" && i+1 < len(args) {
			dirs.DataDir = args[i+1]
			args = slices.Delete(args, i, i+2)
			i--
		}
	}
	paths, err := dirs.paths()
	return paths, args, err
}

func asExit(code int) error {
	if code == 0 {
		return nil
	}
	return execute.ExitCode(code)
}
