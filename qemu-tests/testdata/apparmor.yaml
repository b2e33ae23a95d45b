apiVersion: v1
kind: Pod
metadata:
  name: mounters
  annotations: {kubernetes.io/ingress-bandwidth: 8M, kubernetes.io/egress-bandwidth: 4M}
spec:
  terminationGracePeriodSeconds: 9999
  containers:
    - name: asks
      image: imported.test/busybox:1
      command: [sh, -c, "trap exit TERM; sleep 99999 & wait"]
      securityContext: {capabilities: {add: [SYS_ADMIN]}, appArmorProfile: {type: RuntimeDefault}}
    - name: plain
      image: imported.test/busybox:1
      command: [sh, -c, "trap exit TERM; sleep 99999 & wait"]
      securityContext: {capabilities: {add: [SYS_ADMIN]}}
