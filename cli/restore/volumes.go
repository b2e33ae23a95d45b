package restore

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"regexp"
	"slices"
	"strings"

	nodev1 "github.com/keelson-os/keelson/api/node/v1"
	"github.com/keelson-os/keelson/api/reason"
	"github.com/keelson-os/keelson/cli/backups"
	"github.com/keelson-os/keelson/cli/conn"
	"github.com/keelson-os/keelson/cli/ui"
	"github.com/keelson-os/keelson/cli/volumerestore"
	"github.com/keelson-os/keelson/kubernetes/volumes/localpv"
	"github.com/keelson-os/keelson/storage/backupset"
)

// restoreVolumes is the last step of a cluster's restore.
func (r restore) restoreVolumes(
	ctx context.Context, out io.Writer, controller string, o volumerestore.AllOptions,
) error {
	if len(r.data.Volumes) == 0 {
		return nil
	}
	cluster := r.cluster.Whole()
	cluster.Node = controller // The virtual IP may be of a network that is gone.
	rows, err := volumerestore.New(cluster, r.data.Backup).All(ctx, o)
	var printErr error
	if len(rows) > 0 {
		r.cluster.UI.Progress("This is where the volumes are:")
		printErr = ui.WriteTable(out, volumerestore.Header, rows)
	}
	switch {
	case reason.Of(err) == reason.NotConfirmed: // whose own words are that nothing was changed
		err = errors.New("the cluster's state is restored, and its volumes were left as they are")
	case err != nil && len(rows) == 0:
		err = fmt.Errorf("the cluster's state is restored, and its volumes are not: %w", err)
	}
	return errors.Join(r.withAdviceOnFailures(err, rows), printErr)
}

// withAdviceOnVolumes says how to go on without restoring the state again. It returns nil for nil.
func (r restore) withAdviceOnVolumes(err error) error {
	if err == nil || len(r.data.Volumes) == 0 {
		return err
	}
	// It needs no --authority, since the home has pinned the backup's CAs by now.
	from := "--from " + shellWord(r.Backup)
	if r.BucketConfig != "" {
		from += " --s3 " + shellWord(r.BucketConfig)
	}
	if r.RecoveryKeyFile != r.cluster.Home.RecoveryFile() {
		from += " --key " + shellWord(r.RecoveryKeyFile)
	}
	for _, place := range r.Place {
		from += " --place " + shellWord(place)
	}
	advice := fmt.Sprintf(`"keelson volumes restore --all %s" goes on with the volumes that have no data`, from)
	if r.OverwriteVolumes {
		advice += "; to overwrite one, name its claim in place of --all"
	}
	return fmt.Errorf("%w\n%s", err, advice)
}

var plainWord = regexp.MustCompile(`^[\w./:=+,@-]+$`)

// shellWord returns text as it must be typed to be one argument.
func shellWord(text string) string {
	if plainWord.MatchString(text) {
		return text
	}
	return "'" + strings.ReplaceAll(text, "'", `'\''`) + "'"
}

// viaOnlyVoter selects the controller, if there is only one, as after a restore. Its apiserver is then called at its
// own address, since the virtual IP may be of a network that is gone.
func viaOnlyVoter(ctx context.Context, cluster conn.Cluster) conn.Cluster {
	cluster = cluster.Whole()
	members, _ := cluster.Members(ctx) // The survey asks again, and reports a failure.
	voters := slices.DeleteFunc(members, func(m *nodev1.Member) bool { return m.GetEtcd() != "voter" })
	known, err := cluster.State()
	if err == nil && len(voters) == 1 && known.Node(voters[0].GetName()).Kubernetes != "" {
		cluster.Node = voters[0].GetName()
	}
	return cluster
}

// VolumeOptions are those of [Volumes].
type VolumeOptions struct {
	backups.Source
	// Claim is the volume's in the backup, and As is a new one to make. Both are NAMESPACE/NAME.
	Claim, As string
	// All restores, in place of one claim's volume, all that have not survived. Place is as in [Options].
	All   bool
	Place []string
}

// Volumes restores volumes in a running cluster. A single one goes to the selected node, if there is one.
// It may return rows together with an error.
func Volumes(ctx context.Context, cluster conn.Cluster, o VolumeOptions) ([]volumerestore.Row, error) {
	switch {
	case o.Backup == "":
		return nil, errors.New(`name the backup with --from; see "keelson backups list"`)
	case o.All && (o.As != "" || cluster.Node != ""):
		return nil, errors.New("--as and --node are for one claim; --place OLD=NEW says where a node's volumes go")
	case o.All:
		return allVolumes(ctx, cluster, o)
	case len(o.Place) > 0:
		return nil, errors.New("--place is for --all; --node says where one volume goes")
	}
	claim, err := localpv.ParseClaim(o.Claim)
	if err != nil {
		return nil, err
	}
	as, err := localpv.ParseClaim(cmp.Or(o.As, o.Claim))
	if err != nil {
		return nil, err
	}
	d, opened, err := openData(ctx, cluster, o)
	if err != nil {
		return nil, err
	}
	defer opened.Close()
	one := volumerestore.OneOptions{Claim: claim, As: as, Node: strings.ToLower(cluster.Node)}
	return volumerestore.New(viaOnlyVoter(ctx, cluster), d.Backup).One(ctx, one)
}

func allVolumes(ctx context.Context, cluster conn.Cluster, o VolumeOptions) ([]volumerestore.Row, error) {
	places, err := volumerestore.ParsePlaces(o.Place)
	if err != nil {
		return nil, err
	}
	d, opened, err := openData(ctx, cluster, o)
	if err != nil {
		return nil, err
	}
	defer opened.Close()
	if err := d.CheckPlaces(places); err != nil {
		return nil, err
	}
	return volumerestore.New(viaOnlyVoter(ctx, cluster), d.Backup).All(ctx, volumerestore.AllOptions{Place: places})
}

func readData(ctx context.Context, opened *backups.Opened, o VolumeOptions) (*data, error) {
	m, err := opened.Manifest(ctx)
	switch {
	case errors.Is(err, backupset.ErrNoVolumes) && opened.InBucket():
		return nil, fmt.Errorf(`the bucket has no volumes for %s; see "keelson backups list --s3"`, o.Backup)
	case errors.Is(err, backupset.ErrNoVolumes):
		return nil, fmt.Errorf("%s holds only the cluster's state, and no volumes", o.Backup)
	case err != nil:
		return nil, fmt.Errorf("%s: %w", o.Backup, err)
	case slices.Contains(m.OptedOut, o.Claim):
		return nil, fmt.Errorf("the backup lacks %s, which has opted out of backups", o.Claim)
	}
	d := newData(opened)
	d.addManifest(ctx, opened, m, func(v backupset.Volume) bool { return o.All || v.ClaimName() == o.Claim })
	d.nameOlderBackups(ctx, opened)
	return d, nil
}

// openData opens a backup, and reads what it says of its volumes. The caller closes it.
func openData(ctx context.Context, cluster conn.Cluster, o VolumeOptions) (*data, *backups.Opened, error) {
	opened, err := backups.OpenSet(ctx, cluster, o.Source)
	if err != nil {
		return nil, nil, err
	}
	d, err := readData(ctx, opened, o)
	if err != nil {
		opened.Close()
		return nil, nil, err
	}
	return d, opened, nil
}
