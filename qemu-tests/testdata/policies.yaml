apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata: {name: into-right}
spec:
  podSelector: {matchLabels: {app: right}}
  ingress: [{from: [{podSelector: {matchLabels: {app: left}}}], ports: [{port: http}]}]
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata: {name: out-of-other}
spec:
  podSelector: {matchLabels: {app: other}}
  policyTypes: [Egress]
  egress:
    - to: [{namespaceSelector: {matchLabels: {kubernetes.io/metadata.name: default}}}]
      ports: [{port: 8000, endPort: 8999}]
    - to: [{ipBlock: {cidr: 10.244.0.0/16, except: [10.244.1.0/24]}}]
