// Command leaninit reads `go list -deps -json ./cmd/atoll`, and prints the table for package leaninit.
package main

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"log"
	"maps"
	"os"
	"slices"

	"atoll.dev/atoll/internal/component"
	"atoll.dev/atoll/internal/leaninit/table"
)

const (
	internal = "atoll.dev/atoll/internal/"
	upstream = internal + "upstream/"
)

// entries are the packages that cmd/atoll calls for each program.
var entries = map[string][]string{
	component.Etcd:              {upstream + "etcd"},
	component.Kine:              {upstream + "kine"},
	component.APIServer:         {upstream + "kubeapiserver"},
	component.ControllerManager: {upstream + "kubecontrollermanager"},
	component.Scheduler:         {upstream + "kubescheduler"},
	component.MetricsServer:     {upstream + "metricsserver"},
	component.Containerd:        {upstream + "containerd"},
	component.Kubelet:           {upstream + "kubelet"},
	component.NodeServices:      {upstream + "nodeservices"},
	component.Fleet:             {internal + "cli"},
	table.Daemon:                {internal + "cli", internal + "lab", internal + "host/container"},
}

// onlyForCommands is called by none of them. All else that cmd/atoll imports is initialised in every process.
const onlyForCommands = upstream + "kubectl"

type listed struct {
	ImportPath string
	Imports    []string
	Standard   bool
}

func main() {
	log.SetFlags(0)
	packages, err := read(os.Stdin)
	if err != nil {
		log.Fatal(err)
	}
	needs, err := derive(packages, entries)
	if err != nil {
		log.Fatal(err)
	}
	fmt.Print(needs)
}

func read(r io.Reader) (packages []listed, err error) {
	for decoder := json.NewDecoder(r); decoder.More(); {
		var p listed
		if err := decoder.Decode(&p); err != nil {
			return nil, err
		}
		packages = append(packages, p)
	}
	return packages, nil
}

// derive takes the packages in go list's order: each after all that it imports, and so the main package last.
func derive(packages []listed, entries map[string][]string) (table.Table, error) {
	if len(packages) == 0 || len(entries) > table.MostPrograms {
		return "", errors.New("there are no packages, or too many programs")
	}
	programs, command := slices.Sorted(maps.Keys(entries)), packages[len(packages)-1]
	all := uint64(1)<<len(programs) - 1
	masks := map[string]uint64{onlyForCommands: 0}
	for i, program := range programs {
		for _, entry := range entries[program] {
			if !slices.Contains(command.Imports, entry) {
				return "", fmt.Errorf("%s does not import %s; correct the entry of %s in hack/leaninit", command.ImportPath, entry, program)
			}
			masks[entry] |= 1 << i
		}
	}
	for _, path := range command.Imports {
		if _, isEntry := masks[path]; !isEntry {
			masks[path] = all
		}
	}
	byKey := map[string]uint64{table.Key("main"): all}
	for _, p := range slices.Backward(packages[:len(packages)-1]) {
		// The standard library is cheap, and programs count on what its packages register.
		if p.Standard {
			masks[p.ImportPath] = all
		}
		for _, path := range p.Imports {
			masks[path] |= masks[p.ImportPath]
		}
		key := table.Key(p.ImportPath)
		if _, taken := byKey[key]; taken {
			return "", fmt.Errorf("the key of %s is another package's too; change table.Key", p.ImportPath)
		}
		byKey[key] = masks[p.ImportPath]
	}
	return table.New(programs, byKey), nil
}
