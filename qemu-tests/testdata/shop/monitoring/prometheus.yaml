apiVersion: v1
kind: Namespace
metadata:
  name: monitoring
  labels: {pod-security.kubernetes.io/enforce: privileged} # for node-exporter
---
apiVersion: v1
kind: ServiceAccount
metadata: {name: prometheus, namespace: monitoring}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {name: prometheus}
rules:
  - {apiGroups: [""], resources: [nodes, nodes/metrics, services, endpoints, pods], verbs: [get, list, watch]}
  - {nonResourceURLs: [/metrics], verbs: [get]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {name: prometheus}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: prometheus}
subjects: [{kind: ServiceAccount, name: prometheus, namespace: monitoring}]
---
apiVersion: v1
kind: ConfigMap
metadata: {name: prometheus, namespace: monitoring}
data:
  # Targets are found through Services' endpoints, as with ServiceMonitors. Every certificate is verified.
  prometheus.yml: |
    global: {scrape_interval: 20s, scrape_timeout: 20s}
    scrape_configs:
      - job_name: apiserver
        kubernetes_sd_configs: [{role: endpoints, namespaces: {names: [default]}}]
        scheme: https
        authorization: &token {credentials_file: /var/run/secrets/kubernetes.io/serviceaccount/token}
        tls_config: {ca_file: &ca /var/run/secrets/kubernetes.io/serviceaccount/ca.crt, server_name: kubernetes}
        relabel_configs:
          - source_labels: [__meta_kubernetes_service_label_component, __meta_kubernetes_service_label_provider]
            regex: apiserver;kubernetes
            action: keep
      - job_name: kubelet
        kubernetes_sd_configs: [{role: node}]
        scheme: https
        authorization: *token
        tls_config: {ca_file: *ca}
      - job_name: services
        kubernetes_sd_configs: [{role: endpoints}]
        authorization: *token
        tls_config: {ca_file: *ca}
        relabel_configs:
          - {source_labels: [__meta_kubernetes_service_label_scrape], regex: "https?", action: keep}
          - {source_labels: [__meta_kubernetes_endpoint_port_name], regex: http-metrics, action: keep}
          - {source_labels: [__meta_kubernetes_service_label_scrape], target_label: __scheme__}
          - {source_labels: [__meta_kubernetes_service_name], target_label: job}
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: prometheus, namespace: monitoring}
spec:
  selector: {matchLabels: {app: prometheus}}
  template:
    metadata: {labels: {app: prometheus}}
    spec:
      serviceAccountName: prometheus
      securityContext: {runAsUser: 65534}
      containers:
        - name: prometheus
          image: quay.io/prometheus/prometheus:test
          args: [--config.file=/config/prometheus.yml, --storage.tsdb.path=/data]
          volumeMounts: [{name: config, mountPath: /config}, {name: data, mountPath: /data}]
      volumes: [{name: config, configMap: {name: prometheus}}, {name: data, emptyDir: {}}]
---
apiVersion: v1
kind: Service
metadata: {name: prometheus, namespace: monitoring}
spec:
  selector: {app: prometheus}
  ports: [{port: 9090}]
