# A pod for each kind of attached volume. The server is rig.Filer, at the gateway's address.
# At SIGTERM each writes a last word, which it does not flush.
apiVersion: v1
kind: List
items:
  - apiVersion: v1
    kind: Pod
    metadata: {name: nfs4}
    spec:
      containers: &writer
        - name: main
          image: imported.test/busybox:1
          command: [sh, -c, "trap 'echo last >>/data/note; exit' TERM; sleep 99999 & wait"]
          volumeMounts: [{name: data, mountPath: /data}]
      volumes: [{name: data, nfs: {server: filer.keelson.test, path: /four}}]
  - apiVersion: v1
    kind: Pod
    metadata: {name: nfs3}
    spec:
      containers: *writer
      volumes: [{name: data, persistentVolumeClaim: {claimName: nfs3}}]
  - apiVersion: v1
    kind: Pod
    metadata: {name: stranded}
    spec:
      terminationGracePeriodSeconds: 2
      containers: *writer
      volumes: [{name: data, persistentVolumeClaim: {claimName: stranded}}]
  - apiVersion: v1
    kind: Pod
    metadata: {name: ext4}
    spec:
      containers: *writer
      volumes: [{name: data, iscsi: {targetPortal: 192.0.2.1, iqn: "iqn.2026-01.test.keelson:ext4", lun: 1}}]
  - apiVersion: v1
    kind: Pod
    metadata: {name: xfs}
    spec:
      containers: *writer
      volumes: [{name: data, iscsi: {targetPortal: 192.0.2.1, iqn: "iqn.2026-01.test.keelson:xfs", lun: 1, fsType: xfs}}]
  - apiVersion: v1
    kind: Pod
    metadata: {name: block}
    spec:
      containers:
        - name: main
          image: imported.test/busybox:1
          command: [sh, -c, "trap 'echo last | dd of=/dev/raw bs=5 seek=1 conv=notrunc; exit' TERM; sleep 99999 & wait"]
          volumeDevices: [{name: data, devicePath: /dev/raw}]
      volumes: [{name: data, persistentVolumeClaim: {claimName: block}}]

  - apiVersion: v1
    kind: PersistentVolume
    metadata: {name: nfs3}
    spec:
      accessModes: &modes [ReadWriteOnce]
      capacity: &size {storage: 64Mi}
      mountOptions: [vers=3, proto=tcp]
      nfs: {server: 192.0.2.1, path: /three}
  - apiVersion: v1
    kind: PersistentVolume
    metadata: {name: stranded}
    spec:
      accessModes: *modes
      capacity: *size
      mountOptions: [vers=3, proto=tcp, nolock, port=2050, mountport=20048]
      nfs: {server: 192.0.2.1, path: /lost}
  - apiVersion: v1
    kind: PersistentVolume
    metadata: {name: block}
    spec:
      accessModes: *modes
      capacity: *size
      volumeMode: Block
      iscsi: {targetPortal: 192.0.2.1, iqn: "iqn.2026-01.test.keelson:block", lun: 1}

  - apiVersion: v1
    kind: PersistentVolumeClaim
    metadata: {name: nfs3}
    spec: {volumeName: nfs3, storageClassName: "", accessModes: *modes, resources: {requests: *size}}
  - apiVersion: v1
    kind: PersistentVolumeClaim
    metadata: {name: stranded}
    spec: {volumeName: stranded, storageClassName: "", accessModes: *modes, resources: {requests: *size}}
  - apiVersion: v1
    kind: PersistentVolumeClaim
    metadata: {name: block}
    spec: {volumeName: block, storageClassName: "", accessModes: *modes, resources: {requests: *size}, volumeMode: Block}
