# A second Traefik, which listens on port 443 of each worker's own address.
apiVersion: v1
kind: Namespace
metadata:
  name: edge
  labels: {pod-security.kubernetes.io/enforce: privileged}
---
apiVersion: v1
kind: ServiceAccount
metadata: {name: traefik, namespace: edge}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {name: traefik-edge}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: traefik}
subjects: [{kind: ServiceAccount, name: traefik, namespace: edge}]
---
apiVersion: apps/v1
kind: DaemonSet
metadata: {name: traefik, namespace: edge}
spec:
  selector: {matchLabels: {app: traefik}}
  template:
    metadata: {labels: {app: traefik}}
    spec:
      serviceAccountName: traefik
      hostNetwork: true
      dnsPolicy: ClusterFirstWithHostNet
      nodeSelector: {node-role.kubernetes.io/worker: ""}
      containers:
        - name: traefik
          image: traefik:test
          args:
            - --providers.kubernetesIngress
            - --entryPoints.websecure.address=:443
            - --entryPoints.websecure.http.tls
            - --global.checkNewVersion=false
          ports: [{name: websecure, containerPort: 443}]
          readinessProbe: {tcpSocket: {port: websecure}, periodSeconds: 2}
          # Only root gets the capability that a port below 1024 takes.
          securityContext:
            runAsUser: 0
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL], add: [NET_BIND_SERVICE]}
