# The few pods of the core suite. "left" and "right" serve 100 kB of one word, as those of pair.yaml do.
apiVersion: v1
kind: PersistentVolumeClaim
metadata: {name: notes}
spec: {accessModes: [ReadWriteOnce], resources: {requests: {storage: 8Mi}}}
---
# It sees the node's processes. It ignores SIGTERM, so a shutdown has to kill it.
apiVersion: v1
kind: Pod
metadata: {name: left, labels: {app: left}}
spec:
  nodeSelector: {kubernetes.io/hostname: controller-1}
  hostPID: true
  terminationGracePeriodSeconds: 1
  containers:
    - name: server
      image: imported.test/busybox:1
      command: [sh, -c, 'trap "" TERM; mkdir /www; yes plaintext | head -c 100000 >/www/index.html; httpd -f -p 8080 -h /www']
      volumeMounts: [{name: data, mountPath: /data}]
  volumes: [{name: data, persistentVolumeClaim: {claimName: notes}}]
---
apiVersion: v1
kind: Pod
metadata: {name: right}
spec:
  nodeName: worker-1
  terminationGracePeriodSeconds: 1
  containers:
    - name: server
      image: imported.test/busybox:1
      command: [sh, -c, 'mkdir /www; yes plaintext | head -c 100000 >/www/index.html; httpd -f -p 8080 -h /www']
      ports: [{containerPort: 8080, hostPort: 8088}]
---
apiVersion: v1
kind: Pod
metadata: {name: glutton}
spec:
  nodeName: worker-1
  restartPolicy: Never
  containers:
    - name: glutton
      image: imported.test/busybox:1
      command: [sh, -c, 'sleep 2; tail /dev/zero']
      resources: {limits: {memory: 32Mi}}
---
apiVersion: v1
kind: Service
metadata: {name: web}
spec:
  type: NodePort
  ipFamilyPolicy: RequireDualStack
  selector: {app: left}
  ports: [{port: 80, targetPort: 8080, nodePort: 30080}]
