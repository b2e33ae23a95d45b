package namespaces

import (
	"fmt"
	"os"
	"path/filepath"
	"testing"

	"github.com/keelson-os/keelson/base/graph/graphtest"
	"github.com/keelson-os/keelson/base/layout"
	"github.com/keelson-os/keelson/cli/localcluster"
	"github.com/keelson-os/keelson/qemu-tests/rig"
)

// relayPod has two containers that take turns to add a byte, each to a volume of its own, through a process that they
// start for it. A probe starts further ones from outside. So the first volume is as long as the second, or one longer.
const relayPod = `
apiVersion: v1
kind: Pod
metadata: {name: relay}
spec:
  terminationGracePeriodSeconds: 1
  volumes:
    - {name: first, persistentVolumeClaim: {claimName: first}}
    - {name: second, persistentVolumeClaim: {claimName: second}}
    - {name: turns, emptyDir: {}}
  initContainers:
    - name: prepare
      image: ` + rig.BusyboxImage + `
      command: [busybox, mkfifo, /turns/there, /turns/back]
      volumeMounts: [{name: turns, mountPath: /turns}]
  containers:
    - name: first
      image: ` + rig.BusyboxImage + `
      command: [sh, -c]
      args:
        - |
          exec 3<>/turns/there 4<>/turns/back
          while sh -c echo >>/data/bytes; do echo >&3; read x <&4; done
      volumeMounts: [{name: first, mountPath: /data}, {name: turns, mountPath: /turns}]
      readinessProbe: {exec: {command: [test, -s, /data/bytes]}, periodSeconds: 1, timeoutSeconds: 30}
    - name: second
      image: ` + rig.BusyboxImage + `
      command: [sh, -c]
      args:
        - |
          exec 3<>/turns/there 4<>/turns/back
          while read x <&3; do sh -c echo >>/data/bytes; echo >&4; done
      volumeMounts: [{name: second, mountPath: /data}, {name: turns, mountPath: /turns}]
`

func TestLongAPodIsPausedWholeAndResumed(t *testing.T) {
	c := rig.New(t, localcluster.Namespaces)
	c.Run(t, c.Up()...)
	c.ImportBusybox(t)
	c.Claim(t, "first", "100Mi", "")
	c.Claim(t, "second", "100Mi", "")
	c.Apply(t, relayPod)
	c.AwaitPods(t, "relay")
	inside := c.Inside(t, rig.Node)
	lengthOf := func(claim string) int64 {
		return must[os.FileInfo](t)(os.Stat(inside.Stored(layout.Volumes, c.VolumeOf(t, claim), "bytes"))).Size()
	}
	for i := range 3 {
		file := filepath.Join(t.TempDir(), "cluster.backup")
		c.Run(t, "backup", file)
		var lengths []int64
		for _, claim := range []string{"first", "second"} {
			restored := fmt.Sprint(claim, i)
			c.Run(t, "volumes", "restore", "default/"+claim, "--from", file, "--as", "default/"+restored, "--yes")
			lengths = append(lengths, lengthOf(restored))
		}
		if ahead := lengths[0] - lengths[1]; ahead != 0 && ahead != 1 {
			t.Errorf("the volumes have %d bytes", lengths)
		}
		graphtest.Eventually(t, c.Patience, func() error {
			if lengthOf("second") < lengths[1]+10 {
				return fmt.Errorf("the pod has stayed at about %d", lengths[1])
			}
			return nil
		})
	}
	restarts := c.Kubectl(t, "get", "pod", "relay", "-o", "jsonpath={.status.containerStatuses[*].restartCount}")
	rig.Equal(t, "the restarts", restarts, "0 0")
}
