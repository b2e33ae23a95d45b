apiVersion: keelson/v1
kind: Cluster
kubernetes:
  virtualIP: 192.0.2.200
  extraSANs: [api.keelson.test]
