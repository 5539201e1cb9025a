# Run it with "make lint", which sets the build tags and flags that the rest of the build uses.
version: "2"

run:
  # Wait for another run to end instead of failing.
  allow-serial-runners: true

linters:
  # errcheck, govet, ineffassign, staticcheck and unused. govet and staticcheck read the source of every
  # dependency, which is most of a cold run's time. The others add little to that.
  default: standard
  enable:
    - bodyclose
    - copyloopvar
    - depguard
    - durationcheck
    - errorlint
    - godox
    - misspell
    - nolintlint
    - revive
    - unconvert
    - usestdlibvars

  settings:
    errcheck:
      exclude-functions:
        # Nothing useful can be done when a terminal or a log takes no more.
        - fmt.Fprint
        - fmt.Fprintf
        - fmt.Fprintln
    misspell:
      mode: restricted
    nolintlint:
      require-explanation: true
      require-specific: true
    depguard:
      rules:
        upstream-is-linked-once:
          files: ["$all", "!**/cmd/atoll/*.go", "!**/internal/upstream/**"]
          deny:
            - pkg: atoll.dev/atoll/internal/upstream
              desc: only cmd/atoll may, so that other packages' tests build in seconds; take an entry point as an argument
        large-servers:
          files: ["$all", "!**/internal/upstream/**"]
          deny:
            - { pkg: k8s.io/kubernetes, desc: &large "only internal/upstream may import the large upstream servers" }
            - { pkg: go.etcd.io/etcd/server, desc: *large }
            - { pkg: github.com/k3s-io/kine, desc: *large }
            - { pkg: github.com/coredns/coredns, desc: *large }
            - { pkg: github.com/containerd/containerd/v2/cmd/, desc: *large }
        api-stands-alone:
          files: ["${config-path}/api/**"]
          deny:
            - pkg: atoll.dev/atoll/internal/
              desc: api holds only types, defaults and validation
        cli-is-the-top:
          files: ["$all", "!**/cmd/**", "!**/internal/cli/**"]
          deny:
            - { pkg: atoll.dev/atoll/internal/cli$, desc: &top "commands call features, never the reverse" }
            - { pkg: atoll.dev/atoll/internal/cli/, desc: *top }
        foundations-know-no-features:
          files: ["**/internal/host/**", "**/internal/pki/**", "**/internal/supervise/**"]
          deny:
            - { pkg: atoll.dev/atoll/internal/controlplane, desc: &down "imports point down, from features to host, pki and supervise" }
            - { pkg: atoll.dev/atoll/internal/worker, desc: *down }
            - { pkg: atoll.dev/atoll/internal/rollout, desc: *down }
            - { pkg: atoll.dev/atoll/internal/lab$, desc: *down }
            - { pkg: atoll.dev/atoll/internal/lab/, desc: *down }
        remote-knows-only-ssh:
          files: ["**/internal/remote/**"]
          deny:
            - { pkg: atoll.dev/atoll/api/, desc: &ssh "remote runs commands and sends files, and knows nothing of clusters" }
            - { pkg: atoll.dev/atoll/internal/rollout, desc: *ssh }
        engine-knows-no-distribution:
          files: ["**/internal/rollout/*.go", "**/internal/rollout/kube/**", "**/internal/rollout/machine/**", "!$test"]
          deny:
            - { pkg: atoll.dev/atoll/internal/controlplane, desc: &driver "the engine reaches a distribution only through its Driver" }
            - { pkg: atoll.dev/atoll/internal/worker, desc: *driver }
            - { pkg: atoll.dev/atoll/internal/rollout/atoll, desc: *driver }

  exclusions:
    rules:
      # A deferred Close is for what was only read. Code that writes checks its Close.
      - linters: [errcheck]
        source: '^\s*defer [\w.]+\.Close\(\)$'

formatters:
  enable: [gofmt, goimports]
  settings:
    goimports:
      local-prefixes: [atoll.dev/atoll]

issues:
  max-issues-per-linter: 0
  max-same-issues: 0
