package images

import (
	_ "embed"
	"maps"
	"path"
	"slices"

	v1 "github.com/google/go-containerregistry/pkg/v1"

	"atoll.dev/atoll/hack/debian"
)

// PostgreSQLName is the name of the image that PostgreSQL returns.
const PostgreSQLName = "atoll.test/postgresql:1"

//go:embed postgresql.sh
var postgresqlStart []byte

// PostgreSQL returns the distribution's PostgreSQL with psql, pg_isready and BusyBox. It runs as user 999,
// and initialises PGDATA at its first start. On port 5432 the user postgres has the password in
// POSTGRES_PASSWORD; inside the container it needs none.
func PostgreSQL(packages debian.Packages) (Image, error) {
	const lib, share = "usr/lib/postgresql/*/", "usr/share/postgresql/*/"
	servers, err := packages.Files(lib + "bin/postgres")
	if err != nil {
		return Image{}, err
	}
	// The programs find their other files from their own path, which has the version in it.
	bin := path.Dir(slices.Max(slices.Collect(maps.Keys(servers))))
	files := tree{}
	for _, name := range []string{"postgres", "initdb", "psql", "pg_isready"} {
		if err := files.program(packages, path.Join(bin, name)); err != nil {
			return Image{}, err
		}
	}
	for _, pattern := range []string{
		lib + "lib/plpgsql.so", lib + "lib/dict_snowball.so", "usr/share/zoneinfo/Etc/UTC",
		share + "*", share + "extension/plpgsql*", share + "timezonesets/*", share + "tsearch_data/*",
	} {
		found, err := packages.Files(pattern)
		if err != nil {
			return Image{}, err
		}
		for at, content := range found {
			files.file(at, 0o644, content)
		}
	}
	files.symlink("/usr/share/zoneinfo/UTC", "Etc/UTC")
	files.file("/bin/start-postgresql", 0o755, postgresqlStart)
	files.file("/etc/passwd", 0o644, []byte("root:x:0:0::/:/bin/sh\npostgres:x:999:999::/tmp:/bin/sh\n"))
	files.file("/etc/group", 0o644, []byte("root:x:0:\npostgres:x:999:\n"))
	for _, dir := range []string{"/tmp", "/run/postgresql", "/var/lib/postgresql/data"} {
		files.dir(dir, 0o1777)
	}
	files.symlink("/var/run", "../run")
	if err := files.shell(packages); err != nil {
		return Image{}, err
	}
	return files.image(PostgreSQLName, v1.Config{
		User: "999:999", Cmd: []string{"start-postgresql"},
		Env:          []string{"PATH=" + bin + ":/bin", "PGDATA=/var/lib/postgresql/data"},
		ExposedPorts: map[string]struct{}{"5432/tcp": {}},
		// On SIGTERM it would wait for its clients to leave.
		StopSignal: "SIGINT",
	})
}
