package backups

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"net/http"
	"os"
	"strings"

	"filippo.io/age"

	"github.com/keelson-os/keelson/api/config"
	"github.com/keelson-os/keelson/api/token"
	"github.com/keelson-os/keelson/base/atomicfile"
	"github.com/keelson-os/keelson/base/pki"
	"github.com/keelson-os/keelson/cli/conn"
	"github.com/keelson-os/keelson/cli/keys"
	"github.com/keelson-os/keelson/cli/outfile"
	"github.com/keelson-os/keelson/cli/state"
	"github.com/keelson-os/keelson/storage/backupfile"
	"github.com/keelson-os/keelson/storage/backupset"
	"github.com/keelson-os/keelson/storage/bucket"
)

// minSignerHash is how many digits of a CA's hash a user must give.
const minSignerHash = 16

// A Source names a backup, and what opens it.
type Source struct {
	// Backup is a file's path, or else the name of a backup on the cluster's members.
	Backup string
	// BucketConfig, if set, is a configuration file. Backup is then the name of a backup in its bucket.
	BucketConfig    string
	RecoveryKeyFile string
	// SignerHash is 16 digits or more of the hash of the CA that signed the backup. A home that has known that CA
	// needs none.
	SignerHash string
}

// Opened is a backup whose state has been decrypted and read through, and found to be the user's.
type Opened struct {
	*backupset.Set
	// Key is the recovery key.
	Key age.Identity

	file *os.File
	// bucket is where its volumes are looked for, or nil.
	bucket *bucket.Bucket
	// ownBucket says that it is the one in the backup's own configuration.
	ownBucket bool
}

// OpenSet opens a backup. One that it fetches from a member has its volumes in the bucket that the cluster had then.
func OpenSet(ctx context.Context, cluster conn.Cluster, from Source) (*Opened, error) {
	o := &Opened{}
	fromMember, err := o.find(ctx, cluster, from)
	if err == nil {
		err = o.unlock(cluster.Home, from, fromMember)
	}
	if err != nil {
		o.Close()
		return nil, err
	}
	return o, nil
}

// Close releases the backup's file and connections.
func (o *Opened) Close() {
	if o.file != nil {
		o.file.Close()
	}
	if o.bucket != nil {
		o.bucket.Close()
	}
}

// find opens the backup's file, or fetches its state into a temporary one.
func (o *Opened) find(ctx context.Context, cluster conn.Cluster, from Source) (fromMember bool, err error) {
	name := from.Backup
	if from.BucketConfig == "" {
		o.file, err = os.Open(name)
		if !errors.Is(err, fs.ErrNotExist) {
			return false, err
		}
		if checkName(name) != nil {
			return false, fmt.Errorf(`%s is neither a file nor the name of a backup; see "keelson backups list"`, name)
		}
	}
	if err := checkName(name); err != nil {
		return false, err
	}
	o.file, err = outfile.Nameless()
	if err != nil {
		return false, err
	}
	if from.BucketConfig != "" {
		o.bucket, err = bucketStore{configFile: from.BucketConfig}.open()
		if err != nil {
			return false, err
		}
		if err := o.bucket.Get(ctx, name, o.file); err != nil {
			return false, err
		}
		if _, err := openNamed(o.file, name); err != nil {
			return false, fmt.Errorf("%s: %w", name, err)
		}
		return false, nil
	}
	members := Place{}.open(cluster.Whole(), true)
	if err := members.fetch(ctx, name, o.file); err != nil {
		return false, fmt.Errorf("%s is no file here, and was not fetched: %w", name, err)
	}
	return true, nil
}

func (o *Opened) unlock(home state.Home, from Source, fromMember bool) error {
	contents, err := o.decrypt(home, from)
	if err != nil {
		return fmt.Errorf("%s: %w", from.Backup, err)
	}
	// Only now is the backup known to be the user's, so that what it says may be followed.
	if s3 := bucketIn(contents); fromMember && s3 != nil && o.Header.Epoch != "" && o.Header.Kept == "" {
		o.ownBucket = true
		o.bucket, err = bucket.Open(*s3, http.ProxyFromEnvironment)
		if err != nil {
			return err
		}
	}
	if o.InBucket() { // A key that may not list is denied a manifest that is not there, and older backups have none.
		o.UseBucket(o.bucket)
	}
	return nil
}

