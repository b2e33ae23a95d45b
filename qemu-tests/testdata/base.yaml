# What runs throughout the scenario of a lone node.
apiVersion: apps/v1
kind: Deployment
metadata: {name: web}
spec:
  selector: {matchLabels: {app: web}}
  template:
    metadata: {labels: {app: web}}
    spec:
      # A busy node can take longer to answer than a resolver's usual 5 s.
      dnsConfig: {options: [{name: timeout, value: "25"}]}
      containers:
        - name: web
          image: registry.keelson.test/agnhost:1
          args: [netexec, --http-port=8080, --udp-port=-1]
---
apiVersion: v1
kind: Service
metadata: {name: web}
spec:
  type: NodePort
  selector: {app: web}
  ports: [{port: 80, targetPort: 8080, nodePort: 30080}]
---
apiVersion: v1
kind: Secret
metadata: {name: settings}
stringData: {password: swordfish}
---
apiVersion: v1
kind: ConfigMap
metadata: {name: settings}
data: {colour: teal}
---
apiVersion: v1
kind: Pod
metadata: {name: client}
spec:
  terminationGracePeriodSeconds: 120
  securityContext: {seccompProfile: {type: RuntimeDefault}}
  containers:
    - name: client
      image: imported.test/busybox:1
      imagePullPolicy: Never
      # It takes its time to stop, and notes each step where a reboot leaves it.
      command: [sh, -c, 'trap "sleep 5; echo stopped >>/notes/log; exit" TERM; echo started >>/notes/log; sync; sleep 99999 & wait']
      lifecycle: {preStop: {exec: {command: [sh, -c, 'echo warned >>/notes/log']}}}
      env: [{name: COLOUR, valueFrom: {configMapKeyRef: {name: settings, key: colour}}}]
      volumeMounts: [{name: projected, mountPath: /projected}, {name: notes, mountPath: /notes}]
  volumes:
    - {name: notes, hostPath: {path: /var/notes, type: DirectoryOrCreate}}
    - name: projected
      projected:
        sources:
          - secret: {name: settings}
          - configMap: {name: settings}
          - serviceAccountToken: {path: token, audience: elsewhere}
---
# It ignores SIGTERM, so a shutdown has to kill it.
apiVersion: v1
kind: Pod
metadata: {name: stubborn}
spec:
  hostPID: true
  hostNetwork: true
  terminationGracePeriodSeconds: 3
  containers:
    - name: stubborn
      image: imported.test/busybox:1
      imagePullPolicy: Never
      command: [sh, -c, 'trap "" TERM; sleep 99999']
      securityContext: {privileged: true}
