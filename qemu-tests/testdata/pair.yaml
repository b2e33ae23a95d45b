# Pods that serve 100 kB of one word on two ports: left on the controller, right and other on the worker.
apiVersion: v1
kind: Pod
metadata: {name: left, labels: {app: left, serves: web}}
spec:
  nodeName: controller-1
  terminationGracePeriodSeconds: 1
  containers:
    - name: server
      image: imported.test/busybox:1
      imagePullPolicy: Never
      command: [sh, -c, 'mkdir -p /www; yes plaintext | head -c 100000 >/www/index.html; httpd -p 9090 -h /www; httpd -f -p 8080 -h /www']
      ports: [{name: http, containerPort: 8080, hostPort: 8088}]
---
apiVersion: v1
kind: Pod
metadata: {name: right, labels: {app: right, serves: web}}
spec:
  nodeName: worker-1
  terminationGracePeriodSeconds: 1
  containers:
    - name: server
      image: imported.test/busybox:1
      imagePullPolicy: Never
      command: [sh, -c, 'mkdir -p /www; yes plaintext | head -c 100000 >/www/index.html; httpd -p 9090 -h /www; httpd -f -p 8080 -h /www']
      ports: [{name: http, containerPort: 8080, hostPort: 8088}]
---
apiVersion: v1
kind: Pod
metadata: {name: other, labels: {app: other}}
spec:
  nodeName: worker-1
  hostPID: true # the way into the worker
  terminationGracePeriodSeconds: 1
  containers:
    - {name: idle, image: "imported.test/busybox:1", imagePullPolicy: Never, command: [sleep, "99999"], securityContext: {privileged: true}}
---
apiVersion: v1
kind: Service
metadata: {name: web}
spec:
  type: LoadBalancer
  ipFamilyPolicy: PreferDualStack
  selector: {serves: web}
  ports: [{port: 80, targetPort: http}]
