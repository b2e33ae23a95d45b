apiVersion: v1
kind: Node
metadata:
  name: other
  annotations: {volumes.kubernetes.io/controller-managed-attach-detach: "true"}
status:
  capacity: {pods: "10", cpu: "1", memory: 1Gi}
  conditions: [{type: Ready, status: "True"}]
