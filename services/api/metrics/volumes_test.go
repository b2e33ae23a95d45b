package metrics

import (
	"errors"
	"strings"
	"testing"
	"time"

	"github.com/keelson-os/keelson/api/reason"
	"github.com/keelson-os/keelson/services/cluster/volumebackup"
	"github.com/keelson-os/keelson/storage/backupset"
)

func TestTheMetricsNameTheVolumesThatABackupLacks(t *testing.T) {
	lacking := backupset.Volume{Name: "pvc-1", Details: backupset.Details{Namespace: "shop", Claim: "db", Node: "a"}}
	volumes := &volumebackup.Report{
		Missing: []backupset.Volume{lacking},
		Pending: []backupset.Volume{{Name: "pvc-2", Details: lacking.Details}},
		Reason:  reason.BackupPartial,
		Whole:   time.Unix(1234, 0),
		Err:     errors.New("it is full"),
	}
	var out strings.Builder
	if err := Write(t.Context(), &out, Snapshot{Volumes: volumes}); err != nil {
		t.Fatal(err)
	}
	for _, line := range []string{
		`keelson_backup_volume_missing{claim="shop/db",node="a",reason="BackupPartial",volume="pvc-1"} 1`,
		`keelson_backup_volume_missing{claim="shop/db",node="a",reason="Pending",volume="pvc-2"} 1`,
		"keelson_backup_volumes_timestamp_seconds 1234",
		"keelson_backup_volumes_failing 1",
	} {
		if !strings.Contains(out.String(), "\n"+line+"\n") {
			t.Errorf("the metrics lack %s", line)
		}
	}
}
