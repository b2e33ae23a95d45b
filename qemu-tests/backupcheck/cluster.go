// Package backupcheck holds the checks of volumes' backups that run both in namespaces and under QEMU.
package backupcheck

import (
	"fmt"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/keelson-os/keelson/cli/localcluster/lan"
	"github.com/keelson-os/keelson/qemu-tests/rig"
)

// A Cluster is a local one that is up, and that can reach a bucket.
type Cluster struct {
	rig.Cluster
	Bucket *Bucket
}

// Prepare gives a cluster that is up a bucket, and the image for its pods.
func Prepare(t testing.TB, c rig.Cluster) Cluster {
	t.Helper()
	const port = 8333
	address := fmt.Sprintf("s3.%s:%d", lan.Domain, port)
	prepared := Cluster{c, NewBucket(t, rig.Listen(t, c.Home, port), address, c.Patience)}
	prepared.ImportWitness(t)
	return prepared
}

// ImportWitness is [rig.Cluster.ImportBusybox], with testdata/witness in the image.
func (c Cluster) ImportWitness(t testing.TB, flags ...string) {
	t.Helper()
	image, witness := rig.Busybox(t), rig.Program(t, "github.com/keelson-os/keelson/qemu-tests/testdata/witness")
	image.Programs["bin/witness"] = witness.Programs["witness"]
	c.Run(t, append(flags, "images", "import", rig.Archive(t, image, rig.BusyboxImage))...)
}

// Schedule has the cluster back up to its bucket. fields are further ones of "backups", in YAML's flow style.
func (c Cluster) Schedule(t testing.TB, fields string) {
	t.Helper()
	c.Configure(t, fmt.Sprintf("backups: {%s, %s}\n", fields, c.Bucket.Field(c.Bucket.address, rig.S3Secret)))
}

// FillVolume runs a pod with a claim of its own name, and fills that with files of every kind. It returns their
// [Cluster.Files].
func (c Cluster) FillVolume(t testing.TB, name, node string, mib int) string {
	t.Helper()
	c.Claim(t, name, "256Mi", "")
	c.Apply(t, fmt.Sprintf(filesPod, name, node, rig.BusyboxImage))
	c.AwaitPods(t, name+"-0")
	c.Shell(t, name+"-0", fmt.Sprint("witness fill /data ", mib))
	return c.Files(t, name)
}

// The pod only prefers its node, so that it can follow its volume to another.
const filesPod = `
apiVersion: apps/v1
kind: StatefulSet
metadata: {name: %[1]s}
spec:
  selector: {matchLabels: {app: %[1]s}}
  template:
    metadata: {labels: {app: %[1]s}}
    spec:
      terminationGracePeriodSeconds: 1
      affinity:
        nodeAffinity:
          preferredDuringSchedulingIgnoredDuringExecution:
            - weight: 100
              preference: {matchExpressions: [{key: kubernetes.io/hostname, operator: In, values: [%[2]s]}]}
      volumes: [{name: data, persistentVolumeClaim: {claimName: %[1]s}}]
      containers:
        - name: main
          image: %[3]s
          command: [sh, -c, "ls /data >/found-at-start; exec sleep 99999"]
          volumeMounts: [{name: data, mountPath: /data}]
`

// Files describes each file in a volume of [Cluster.FillVolume], as its pod sees it.
func (c Cluster) Files(t testing.TB, name string) string {
	t.Helper()
	c.AwaitShell(t, name+"-0", "test -e /found-at-start && echo started", "started")
	return c.Shell(t, name+"-0", "witness list /data")
}

// CheckFiles checks that such a volume has the files that it had, and that its pod has started with them.
func (c Cluster) CheckFiles(t testing.TB, name, want string) {
	t.Helper()
	if diff := cmp.Diff(strings.Split(want, "\n"), strings.Split(c.Files(t, name), "\n")); diff != "" {
		t.Errorf("the files of %s have changed:\n%s", name, diff)
	}
	found, all := c.Shell(t, name+"-0", "cat /found-at-start"), c.Shell(t, name+"-0", "ls /data")
	rig.Equal(t, "what the pod "+name+" found at its start", found, all)
}