// decrypt checks all of the state, and returns its line of contents.
func (o *Opened) decrypt(home state.Home, from Source) (contents []byte, err error) {
	o.Set, err = backupset.Open(o.file)
	if err != nil {
		return nil, err
	}
	o.Key, err = state.RecoveryIdentity(from.RecoveryKeyFile)
	if err != nil {
		return nil, keys.UnreadableRecoveryKey(err)
	}
	r, err := backupfile.NewReader(o.State())
	if err != nil {
		return nil, err
	}
	contents, err = r.Open(o.Key, io.Discard)
	if errors.Is(err, backupfile.ErrWrongKey) {
		return nil, fmt.Errorf("%w than the one in %s; pass --key with the one that the cluster had at the time",
			err, from.RecoveryKeyFile)
	}
	if err != nil {
		return nil, err
	}
	return contents, checkSigner(token.Hash(r.Signer), from.SignerHash, home.Knows(pki.CertificatesPEM(r.Signer)))
}

// checkSigner decides whether a backup is the user's. Anybody can encrypt to the recovery key, so only its signer can
// tell. A hash that the user has given counts for more than what the home knows.
func checkSigner(hash, given string, homeKnowsIt bool) error {
	given = strings.ToLower(given)
	switch {
	case given == "" && !homeKnowsIt:
		return fmt.Errorf("it is signed by a CA that this home has never known; "+
			"if you know the file to be your cluster's, pass --authority %.16s", hash)
	case given != "" && (len(given) < minSignerHash || !strings.HasPrefix(hash, given)):
		return fmt.Errorf("it is signed by the CA %.16s, and not by %s", hash, given)
	default:
		return nil
	}
}

// bucketIn returns the bucket of the configuration in a state's contents, or nil.
func bucketIn(line []byte) *config.S3 {
	type contents struct {
		Config *config.File `json:"config"`
	}
	decoded, err := atomicfile.Format[contents]{Name: "keelson-backup-contents", Version: 1}.Decode(line)
	if err != nil || decoded.Config == nil { // The node that restores it says what is wrong with it.
		return nil
	}
	return decoded.Config.Cluster.Backups.S3
}

// Manifest returns the unsealed manifest. For a backup that is only a state, the error is [backupset.ErrNoVolumes].
// After any other error the state can still be used.
func (o *Opened) Manifest(ctx context.Context) (backupset.Manifest, error) {
	m, err := o.Set.Manifest(ctx)
	if err == nil {
		return m.Unseal(o.Key)
	}
	if o.ownBucket && !errors.Is(err, backupset.ErrNoVolumes) && !backupset.IsUnusable(err) {
		err = fmt.Errorf("look for the backup's volumes in the bucket of its own configuration: %w; "+
			"pass --s3 with a configuration file whose key may read that bucket", err)
	}
	return backupset.Manifest{}, err
}

// InBucket reports whether the backup's volumes are looked for in a bucket. One that has none there is unfinished, or
// was never uploaded.
func (o *Opened) InBucket() bool { return o.bucket != nil && o.Header.Epoch != "" }

// OlderWith returns for each of some volumes the name of the cluster's newest backup in the bucket that is no newer
// than this one and holds it. For a file it returns none.
func (o *Opened) OlderWith(ctx context.Context, volumes []string) (map[string]string, error) {
	if o.bucket == nil || len(volumes) == 0 {
		return nil, nil
	}
	return backupset.NewestWith(ctx, o.bucket, volumes, func(e backupfile.Entry) bool {
		return e.ID == o.Header.ID && !e.Time.After(o.Header.Time) && e.Name != o.Header.Name()
	})
}
