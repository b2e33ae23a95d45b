apiVersion: keelson/v1
kind: Cluster
kubernetes:
  podNetwork: routed # the host's kernel may have no WireGuard
  virtualIP: 192.0.2.200
  extraSANs: [api.keelson.test]
