package namespaces

import (
	"errors"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/keelson-os/keelson/api/reason"
	"github.com/keelson-os/keelson/cli/clitest"
	"github.com/keelson-os/keelson/qemu-tests/rig"
)

func TestLongVolumesWithoutABackupAreNamed(t *testing.T) {
	t.Parallel()
	c := withBucket(t, "--workers", "1")
	for claim, node := range map[string]string{"near": rig.Node, "far": "worker-1", "cache": rig.Node} {
		c.FillVolume(t, claim, node, 1)
		c.AwaitJSONPath(t, node, "{.spec.nodeName}", "pod", claim+"-0")
	}
	type row struct {
		clitest.Status
		VolumesWithoutBackup []struct{ Claim string }
	}
	// await takes "" for a status with none of the warnings that name volumes.
	await := func(t *testing.T, code reason.Code, claims ...string) row {
		t.Helper()
		return clitest.AwaitRow(t, c.CLI, func(r row) bool {
			var named []string
			for _, v := range r.VolumesWithoutBackup {
				named = append(named, strings.TrimPrefix(v.Claim, "default/"))
			}
			return r.State == "ready" && slices.Equal(named, claims) && (code == "" || r.HasReason(code))
		}, "--node", rig.Node, "status")
	}
	clitest.InTurn(t, []clitest.Step{
		{Name: "WithNoBucket", Run: func(t *testing.T) {
			await(t, reason.VolumesNotBackedUp, "cache", "far", "near")
			c.Shows(t, "default/cache, default/far, default/near", "status")
			c.Shows(t, `keelson_backup_volume_missing{claim="default/far",node="worker-1"`, "metrics")
		}},
		{Name: "OnlyFalseOptsOut", Run: func(t *testing.T) {
			c.Kubectl(t, "annotate", "pvc", "cache", "keelson.io/backup=flase")
			await(t, reason.BackupAnnotationIgnored, "cache", "far", "near")
			c.Kubectl(t, "annotate", "--overwrite", "pvc", "cache", "keelson.io/backup=false")
			await(t, reason.VolumesNotBackedUp, "far", "near")
		}},
		{Name: "WithABucket", Run: func(t *testing.T) {
			c.Schedule(t, "every: 10s, keep: 1")
			name := c.Bucket.AwaitNew(t)
			c.Await(t, name, "logs", "volume-backups")
			if r := await(t, ""); r.HasReason(reason.VolumeBackupsFailing) {
				t.Errorf("the warnings are %q", r.Warnings)
			}
			c.Await(t, "\nkeelson_backup_volumes_timestamp_seconds ", "metrics")
		}},
		{Name: "WhileANodeIsDown", Run: func(t *testing.T) {
			if err := c.Named(t, "worker-1").Cut(); err != nil {
				t.Fatal(err)
			}
			await(t, reason.BackupPartial, "far")
			c.Shows(t, `node="worker-1",reason="BackupPartial"`, "metrics")

			out, err := c.Command(t.Context(), "backup", filepath.Join(t.TempDir(), "partial.backup")).CombinedOutput()
			if exit, ok := errors.AsType[*exec.ExitError](err); !ok || exit.ExitCode() != 3 {
				t.Errorf("a partial backup ended with %v:\n%s", err, out)
			}
			clitest.Mentions(t, string(out), "default/far")

			// The oldest is beyond "keep", and stays because it is the last to hold the volume.
			c.Bucket.AwaitNew(t)
			c.Bucket.AwaitNew(t)
			verified := c.Run(t, "backups", "verify", c.Bucket.Finished()[0].Name, "--s3", c.Bucket.File)
			clitest.Mentions(t, verified, "default/far", "default/near", "opted-out")
		}},
		{Name: "OnceItIsBack", Run: func(t *testing.T) {
			c.Run(t, "up")
			await(t, "")
		}},
	})
}
