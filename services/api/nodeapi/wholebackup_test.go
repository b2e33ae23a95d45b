package nodeapi

import (
	"bytes"
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"

	"google.golang.org/protobuf/proto"

	nodev1 "github.com/keelson-os/keelson/api/node/v1"
	"github.com/keelson-os/keelson/api/reason"
	"github.com/keelson-os/keelson/services/cluster/volumebackup"
	"github.com/keelson-os/keelson/storage/backupset"
	"github.com/keelson-os/keelson/storage/packs"
)

const maxMessage = 4 << 20

func failedVolumes(count int, why string) (volumes []backupset.Volume) {
	for i := range count {
		details := backupset.Details{Namespace: "shop", Claim: fmt.Sprint("db-", i), Node: "a"}
		volumes = append(volumes, backupset.Volume{Name: fmt.Sprint("pvc-", i), Error: why, Details: details})
	}
	return volumes
}

func TestTheStatusNamesVolumesThatHaveNoBackup(t *testing.T) {
	for _, c := range []struct {
		backups volumebackup.Report
		code    reason.Code
		text    string
	}{
		{
			volumebackup.Report{Reason: reason.VolumesNotBackedUp, Missing: failedVolumes(7, "there is no bucket")},
			reason.VolumesNotBackedUp, "shop/db-4 and 2 more, since there is no bucket",
		},
		{
			volumebackup.Report{Reason: reason.BackupPartial, Backup: "b", Missing: failedVolumes(1, "it is down")},
			reason.BackupPartial, "b is partial: it lacks shop/db-0 (it is down)",
		},
		{volumebackup.Report{Err: errors.New("it is full")}, reason.VolumeBackupsFailing, "it is full"},
		{volumebackup.Report{Mistakes: []string{"shop/db: typo"}}, reason.BackupAnnotationIgnored, "shop/db: typo"},
	} {
		r := report{StatusResponse: &nodev1.StatusResponse{}}
		r.describeVolumeBackups(&c.backups)
		if len(r.Warnings) != 1 || !strings.Contains(r.Warnings[0], c.text) ||
			r.WarningDetails[0].GetReason() != string(c.code) || len(r.VolumesWithoutBackup) != len(c.backups.Missing) {
			t.Errorf("for %s the status is %v", c.code, r.StatusResponse)
		}
	}
	if found := volumeBackupWarnings(volumebackup.Report{Reason: reason.VolumesNotBackedUp}); len(found) > 0 {
		t.Errorf("with no volumes the warnings are %v", found)
	}
}

func TestANewVolumeIsListedWithoutAWarning(t *testing.T) {
	r := report{StatusResponse: &nodev1.StatusResponse{}}
	r.describeVolumeBackups(&volumebackup.Report{Reason: reason.BackupPartial, Pending: failedVolumes(1, "it is new")})
	if len(r.VolumesWithoutBackup) != 1 || len(r.WarningDetails) > 0 {
		t.Errorf("the status is %v", r.StatusResponse)
	}
}

func TestTheSummaryOfTheMostVolumesFitsAMessage(t *testing.T) {
	volumes := toBackupVolumes(failedVolumes(backupset.MaxVolumes, "x"+strings.Repeat("é", 600)))
	encoded, err := proto.Marshal(&nodev1.BackupSummary{Volumes: volumes})
	if err != nil || len(encoded) > maxMessage || volumes[0].GetError() == "" {
		t.Errorf("it has %d bytes, and the error is %v", len(encoded), err)
	}
}

type sentChunks struct {
	nodev1.Recovery_TakeWholeBackupServer
	chunks [][]byte
}

func (s *sentChunks) Send(message *nodev1.TakeWholeBackupResponse) error {
	if proto.Size(message) > maxMessage {
		return errors.New("the message is too large")
	}
	s.chunks = append(s.chunks, message.GetChunk())
	return nil
}

func TestTheLargestPackIsSentInMessagesThatOutliveItsBuffer(t *testing.T) {
	want := bytes.Repeat([]byte{1}, packs.MaxSize)
	sent, buffer := &sentChunks{}, bytes.Clone(want)
	n, err := (&backupStream{stream: sent}).Write(buffer)
	clear(buffer)
	if err != nil || n != len(want) || !bytes.Equal(slices.Concat(sent.chunks...), want) {
		t.Errorf("%d bytes were written, not all as they were; the error is %v", n, err)
	}
}
