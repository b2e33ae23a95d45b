apiVersion: apps/v1
kind: DaemonSet
metadata: {name: cni}
spec:
  selector: {matchLabels: {app: cni}}
  template:
    metadata: {labels: {app: cni}}
    spec:
      hostNetwork: true
      tolerations: [{operator: Exists}]
      containers:
        - name: install
          image: imported.test/busybox:1 # with the plugin added
          imagePullPolicy: Never
          command: [sh, -c, 'cp /ptp /bin.d/other && echo "$CONFIG" >/net.d/new && mv /net.d/new /net.d/10-other.conflist && sleep 99999']
          env:
            - name: CONFIG
              value: '{"cniVersion": "1.0.0", "name": "other", "plugins": [{"type": "other", "ipam": {"type": "host-local", "subnet": "172.30.0.0/24", "routes": [{"dst": "0.0.0.0/0"}]}}]}'
          volumeMounts: [{name: bin, mountPath: /bin.d}, {name: config, mountPath: /net.d}]
      volumes:
        - {name: bin, hostPath: {path: /opt/cni/bin, type: DirectoryOrCreate}}
        - {name: config, hostPath: {path: /etc/cni/net.d, type: DirectoryOrCreate}}
