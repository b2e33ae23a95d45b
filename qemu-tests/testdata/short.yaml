# Pods that end by themselves.
apiVersion: batch/v1
kind: Job
metadata: {name: sum}
spec:
  template:
    spec:
      restartPolicy: Never
      containers: [{name: sum, image: "imported.test/busybox:1", command: [sh, -c, 'echo $((6 * 7))']}]
---
apiVersion: v1
kind: Pod
metadata: {name: glutton}
spec:
  restartPolicy: Never
  containers:
    - name: glutton
      image: imported.test/busybox:1
      command: [sh, -c, 'sleep 2; tail /dev/zero']
      resources: {limits: {memory: 32Mi}}
