# A pod that serves a file of its image at a host port. It is the last to be evicted.
apiVersion: scheduling.k8s.io/v1
kind: PriorityClass
metadata: {name: high}
value: 1000
---
apiVersion: v1
kind: Pod
metadata: {name: bystander}
spec:
  priorityClassName: high
  terminationGracePeriodSeconds: 1
  containers:
    - name: server
      image: registry.keelson.test/busybox:1
      command: [httpd, -f, -p, "8080", -h, /bin]
      ports: [{containerPort: 8080, hostPort: 8088}]
      resources: {requests: {memory: 32Mi, ephemeral-storage: 32Mi}}
