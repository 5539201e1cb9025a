package k3s

import (
	"fmt"
	"strings"

	"atoll.dev/atoll/internal/clusterfile"
)

const (
	unitDir    = "/etc/systemd/system/"
	helperUnit = "atoll-virtual-ip.service"
)

func unitName(isServer bool) string {
	if isServer {
		return "k3s.service"
	}
	return "k3s-agent.service"
}

// quoteWord keeps a path one word, in which systemd expands nothing.
func quoteWord(path string) string {
	return `"` + strings.NewReplacer(`\`, `\\`, `"`, `\"`, "%", "%%").Replace(path) + `"`
}

func unit(executable, role string) []byte {
	return fmt.Appendf(nil, clusterfile.GeneratedHeader+`[Unit]
Description=K3s %[2]s
Wants=network-online.target
After=network-online.target

[Service]
Type=notify
EnvironmentFile=-%[3]s.env
ExecStartPre=-/sbin/modprobe br_netfilter
ExecStartPre=-/sbin/modprobe overlay
ExecStart=%[1]s %[2]s
KillMode=process
Delegate=yes
Restart=always
RestartSec=5s
TimeoutStartSec=0
LimitNOFILE=1048576
LimitNPROC=infinity
LimitCORE=infinity
TasksMax=infinity

[Install]
WantedBy=multi-user.target
`, quoteWord(executable), role, unitDir+unitName(role == server))
}

// virtualIPUnit starts and stops with the server, so that it needs no care of its own.
func virtualIPUnit(config string) []byte {
	return fmt.Appendf(nil, clusterfile.GeneratedHeader+`[Unit]
Description=The virtual IP of the K3s API
PartOf=k3s.service
Wants=network-online.target
After=network-online.target

[Service]
ExecStart=%s agent virtual-ip %s %s
Restart=always
RestartSec=1s

[Install]
WantedBy=k3s.service
`, helperPath, config, kubeconfigFile)
}

var envEscapes = []string{`\`, `\\`, `"`, `\"`, "$", `\$`, "`", "\\`"}

func environmentFile(variables []string) (text []byte) {
	for _, variable := range variables {
		name, value, _ := strings.Cut(variable, "=")
		text = fmt.Appendf(text, "%s=\"%s\"\n", name, strings.NewReplacer(envEscapes...).Replace(value))
	}
	return text
}

func readEnvironment(file []byte) (variables []string) {
	unescape := strings.NewReplacer(`\\`, `\`, `\"`, `"`, `\$`, "$", "\\`", "`")
	for line := range strings.Lines(string(file)) {
		if name, value, found := strings.Cut(strings.TrimSuffix(line, "\"\n"), `="`); found {
			variables = append(variables, name+"="+unescape.Replace(value))
		} else if strings.TrimSpace(line) != "" {
			variables = append(variables, strings.TrimSpace(line))
		}
	}
	return variables
}
