// Command atoll-policy is a chained CNI plugin that holds a new pod back until its NetworkPolicies apply.
package main

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"strings"

	"atoll.dev/atoll/internal/netpolicy/attach"
)

const (
	cniVersion = "1.0.0"
	// The CNI specification's code for "try again later".
	codeTryAgain = 11
)

type failure struct {
	CNIVersion string `json:"cniVersion"`
	Code       int    `json:"code"`
	Message    string `json:"msg"`
}

func main() {
	switch os.Getenv("CNI_COMMAND") {
	case "ADD":
		if err := add(); err != nil {
			_ = json.NewEncoder(os.Stdout).Encode(failure{cniVersion, codeTryAgain, err.Error()})
			os.Exit(1)
		}
	case "VERSION":
		fmt.Printf(`{"cniVersion":%q,"supportedVersions":["0.3.0","0.3.1","0.4.0","1.0.0","1.1.0"]}`+"\n", cniVersion)
	case "":
		fmt.Fprintln(os.Stderr, "CNI", attach.Plugin, "plugin")
	default:
		// The daemon learns of a pod's end from its address lease, so a pod can be removed without the daemon.
		_, _ = io.Copy(io.Discard, os.Stdin)
	}
}

func add() error {
	var config struct {
		Socket     string          `json:"socket"`
		PrevResult json.RawMessage `json:"prevResult"`
	}
	if err := json.NewDecoder(os.Stdin).Decode(&config); err != nil {
		return fmt.Errorf("read the network's configuration: %w", err)
	}
	if config.Socket == "" || len(config.PrevResult) == 0 {
		return errors.New(attach.Plugin + " needs the setting socket, and must come after the bridge plugin")
	}
	request := attach.Request{Sandbox: os.Getenv("CNI_CONTAINERID"), Result: config.PrevResult}
	for arg := range strings.SplitSeq(os.Getenv("CNI_ARGS"), ";") {
		key, value, _ := strings.Cut(arg, "=")
		request.Args = append(request.Args, [2]string{key, value})
	}
	if err := request.Send(config.Socket); err != nil {
		return err
	}
	_, err := os.Stdout.Write(config.PrevResult)
	return err
}
