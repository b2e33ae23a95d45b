apiVersion: keelson/v1
kind: Cluster
name: lab
slowdown: 2
kubernetes:
  podCIDRs: [10.244.0.0/16, "fd00:10::/48"]
  serviceCIDRs: [10.96.0.0/16, "fd00:96::/112"]
  proxy: true
  dns: false
  nodeSubnet: 192.0.2.0/24
  virtualIP: 192.0.2.200
  loadBalancerCIDRs: [192.0.2.208/28]
  extraSANs:
    - api.example
    - 192.0.2.201
  nodePortRange: 31000-31999
  featureGates:
    ComponentFlagz: false
  admission:
    enable: [AlwaysPullImages]
    configuration:
      PodSecurity:
        apiVersion: pod-security.admission.config.k8s.io/v1
        kind: PodSecurityConfiguration
        defaults: {enforce: baseline}
        exemptions: {usernames: [], namespaces: [kube-system]}
  oidc:
    issuer: https://id.example
    clientID: lab
  extraArgs:
    apiserver:
      audit-log-maxage: 30
      profiling: false
      event-ttl: 2h
  auditPolicy:
    apiVersion: audit.k8s.io/v1
    kind: Policy
    omitManagedFields: true
    rules:
      - level: Metadata
        resources: [{group: "", resources: [secrets]}]
  kubelet:
    maxPods: 110
    serializeImagePulls: false
    memoryThrottlingFactor: 0.9
    imageMinimumGCAge: 5m
    evictionHard:
      memory.available: 500Mi
      nodefs.available: 5%
    systemReserved: {cpu: 500m, memory: 1Gi}
time:
  servers: [192.0.2.1, time.example]
registries:
  registry.example:
    mirrors: ["https://mirror.example:5000"]
    username: lab
    password: swordfish
metrics:
  token: a-token-for-the-scraper
  from: [192.0.2.1]
backups:
  every: 12h
  keep: 14
  s3:
    endpoint: https://s3.example
    bucket: backups
    accessKey: KEY
    secretKey: SECRET
consensus:
  quotaMiB: 4096
labels:
  site: Zurich
sysctls:
  vm.swappiness: 10
firewall:
  allow:
    - ports: 9100
      from: [pods, 192.0.2.0/24]
groups:
  storage:
    taints: [{key: storage, effect: NoSchedule}]
    modules: [rbd]
    disks:
      - name: fast
        match: {model: "Samsung*", size: 960GB}
---
apiVersion: keelson/v1
kind: Node
name: rack1-a
group: storage
match:
  serial: "0012345"
  uuid: 4b65656c-736f-4e00-8000-000000000011
taints: []
time:
  servers: []
network:
  bonds:
    - name: bond0
      mode: 802.3ad
      members:
        - mac: 52:54:00:ab:cd:01
        - busPath: "0000:03:00.0"
      addresses: [192.0.2.10/24]
      gateway: 192.0.2.1
      mtu: 9000
      vlans:
        - id: 20
          addresses: [198.51.100.2/24]
          routes:
            - to: 203.0.113.0/24
              via: 198.51.100.1
              metric: 100
  nameservers: [192.0.2.1]
  search: [lab.example]
