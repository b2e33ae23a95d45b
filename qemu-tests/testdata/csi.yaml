apiVersion: storage.k8s.io/v1
kind: CSIDriver
metadata: {name: csi.keelson.test}
spec: {attachRequired: true}
---
apiVersion: v1
kind: ServiceAccount
metadata: {name: csi}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {name: csi}
rules: [{apiGroups: [storage.k8s.io], resources: [volumeattachments, volumeattachments/status], verbs: [list, patch]}]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {name: csi}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: csi}
subjects: [{kind: ServiceAccount, name: csi, namespace: default}]
---
apiVersion: v1
kind: Pod
metadata: {name: csi}
spec:
  serviceAccountName: csi
  terminationGracePeriodSeconds: 1
  containers:
    - name: driver
      image: imported.test/csi:1
      securityContext: {privileged: true}
      volumeMounts: [{name: kubelet, mountPath: /var/lib/kubelet, mountPropagation: Bidirectional}]
  volumes: [{name: kubelet, hostPath: {path: /var/lib/kubelet}}]
