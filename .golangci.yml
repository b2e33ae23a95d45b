version: "2"
run:
  timeout: 30m
linters:
  default: standard
  enable: [bodyclose, copyloopvar, depguard, durationcheck, errorlint, gocritic, lll, misspell, nilerr, noctx, nolintlint, revive, unconvert, usestdlibvars, usetesting]
  settings:
    depguard:
      rules:
        # The layers, from the bottom. Each imports only itself and those before it. Tests may cross them.
        base:
          list-mode: lax
          files: ["${config-path}/base/**", "!$test"]
          deny: &all [{pkg: github.com/keelson-os/keelson, desc: it is in a later layer}]
          allow: [&api github.com/keelson-os/keelson/api/, &base github.com/keelson-os/keelson/base/]
        kernel:
          list-mode: lax
          files: ["${config-path}/kernel/**", "!$test"]
          deny: *all
          allow: [*api, *base, &kernel github.com/keelson-os/keelson/kernel/]
        storage-and-network:
          list-mode: lax
          files: ["${config-path}/storage/**", "${config-path}/network/**", "!$test"]
          deny: *all
          allow: [*api, *base, *kernel, &storage github.com/keelson-os/keelson/storage/, &network github.com/keelson-os/keelson/network/]
        image-formats:
          list-mode: lax
          files: ["${config-path}/image/**", "!$test", "!${config-path}/image/build*/**"]
          deny: *all
          allow: [*api, *base, *kernel, *storage, *network, &image github.com/keelson-os/keelson/image/]
        node:
          list-mode: lax
          files: ["${config-path}/services/node/**", "!$test"]
          deny: *all
          allow: [*api, *base, *kernel, *storage, *network, *image, &node github.com/keelson-os/keelson/services/node/]
        cluster:
          list-mode: lax
          files: ["${config-path}/services/cluster/**", "!$test"]
          deny: *all
          allow: [*api, *base, *kernel, *storage, *network, *image, *node, &cluster github.com/keelson-os/keelson/services/cluster/]
        workload:
          list-mode: lax
          files: ["${config-path}/services/workload/**", "!$test"]
          deny: *all
          allow: [*api, *base, *kernel, *storage, *network, *image, *node, *cluster, &workload github.com/keelson-os/keelson/services/workload/]
        node-api:
          list-mode: lax
          files: ["${config-path}/services/api/**", "!$test"]
          deny: *all
          allow: [*api, *base, *kernel, *storage, *network, *image, *node, *cluster, *workload, &nodeapi github.com/keelson-os/keelson/services/api/]
        programs:
          list-mode: lax
          files: ["${config-path}/init/**", "${config-path}/kubernetes/**", "!$test"]
          deny: *all
          allow: [*api, *base, *kernel, *storage, *network, *image, *node, *cluster, *workload, *nodeapi, &init github.com/keelson-os/keelson/init/, &kubernetes github.com/keelson-os/keelson/kubernetes/]
        # The CLI reaches a node through api/, and shares only libraries and formats with it.
        cli:
          list-mode: lax
          files: ["${config-path}/cli/**", "${config-path}/cmd/keelson/**", "!$test"]
          deny: *all
          allow: [*api, *base, *kernel, *storage, *network, *image, github.com/keelson-os/keelson/cli/, github.com/keelson-os/keelson/kubernetes/volumes/localpv]

        # Each large upstream is linked in one place.
        kubernetes:
          list-mode: lax
          files: ["$all", "!${config-path}/kubernetes/**"]
          deny:
            - {pkg: k8s.io/kubernetes, desc: "only the kubernetes process links Kubernetes' servers"}
        etcd:
          list-mode: lax
          files: ["$all", "!${config-path}/services/cluster/etcd/**"]
          deny:
            - {pkg: go.etcd.io/etcd/server, desc: "only services/cluster/etcd links etcd's server"}
        containerd:
          list-mode: lax
          files: ["$all", "!${config-path}/services/workload/containerd/**"]
          deny:
            - {pkg: github.com/containerd/containerd/v2, desc: only services/workload/containerd links containerd}
    errcheck:
      # What is written goes through package atomicfile, or joins the error of Close.
      exclude-functions: [crypto/rand.Read, fmt.Fprintf, fmt.Fprintln, os.RemoveAll]
    lll: {line-length: 120, tab-width: 4}
    misspell:
      ignore-rules: [creater] # upstream's spelling of a field
    nolintlint:
      require-explanation: true
      require-specific: true
  exclusions:
    generated: strict
    rules:
      - linters: [errcheck]
        text: "Error return value of `.*\\.Close` is not checked"
formatters:
  enable: [gofmt, golines]
  settings:
    golines: {max-len: 120, tab-len: 4, reformat-tags: false}
issues:
  max-issues-per-linter: 0
  max-same-issues: 0
