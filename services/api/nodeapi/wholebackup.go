package nodeapi

import (
	"bytes"
	"fmt"
	"slices"
	"strings"
	"sync"

	"google.golang.org/protobuf/types/known/durationpb"

	nodev1 "github.com/keelson-os/keelson/api/node/v1"
	"github.com/keelson-os/keelson/api/reason"
	"github.com/keelson-os/keelson/services/cluster/volumebackup"
	"github.com/keelson-os/keelson/storage/backupset"
)

const (
	// maxNamedInWarning and maxMissingVolumes bound the volumes that a warning, and the status as a whole, name.
	maxNamedInWarning, maxMissingVolumes = 5, 1000
	// maxErrorBytes is for all volumes' errors in one message, which may have 4 MiB.
	maxErrorBytes = 1 << 20
)

func (r recoveryServer) TakeWholeBackup(
	_ *nodev1.TakeWholeBackupRequest, stream nodev1.Recovery_TakeWholeBackupServer,
) error {
	backups, ok := r.api.VolumeBackups.Peek(r.service)
	if !ok {
		return r.unavailable(volumebackup.Name)
	}
	out := &backupStream{stream: stream}
	manifest, err := backups.Take(stream.Context(), out, out.sendProgress)
	if err != nil {
		return refusal(err)
	}
	summary := &nodev1.BackupSummary{Volumes: toBackupVolumes(manifest.Volumes), OptedOut: manifest.OptedOut}
	return out.send(&nodev1.TakeWholeBackupResponse{Part: &nodev1.TakeWholeBackupResponse_Summary{Summary: summary}})
}

// A backupStream sends a file and its progress, which come from different goroutines.
type backupStream struct {
	mu     sync.Mutex
	stream nodev1.Recovery_TakeWholeBackupServer
}

func (s *backupStream) send(message *nodev1.TakeWholeBackupResponse) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.stream.Send(message)
}

// Write cuts the data up, since a pack is larger than a message may be.
func (s *backupStream) Write(data []byte) (written int, err error) {
	for chunk := range slices.Chunk(data, chunkSize) {
		part := &nodev1.TakeWholeBackupResponse_Chunk{Chunk: bytes.Clone(chunk)}
		if err := s.send(&nodev1.TakeWholeBackupResponse{Part: part}); err != nil {
			return written, err
		}
		written += len(chunk)
	}
	return written, nil
}

func (s *backupStream) sendProgress(p volumebackup.Progress) {
	part := &nodev1.TakeWholeBackupResponse_Progress{Progress: &nodev1.BackupProgress{
		Volumes:      int32(p.Volumes),
		VolumesDone:  int32(p.Done),
		Files:        p.Files,
		ReadBytes:    p.Bytes,
		WaitingNodes: p.Waiting,
	}}
	_ = s.send(&nodev1.TakeWholeBackupResponse{Part: part}) // A failure ends the stream's context, and so the backup.
}

func toBackupVolumes(volumes []backupset.Volume) []*nodev1.BackupVolume {
	var messages []*nodev1.BackupVolume
	for _, v := range volumes {
		message := &nodev1.BackupVolume{
			Name:      v.Name,
			Claim:     v.ClaimName(),
			Node:      valid(v.Node),
			Error:     valid(v.Error[:min(len(v.Error), maxErrorBytes/len(volumes))]),
			Files:     v.Files,
			SizeBytes: v.Bytes,
		}
		if v.Captured() {
			message.Paused = durationpb.New(v.Paused)
		}
		messages = append(messages, message)
	}
	return messages
}

// volumeBackupReport returns nil on all nodes but etcd's leader.
func (s *server) volumeBackupReport() *volumebackup.Report {
	backups, ok := s.api.VolumeBackups.Peek(s.service)
	if !ok {
		return nil
	}
	return backups.Report()
}

func (r report) describeVolumeBackups(backups *volumebackup.Report) {
	if backups == nil {
		return
	}
	without := slices.Concat(backups.Missing, backups.Pending)
	r.VolumesWithoutBackup = toBackupVolumes(without[:min(len(without), maxMissingVolumes)])
	r.warn(volumeBackupWarnings(*backups)...)
}

func volumeBackupWarnings(r volumebackup.Report) []condition {
	var found []condition
	warn := func(code reason.Code, message string) {
		found = append(found, condition{code: code, message: message, service: volumebackup.Name})
	}
	if r.Err != nil {
		warn(reason.VolumeBackupsFailing, fmt.Sprintf("backups of volumes are failing: %.2000v", r.Err))
	}
	var claims, causes []string
	for _, v := range r.Missing {
		claims = append(claims, v.ClaimName())
		causes = append(causes, fmt.Sprintf("%s (%.300s)", v.ClaimName(), v.Error))
	}
	switch {
	case len(r.Missing) == 0:
	case r.Reason == reason.BackupPartial:
		warn(r.Reason, "the backup "+r.Backup+" is partial: it lacks "+firstFew(causes, ", "))
	default:
		warn(r.Reason, "no scheduled backup holds the data of "+firstFew(claims, ", ")+", since "+r.Missing[0].Error)
	}
	if len(r.Mistakes) > 0 {
		warn(reason.BackupAnnotationIgnored, "backups ignore what a claim asks for: "+firstFew(r.Mistakes, "; "))
	}
	return found
}

// firstFew joins the first texts, and counts the rest.
func firstFew(texts []string, separator string) string {
	if len(texts) <= maxNamedInWarning {
		return strings.Join(texts, separator)
	}
	named := strings.Join(texts[:maxNamedInWarning], separator)
	return fmt.Sprintf("%s and %d more", named, len(texts)-maxNamedInWarning)
}
