package cluster

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"

	"atoll.dev/atoll/internal/lab"
)

// Load copies image archives to every host that runs pods, and names those hosts.
// A running host imports them in the background, and a stopped one when it starts.
func Load(l *lab.Lab, archives []string) (nodes []string, err error) {
	if err := checkArchives(archives); err != nil {
		return nil, err
	}
	for _, host := range l.Hosts() {
		if !isNode(host) {
			continue
		}
		for _, archive := range archives {
			if err := copyArchive(host, archive); err != nil {
				return nil, err
			}
		}
		nodes = append(nodes, host.Name())
	}
	if len(nodes) == 0 {
		return nil, fmt.Errorf("no host of lab %s runs pods", l.Name())
	}
	return nodes, nil
}

func checkArchives(archives []string) error {
	byName := map[string]string{}
	for _, archive := range archives {
		info, err := os.Stat(archive)
		switch name := filepath.Base(archive); {
		case err != nil:
			return err
		case !info.Mode().IsRegular() || info.Size() == 0:
			return fmt.Errorf("%s is empty or not a file; give an OCI archive or the output of docker save", archive)
		case strings.HasPrefix(name, "."):
			return fmt.Errorf("nodes pass over hidden files; rename %s", archive)
		case byName[name] != "" && byName[name] != archive:
			return fmt.Errorf("%s would replace %s on the nodes; rename one of them", archive, byName[name])
		default:
			byName[name] = archive
		}
	}
	return nil
}

func copyArchive(host *lab.Host, archive string) error {
	file, err := os.Open(archive)
	if err != nil {
		return err
	}
	defer file.Close()
	return host.CopyFile(filepath.Join(hostPaths.Images(), filepath.Base(archive)), file, 0o644)
}
