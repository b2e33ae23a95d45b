apiVersion: keelson/v1
kind: Cluster
kubernetes:
  podNetwork: routed # the host's kernel may have no WireGuard
