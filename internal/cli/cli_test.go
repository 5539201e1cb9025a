package cli

import (
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/client-go/kubernetes/fake"
	"k8s.io/client-go/tools/clientcmd"
	"sigs.k8s.io/yaml"

	"atoll.dev/atoll/api/k0s/v1beta1"
	"atoll.dev/atoll/internal/host/hosttest"
	"atoll.dev/atoll/internal/pki"
	"atoll.dev/atoll/internal/pki/token"
)

var must = hosttest.Must

type result struct {
	code           int
	stdout, stderr string
}

func run(tools Tools, stdin string, args ...string) result {
	var stdout, stderr strings.Builder
	code := Run(args, tools, strings.NewReader(stdin), &stdout, &stderr)
	return result{code, stdout.String(), stderr.String()}
}

// runApart keeps a command away from this machine's node.
func runApart(t *testing.T, stdin string, args ...string) result {
	dir := t.TempDir()
	return run(Tools{}, stdin, append(args, "--data-dir="+dir, "--status-socket="+filepath.Join(dir, "sock"))...)
}

func (r result) want(t *testing.T, code int, inStderr ...string) {
	t.Helper()
	if r.code != code || code != 0 && r.stdout != "" {
		t.Errorf("got %+v, want the exit code %d", r, code)
	}
	hosttest.WantText(t, r.stderr, inStderr...)
}

func readFile(t *testing.T, path string) []byte {
	data, err := os.ReadFile(path)
	must(t, err)
	return data
}

func TestCreatedConfigIsValid(t *testing.T) {
	for command, images := range map[string]bool{"config create": false, "default-config": false, "config create --include-images": true} {
		created := runApart(t, "", strings.Fields(command)...)
		created.want(t, 0)
		if hosttest.WantText(t, created.stdout, "kind: ClusterConfig"); strings.Contains(created.stdout, "\n  images:") != images {
			t.Errorf("%s: want images %t:\n%s", command, images, created.stdout)
		}
		validated := runApart(t, created.stdout, "config", "validate", "-c", "-")
		if validated.want(t, 0); !images && validated.stderr != "" {
			t.Errorf("the default config draws remarks: %s", validated.stderr)
		}
	}
}

func TestConfigValidate(t *testing.T) {
	const bad = "spec:\n  api: {port: 0x1ffff}\n  network: {podCIDR: none}\n"
	dir := t.TempDir()
	file := filepath.Join(dir, "k0s.yaml")
	hosttest.Write(t, file, bad)
	for _, tt := range []struct {
		name, stdin string
		args        []string
		code        int
		want        []string
	}{
		{"all problems of a file", "", []string{"-c", file}, 1, []string{file + ":2", "spec.api.port", file + ":3", "spec.network.podCIDR"}},
		{"standard input", bad, []string{"-c", "-"}, 1, []string{"standard input:2"}},
		{"a notice is no failure", "spec: {images: {coredns: {image: mine}}}", []string{"-c", "-"}, 0, []string{"spec.images"}},
		{"too large", strings.Repeat("#", v1beta1.MaxSize+1), []string{"-c", "-"}, 1, []string{"too large"}},
		{"missing file", "", []string{"-c", file + ".absent"}, 1, []string{file + ".absent", "atoll config create"}},
		{"directory", "", []string{"-c", dir}, 1, []string{"is a directory"}},
		{"file without -c", "", []string{"-c", "-", file}, 1, []string{"validate -c " + file}},
		{"flag that a controller refuses", "spec: {api: {extraArgs: {secure-port: '7443'}}}", []string{"-c", "-"}, 1, []string{"set spec.api.port to 7443"}},
		{"that flag without a value", "spec: {api: {rawArgs: ['--secure-port=']}}", []string{"-c", "-"}, 1, []string{"flag secure-port; remove it, and set spec.api.port to the port"}},
		{"unknown gate", "", []string{"-c", "-", "--feature-gates=Typo=true"}, 1, []string{"Typo"}},
	} {
		t.Run(tt.name, func(t *testing.T) {
			runApart(t, tt.stdin, append([]string{"config", "validate"}, tt.args...)...).want(t, tt.code, tt.want...)
		})
	}
	runApart(t, bad, "validate", "config", "-c", "-").want(t, 1, "spec.api.port")
}

func newCA(t *testing.T) pki.Pair {
	files := pki.PairIn(t.TempDir(), "ca")
	must(t, pki.FoundAuthority(files, "ca", time.Hour))
	return files
}

func TestPreSharedTokenFitsItsSecretAndHoldsNoKey(t *testing.T) {
	ca, out := newCA(t), filepath.Join(t.TempDir(), "out")
	cert, bundle := readFile(t, ca.Cert), ca.Cert+".pem"
	hosttest.Write(t, bundle, string(readFile(t, ca.Key))+string(cert))
	r := runApart(t, "", "token", "pre-shared", "--cert", bundle, "--url=https://192.0.2.1:9443", "--role=controller", "--valid=1h", "--out", out)
	r.want(t, 0)
	files, _ := filepath.Glob(filepath.Join(out, "*"))
	if len(files) != 2 {
		t.Fatalf("wrote %q", files)
	}
	made, err := token.Decode(string(readFile(t, files[1])), token.Controller)
	must(t, err)
	for i, name := range []string{"bootstrap-token-" + made.ID() + ".yaml", "token_" + made.ID()} {
		if info, err := os.Stat(files[i]); err != nil || info.Name() != name || info.Mode() != 0o640 {
			t.Errorf("got %v, %v; want %s with the mode 640", info, err, name)
		}
	}
	var secret corev1.Secret
	must(t, yaml.UnmarshalStrict(readFile(t, files[0]), &secret))
	must(t, token.NewStore(fake.NewSimpleClientset(&secret).CoreV1()).Authenticate(t.Context(), made.Bearer, token.Controller))
	if !slices.Equal(made.CA, cert) || secret.Data["expiration"] == nil || strings.Contains(r.stdout+r.stderr, made.Bearer) {
		t.Errorf("CA %s, expiry %q, output %+v", made.CA, secret.Data["expiration"], r)
	}
}

