apiVersion: batch/v1
kind: Job
metadata: {name: sum}
spec:
  template:
    spec:
      restartPolicy: Never
      containers: [{name: sum, image: "imported.test/busybox:1", command: [sh, -c, 'echo $((6 * 7))']}]
