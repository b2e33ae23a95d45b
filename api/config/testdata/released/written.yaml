# Release 1c1206f took this file. It stored it as stored.json, and "config get" printed it as printed.yaml.
apiVersion: keelson/v1
kind: Cluster
name: lab
kubernetes:
  loadBalancerCIDRs: [192.0.2.208/28]
  kubelet: {maxPods: -5, imageGCHighThresholdPercent: 70, evictionHard: {memory.availble: lots}}
  extraArgs: {apiserver: {audit-log-maxage: 010, max-requests-inflight: -1}}
  auditPolicy:
    apiVersion: audit.k8s.io/v1
    kind: Policy
    omitManagedFields: yes
    rules: [{level: Everything, user: [a], verbs: [], namespaces: [010]}]
time: {servers: [192.0.2.300]}
backups: {keep: 0}
sysctls: {vm.swappiness: 010}
registries:
  registry.example:
    username: lab
    password: !Secr3t
  other.example: {password: swordfish}
httpProxy: {url: "http://proxy.example:99999", except: [192.0.2.1-192.0.2.9]}
firewall:
  allow: [{ports: "9100", from: []}]
---
apiVersion: keelson/v1
kind: Node
name: rack1-a
match: {uuid: AB}
network:
  nameservers: []
  interfaces:
    - match: {mac: 52:54:00:ab:cd:01}
      addresses: [192.0.2.10/24]
      gateway: 192.0.2.10
      vlans: [{id: 010, mtu: 0}]
