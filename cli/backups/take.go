package backups

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"slices"
	"strings"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	nodev1 "github.com/keelson-os/keelson/api/node/v1"
	"github.com/keelson-os/keelson/api/reason"
	"github.com/keelson-os/keelson/cli/conn"
	"github.com/keelson-os/keelson/cli/ui"
	"github.com/keelson-os/keelson/storage/backupset"
)

// Take has a controller make a new backup with the local volumes, and saves it at path. A backup that lacks some is
// saved too. The error then names them, and has the code BackupLacksVolumes.
func Take(ctx context.Context, cluster conn.Cluster, path string) error {
	u := cluster.UI
	var summary *nodev1.BackupSummary
	var warnings []*nodev1.Condition
	fetch := func(out *os.File) error {
		return cluster.OnController(ctx, func(ctx context.Context, s *conn.Session) (err error) {
			warnings = s.LastStatus.GetWarningDetails()
			summary, err = takeWhole(ctx, u, s, out)
			return err
		})
	}
	m, err := saveNew(ctx, cluster, path, fetch)
	if err != nil {
		return err
	}
	if longest := longestPaused(summary); longest != nil {
		u.Progress(fmt.Sprintf("The longest pause was %v, of the pods of %s.",
			longest.GetPaused().AsDuration().Round(time.Millisecond), longest.GetClaim()))
	}
	if optedOut := summary.GetOptedOut(); len(optedOut) > 0 {
		u.Progress("These claims have opted out of backups: " + strings.Join(optedOut, ", ") + ".")
	}
	for _, w := range warnings { // Only etcd's leader gives this one.
		if w.GetReason() == string(reason.BackupAnnotationIgnored) {
			u.Progress("Warning: " + w.GetMessage() + ".")
		}
	}
	return partialError(path, missingFrom(m, summary))
}

// takeWhole returns no summary from a controller that can give only the state.
func takeWhole(ctx context.Context, u ui.UI, s *conn.Session, out io.Writer) (*nodev1.BackupSummary, error) {
	stream, err := s.Recovery().TakeWholeBackup(ctx, &nodev1.TakeWholeBackupRequest{})
	if err != nil {
		return nil, err
	}
	meter := newMeter(u)
	var progress *nodev1.BackupProgress
	for received := int64(0); ; {
		part, err := stream.Recv()
		switch {
		case status.Code(err) == codes.Unimplemented && received == 0:
			u.Progress(fmt.Sprintf("%s runs %s, which cannot back up volumes. This backup holds none of their data.",
				s.Node.Name, s.LastStatus.GetVersion()))
			return nil, take(ctx, s, out)
		case errors.Is(err, io.EOF):
			return nil, errors.New("it has ended the backup without saying which volumes that holds")
		case err != nil:
			return nil, err
		case part.GetSummary() != nil:
			_, _ = stream.Recv() // The call ends by itself, and so is not audited as cancelled.
			return part.GetSummary(), nil
		case part.GetProgress() != nil:
			progress = part.GetProgress()
		}
		if _, err := out.Write(part.GetChunk()); err != nil {
			return nil, err
		}
		received += int64(len(part.GetChunk()))
		meter.show(describeProgress(progress, received))
	}
}

func describeProgress(p *nodev1.BackupProgress, received int64) string {
	text := ui.Size(received) + "B saved"
	if p == nil {
		return text
	}
	text = fmt.Sprintf("%d of %s done: %s and %sB read, %s",
		p.GetVolumesDone(), count(int(p.GetVolumes()), "volume"),
		count(p.GetFiles(), "file"), ui.Size(p.GetReadBytes()), text)
	if waiting := p.GetWaitingNodes(); len(waiting) > 0 {
		text += "; waiting for another backup on " + strings.Join(waiting, ", ")
	}
	return text
}

// longestPaused returns nil if no pod was paused.
func longestPaused(summary *nodev1.BackupSummary) (longest *nodev1.BackupVolume) {
	for _, v := range summary.GetVolumes() {
		if v.GetPaused().AsDuration() > longest.GetPaused().AsDuration() {
			longest = v
		}
	}
	return longest
}

// missingFrom returns the volumes that a file lacks. Only its manifest counts for that, but it is sealed, so their
// claims and causes come from the summary.
func missingFrom(m backupset.Manifest, summary *nodev1.BackupSummary) []backupset.Volume {
	var missing []backupset.Volume
	for _, v := range summary.GetVolumes() {
		if m.Holds(v.GetName()) {
			continue
		}
		lacked := backupset.Volume{Name: v.GetName(), Error: cmp.Or(v.GetError(), "it is not in the file")}
		lacked.Namespace, lacked.Claim, _ = strings.Cut(v.GetClaim(), "/")
		missing = append(missing, lacked)
	}
	for _, v := range m.Missing() {
		if !slices.ContainsFunc(missing, func(named backupset.Volume) bool { return named.Name == v.Name }) {
			missing = append(missing, v)
		}
	}
	return missing
}
