# A scribe on one node. It is a bare pod, so that one which is evicted or deleted stays away and fails the run.
apiVersion: v1
kind: PersistentVolumeClaim
metadata: {name: scribe-$NODE}
spec:
  accessModes: [ReadWriteOnce]
  resources: {requests: {storage: 64Mi}}
---
apiVersion: v1
kind: Pod
metadata:
  name: scribe-$NODE
  labels: {app: scribe, node: $NODE}
spec:
  nodeSelector: {kubernetes.io/hostname: $NODE}
  containers:
    - name: scribe
      image: imported.test/scribe:1
      imagePullPolicy: Never
      volumeMounts: [{name: volume, mountPath: /volume}]
  volumes:
    - name: volume
      persistentVolumeClaim: {claimName: scribe-$NODE}
---
# Other scribes call port 80 by name. The test calls the NodePort, on the scribe's own node.
apiVersion: v1
kind: Service
metadata: {name: scribe-$NODE}
spec:
  type: NodePort
  selector: {app: scribe, node: $NODE}
  ports: [{port: 80, targetPort: 8080, nodePort: $PORT}]
