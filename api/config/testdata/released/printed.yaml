apiVersion: keelson/v1
kind: Cluster
name: lab
kubernetes:
  podCIDRs:
    - 10.244.0.0/16
  serviceCIDRs:
    - 10.96.0.0/16
  podNetwork: wireguard
  proxy: true
  dns: true
  loadBalancerCIDRs:
    - 192.0.2.208/28
  clusterDomain: cluster.local
  nodePortRange: 30000-32767
  extraArgs:
    apiserver:
      audit-log-maxage: "010"
      max-requests-inflight: "-1"
  auditPolicy:
    apiVersion: audit.k8s.io/v1
    kind: Policy
    omitManagedFields: yes
    rules:
      - level: Everything
        namespaces:
          - 8
        user:
          - a
        verbs: []
  kubelet:
    evictionHard:
      memory.availble: lots
    imageGCHighThresholdPercent: 70
    maxPods: -5
time:
  servers:
    - 192.0.2.300
registries:
  other.example:
    password: swordfish
  registry.example:
    username: lab
slowdown: 1
pki:
  leafLifetime: 24h0m0s
backups:
  every: 6h0m0s
  keep: 28
consensus:
  quotaMiB: 2048
sysctls:
  vm.swappiness: "010"
httpProxy:
  url: http://proxy.example:99999
  except:
    - 192.0.2.1-192.0.2.9
firewall:
  allow:
    - ports: "9100"
---
apiVersion: keelson/v1
kind: Node
name: rack1-a
match:
  uuid: ab
network:
  interfaces:
    - match:
        mac: 52:54:00:ab:cd:01
      addresses:
        - 192.0.2.10/24
      gateway: 192.0.2.10
      vlans:
        - id: 8
  nameservers: []
