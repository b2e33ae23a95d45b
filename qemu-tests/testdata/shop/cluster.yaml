apiVersion: keelson/v1
kind: Cluster
kubernetes:
  loadBalancerCIDRs: [192.0.2.240-192.0.2.250]
addons:
  - name: cert-manager
    chart: charts/cert-manager
    namespace: cert-manager
    values: {crds: {enabled: true}}
  - name: issuer
    file: issuer.yaml
    needs: [cert-manager]
  - name: traefik
    file: traefik.yaml
  - name: shop
    file: shop
    needs: [issuer, traefik]
  - name: monitoring
    file: monitoring
