# Upstream's sample-apiserver, with the test's etcd.
apiVersion: v1
kind: ServiceAccount
metadata: {name: sample}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {name: sample}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: cluster-admin}
subjects: [{kind: ServiceAccount, name: sample, namespace: default}]
---
apiVersion: v1
kind: ConfigMap
metadata: {name: sample}
data:
  policy: "---\n{apiVersion: audit.k8s.io/v1, kind: Policy, rules: [{level: Metadata, verbs: [create]}]}"
---
apiVersion: v1
kind: Pod
metadata: {name: sample, labels: {app: sample}}
spec:
  nodeName: worker-1
  serviceAccountName: sample
  containers:
    - name: server
      image: imported.test/sample:1
      args: ["--etcd-servers=https://etcd.keelson.test:2379", --etcd-cafile=/in/ca, --etcd-certfile=/in/client, --etcd-keyfile=/in/client,
        --audit-policy-file=/in/policy, --audit-log-path=-]
      volumeMounts: [{name: in, mountPath: /in}]
  volumes: [{name: in, projected: {sources: [{secret: {name: etcd}}, {configMap: {name: sample}}]}}]
---
apiVersion: v1
kind: Service
metadata: {name: sample}
spec: {selector: {app: sample}, ports: [{port: 443}]}
---
apiVersion: apiregistration.k8s.io/v1
kind: APIService
metadata: {name: v1alpha1.wardle.example.com}
spec: {group: wardle.example.com, version: v1alpha1, groupPriorityMinimum: 1000, versionPriority: 15, insecureSkipTLSVerify: true, service: {name: sample, namespace: default}}
