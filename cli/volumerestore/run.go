package volumerestore

import (
	"context"
	"fmt"
	"io"
	"maps"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	typedcorev1 "k8s.io/client-go/kubernetes/typed/core/v1"

	"github.com/keelson-os/keelson/base/layout"
	"github.com/keelson-os/keelson/cli/conn"
	"github.com/keelson-os/keelson/cli/ui"
	"github.com/keelson-os/keelson/kubernetes/volumes/localpv"
)

const (
	// bindTimeout bounds the wait for a claim to be bound.
	bindTimeout = 5 * time.Minute
	// progressEvery is how often a long copy says how far it is.
	progressEvery = 5 * time.Second
	// maxStem leaves room for the ending of a replaced directory's name, and for that of its record.
	maxStem = 200
)

// run carries out the jobs. One that fails does not stop the others.
func (r Restorer) run(ctx context.Context, s *survey, jobs []*job) ([]Row, error) {
	// Those that need no copy come first, since an interrupted run may have left their pods waiting.
	for _, planned := range []Result{Survived, Restored} {
		for _, j := range jobs {
			if j.result != planned {
				continue
			}
			if err := r.carryOut(ctx, s, j, jobs); err != nil {
				j.end(Failed, "%s", strings.ReplaceAll(conn.Plain(err).Error(), "\n", "; "))
				if len(jobs) > 1 { // or else the error follows at once
					r.ui.Progress(j.claim.String() + ": " + j.note)
				}
			}
		}
	}
	r.awaitOrphans(ctx, jobs)
	var rows []Row
	var failed []string
	for _, j := range jobs {
		rows = append(rows, j.row())
		if j.result == Failed {
			failed = append(failed, j.claim.String())
		}
	}
	switch {
	case len(failed) == 0:
		return rows, nil
	case len(jobs) == 1:
		return rows, fmt.Errorf("%s was not restored: %s", failed[0], jobs[0].note)
	}
	return rows, fmt.Errorf("%d of %d volumes were not restored: %.1000s",
		len(failed), len(jobs), strings.Join(failed, ", "))
}

func (r Restorer) carryOut(ctx context.Context, s *survey, j *job, all []*job) error {
	if err := ctx.Err(); err != nil {
		return err
	}
	if j.result == Restored && !j.copied {
		if err := r.copyFiles(ctx, s, j); err != nil {
			return err
		}
	}
	core, err := r.cluster.kubernetes(ctx)
	if err != nil {
		return err
	}
	if err := bind(ctx, core, j); err != nil {
		return err
	}
	j.done = true
	return r.restartPods(ctx, core, s, j, all)
}

func (r Restorer) copyFiles(ctx context.Context, s *survey, j *job) error {
	record := j.record
	d := delivery{
		name:   j.name,
		to:     j.to,
		size:   record.Size,
		files:  j.saved.Files,
		bytes:  j.leastBytes(),
		record: &record,
	}
	if j.replaces {
		d.keepAs = keptName(s, j)
	}
	switch {
	case !j.isNamedAt(j.to):
		record.Restored = snapshotID(j.saved)
	case j.replaces:
		d.record = nil // The node's own knows the volume's earlier claims.
	}
	err := r.cluster.send(ctx, d, func(to io.Writer) error { return r.backup.Read(ctx, j.saved, to, r.meter(j)) })
	if err != nil {
		return err
	}
	r.ui.Progress(fmt.Sprintf("%s: its files are on %s", j.claim, j.to.Where()))
	_, leftBehind := s.directory(j.home, j.name)
	switch {
	case j.replaces:
		j.replaced, j.note = d.keepAs, "what it replaced is the orphan "+d.keepAs
	case j.moves() && leftBehind:
		j.replaced, j.note = j.name, "what it replaced is an orphan on "+j.home.Where()
	}
	return nil
}

// keptName returns the name for the directory that a job replaces.
func keptName(s *survey, j *job) string {
	stem := strings.TrimRight(j.name[:min(len(j.name), maxStem)], ".-")
	for at := time.Now().UTC(); ; at = at.Add(time.Second) {
		name := stem + "-replaced-" + at.Format("20060102-150405")
		if _, taken := s.directory(j.to, name); !taken && s.volumes[name] == nil {
			return name
		}
	}
}

func (r Restorer) meter(j *job) func(files, bytes int64) {
	last := time.Now()
	return func(files, bytes int64) {
		if time.Since(last) >= progressEvery {
			last = time.Now()
			r.ui.Progress(fmt.Sprintf("%s: %s of %s, %d of %d files",
				j.claim, ui.Size(bytes), ui.Size(j.saved.Bytes), files, j.saved.Files))
		}
	}
}

// bind gives the directory to the claim, which it makes if need be.
func bind(ctx context.Context, core typedcorev1.CoreV1Interface, j *job) error {
	ctx, cancel := context.WithTimeout(ctx, bindTimeout)
	defer cancel()
	claim := j.object
	if claim == nil {
		var err error
		claim, err = core.PersistentVolumeClaims(j.claim.Namespace).Create(ctx, j.newClaim(), metav1.CreateOptions{})
		if err != nil {
			return fmt.Errorf("its files are in the orphan %s, and the claim was not made: %w", j.name, err)
		}
	}
	return localpv.Rebind(ctx, core, claim, j.name, j.to, j.record)
}

// newClaim has the labels and annotations of the backup's claim, but for those that say who manages or has bound it.
func (j *job) newClaim() *corev1.PersistentVolumeClaim {
	claim := localpv.NewClaim(j.claim, j.name, j.record)
	claim.Labels, claim.Annotations = maps.Clone(j.saved.Labels), maps.Clone(j.saved.Annotations)
	delete(claim.Labels, layout.AddonLabel)
	maps.DeleteFunc(claim.Annotations, func(key, _ string) bool {
		domain, _, _ := strings.Cut(key, "/")
		return strings.HasSuffix(domain, ".kubernetes.io")
	})
	return claim
}
