# Its priority is above that of the pod "client". As it stops, it notes what it finds beside the notes of that pod.
apiVersion: v1
kind: Pod
metadata: {name: last}
spec:
  priorityClassName: system-cluster-critical
  restartPolicy: Never
  terminationGracePeriodSeconds: 120
  dnsConfig: {options: [{name: timeout, value: "25"}]}
  initContainers:
    - name: sidecar
      restartPolicy: Always
      image: imported.test/busybox:1
      command: [sh, -c, 'trap "echo sidecar >>/notes/last; exit" TERM; sleep 99999 & wait']
      volumeMounts: [{name: notes, mountPath: /notes}]
  containers:
    - name: main
      image: imported.test/busybox:1
      command:
        - sh
        - -c
        - |
          finish() {
            echo "client $(tail -n 1 /notes/log)"
            nc -w 25 kubernetes.default.svc.cluster.local 443 -e echo >/dev/null && echo apiserver
            sleep 3
            echo main
          }
          trap "finish >>/notes/last; exit" TERM
          sleep 99999 & wait
      volumeMounts: [{name: notes, mountPath: /notes}]
  volumes:
    - {name: notes, hostPath: {path: /var/notes, type: DirectoryOrCreate}}