func TestPreSharedNamesEveryMistakeAndWritesNothing(t *testing.T) {
	out := filepath.Join(t.TempDir(), "out")
	runApart(t, "", "token", "pre-shared", "--out", out).want(t, 1, `"cert", "url"`)
	runApart(t, "", "token", "pre-shared", "--cert", newCA(t).Key, "--url=192.0.2.1", "--role=master", "--valid=-1h", "--out", out).
		want(t, 1, "--cert must name", "https://host:port", `no role "master"`, "lies in the past")
	if _, err := os.Stat(out); err == nil {
		t.Error("the directory was made")
	}
}

func TestCompletion(t *testing.T) {
	for _, shell := range []string{"bash", "zsh", "fish", "powershell"} {
		r := run(Tools{}, "", "completion", shell)
		r.want(t, 0)
		hosttest.WantText(t, r.stdout, shell+" completion", "for atoll")
	}
	hosttest.WantText(t, run(Tools{}, "", "__complete", "token", "pre").stdout, "pre-shared")
}

func TestUnknownWordsFail(t *testing.T) {
	run(Tools{}, "", "tokn").want(t, 1, `unknown command "tokn"`, "token")
	run(Tools{}, "", "config", "typo").want(t, 1, `unknown command "typo"`)
	runApart(t, "", "token", "typo").want(t, 1, `unknown command "typo"`)
	runApart(t, "", "config", "create", "--typo").want(t, 1, "--typo", "`atoll config create --help`")
}

func TestKubectl(t *testing.T) {
	// Root would look into the machine's run directory; anyone else's lies in the data directory.
	if os.Geteuid() == 0 {
		must(t, syscall.Seteuid(65534))
		t.Cleanup(func() { must(t, syscall.Seteuid(0)) })
	}
	controller, other := t.TempDir(), t.TempDir()
	admin := filepath.Join(controller, "pki", "admin.conf")
	hosttest.Write(t, admin, "")
	home := clientcmd.RecommendedHomeFile
	clientcmd.RecommendedHomeFile = filepath.Join(other, "absent")
	t.Cleanup(func() { clientcmd.RecommendedHomeFile = home })
	t.Setenv("KUBERNETES_SERVICE_HOST", "")
	paths := strings.NewReplacer("CONTROLLER", controller, "OTHER", other)

	for _, tt := range []struct{ name, env, line, wantArgs, wantEnv, refusal string }{
		{"as the administrator", "", "kubectl --data-dir CONTROLLER get pods", "get pods", admin, ""},
		{"alias, debug and the last directory", "", "kc --data-dir=OTHER get --debug --data-dir=CONTROLLER", "get --v=6", admin, ""},
		{"a container's arguments", "", "kubectl --data-dir=CONTROLLER exec p -- x --debug --data-dir=OTHER -s", "exec p -- x --debug --data-dir=OTHER -s", admin, ""},
		{"KUBECONFIG wins", "/own", "kubectl --data-dir=CONTROLLER get", "get", "/own", ""},
		{"another server gets no credential", "", "kubectl --data-dir=CONTROLLER get --server=x", "get --server=x", "", ""},
		{"help needs no cluster", "", "kubectl --data-dir=OTHER get --help", "get --help", "", ""},
		{"no cluster", "", "kubectl --data-dir=OTHER exec p -- x --help", "", "", "is no controller"},
	} {
		t.Run(tt.name, func(t *testing.T) {
			t.Setenv("KUBECONFIG", tt.env)
			var args, env string
			r := run(Tools{Kubectl: func(given []string) int {
				args, env = strings.Join(given, " "), os.Getenv("KUBECONFIG")
				return 7
			}}, "", strings.Fields(paths.Replace(tt.line))...)
			if tt.refusal != "" {
				r.want(t, 1, tt.refusal)
			} else if r != (result{code: 7}) {
				t.Errorf("got %+v, want only kubectl's exit code", r)
			}
			if args != paths.Replace(tt.wantArgs) || env != tt.wantEnv {
				t.Errorf("kubectl got %q with KUBECONFIG=%s", args, env)
			}
		})
	}
}

func TestCompletionForAnUnknownShellFails(t *testing.T) {
	if r := run(Tools{}, "", "completion", "bsh"); r.code == 0 {
		t.Error("the help text went to standard output, with the exit code 0")
	}
}

func TestCommandsOnAControllerRefuseBadInput(t *testing.T) {
	for command, want := range map[string]string{
		"etcd leave 192.0.2.1":                     "--peer-address ADDRESS",
		"etcd leave --peer-address=":               "no IP address or DNS name",
		"etcd leave --peer-address=192.0.2.256":    "no IP address or DNS name",
		"etcd leave --peer-address=192.0.2.1:2380": "without a port",
		"etcd leave --peer-address=c2.example":     "on a controller that is running",
		"etcd member-list":                         "on a controller that is running",
		"controller-record forget c2":              "on a controller that is running",
		"etcd recover --force":                     "no controller has run",
		"etcd migrate":                             "no controller has run",
		"kubeconfig revoke":                        "name one user",
		"kubeconfig revoke jane --file=lost.conf":  "name one user",
		"config edit":                              "on a controller that is running",
		"config status -o wide":                    "choose from",
	} {
		runApart(t, "", strings.Fields(command)...).want(t, 1, want)
	}
}
