version: "2"
run:
  timeout: 30m
linters:
  default: standard
  enable: [bodyclose, copyloopvar, depguard, durationcheck, errorlint, gocritic, misspell, nilerr, noctx, nolintlint, revive, unconvert, usestdlibvars, usetesting]
  settings:
    # The layers. An allowed path wins over a shorter one that is denied. Tests may cross them.
    depguard:
      rules:
        graph:
          list-mode: lax
          files: ["${config-path}/services/graph/*.go", "!$test"]
          deny:
            - {pkg: github.com/keelson-os/keelson, desc: the graph is a library that knows nothing of Keelson}
        machine:
          list-mode: lax
          files: ["${config-path}/kernel/**", "${config-path}/network/**", "${config-path}/storage/**", "!$test"]
          deny:
            - {pkg: github.com/keelson-os/keelson, desc: &machine "drivers, links and disks know nothing of clusters or Kubernetes"}
            - {pkg: k8s.io, desc: *machine}
            - {pkg: go.etcd.io/etcd, desc: *machine}
            - {pkg: github.com/containerd/containerd, desc: *machine}
          allow:
            - github.com/keelson-os/keelson/api/config
            - github.com/keelson-os/keelson/durable
            - github.com/keelson-os/keelson/kernel/
            - github.com/keelson-os/keelson/layout
            - github.com/keelson-os/keelson/network/
            - github.com/keelson-os/keelson/services/graph
            - github.com/keelson-os/keelson/services/process
            - github.com/keelson-os/keelson/storage/
        services:
          list-mode: lax
          files: ["${config-path}/init/**", "${config-path}/services/**", "!$test"]
          deny:
            - {pkg: github.com/keelson-os/keelson/kubernetes, desc: "PID 1 reaches the kubernetes process through kubernetes/link"}
            - {pkg: github.com/keelson-os/keelson/cmd, desc: &host "a node links nothing of the CLI, of local clusters or of tests"}
            - {pkg: github.com/keelson-os/keelson/localcluster, desc: *host}
            - {pkg: github.com/keelson-os/keelson/qemu-tests, desc: *host}
          allow:
            - github.com/keelson-os/keelson/kubernetes/link
        cli:
          list-mode: lax
          files: ["${config-path}/cmd/keelson/*.go", "${config-path}/cmd/keelson/home/**", "${config-path}/localcluster/**", "!$test"]
          deny:
            - {pkg: github.com/keelson-os/keelson/init, desc: &cli "the CLI reaches a node through api/, and shares only formats with it"}
            - {pkg: github.com/keelson-os/keelson/kubernetes, desc: *cli}
            - {pkg: github.com/keelson-os/keelson/services, desc: *cli}
          allow:
            - github.com/keelson-os/keelson/kubernetes/volumes/localpv
            - github.com/keelson-os/keelson/services/backup/archive
            - github.com/keelson-os/keelson/services/backup/bucket
            - github.com/keelson-os/keelson/services/pki$
            - github.com/keelson-os/keelson/services/revocation
        kubernetes:
          list-mode: lax
          files: ["$all", "!${config-path}/kubernetes/**"]
          deny:
            - {pkg: k8s.io/kubernetes, desc: "only the kubernetes process links Kubernetes' servers"}
        etcd:
          list-mode: lax
          files: ["$all", "!${config-path}/services/consensus/**"]
          deny:
            - {pkg: go.etcd.io/etcd/server, desc: "only services/consensus links etcd's server"}
        containerd:
          list-mode: lax
          files: ["$all", "!${config-path}/services/runtime/**"]
          deny:
            - {pkg: github.com/containerd/containerd/v2, desc: only services/runtime links containerd}
    errcheck:
      # What is written goes through package durable, or joins the error of Close.
      exclude-functions: [crypto/rand.Read, fmt.Fprintf, fmt.Fprintln, os.RemoveAll]
    nolintlint:
      require-explanation: true
      require-specific: true
  exclusions:
    generated: strict
    rules:
      - linters: [errcheck]
        text: "Error return value of `.*\\.Close` is not checked"
formatters:
  enable: [gofmt]
issues:
  max-issues-per-linter: 0
  max-same-issues: 0
