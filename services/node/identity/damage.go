package identity

import (
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"

	"github.com/keelson-os/keelson/base/atomicfile"
	"github.com/keelson-os/keelson/base/layout"
)

// Missing returns the text of [MissingFile].
func Missing(path string) string { return MissingFile(path).Error() }

// firstPresent returns the first of paths that exists under root, or "". A link counts, though its disk is not mounted.
func firstPresent(root string, paths ...string) (string, error) {
	for _, path := range paths {
		_, err := os.Lstat(filepath.Join(root, path))
		if err == nil {
			return path, nil
		}
		if !errors.Is(err, fs.ErrNotExist) {
			return "", err
		}
	}
	return "", nil
}

// TraceOfEtcd returns a file that shows that etcd has served on the node whose root is given, or "".
func TraceOfEtcd(root string) (string, error) {
	return firstPresent(root, layout.PKICache, layout.Backups, layout.UpgradeSnapshot, layout.RecoveryOrder,
		layout.EtcdData+layout.EtcdAside)
}

// CheckBlank reports whether a node with no identity may make one. It may if its state partition holds no more than
// a power cut leaves of a founding or a join. Those write their files in this order:
//
//	founding  settings of revision 0 with the cluster's configuration, the founder's seat, the identity
//	join      the applicant, the roster, settings of revision 0, the identity; then the applicant is removed
//
// Either may follow the other, if the seed is changed in between.
func CheckBlank(root string) error {
	finders := []func(root string) (string, error){etcdData, TraceOfEtcd, laterSeat, laterRoster, laterSettings}
	for _, find := range finders {
		trace, err := find(root)
		if err != nil {
			return fmt.Errorf("%w, and %w", MissingFile(layout.Identity), err)
		}
		if trace != "" {
			return fmt.Errorf("%w, though %s shows that this node has had one", MissingFile(layout.Identity), trace)
		}
	}
	return nil
}

func etcdData(root string) (string, error) { return firstPresent(root, layout.EtcdData) }

// laterSeat finds a seat that no interrupted founding has left.
func laterSeat(root string) (string, error) {
	seat, err := ControllerSecretsFormat.Load(filepath.Join(root, layout.ControllerSecrets))
	if errors.Is(err, fs.ErrNotExist) {
		return "", nil
	}
	if err != nil {
		return "", err
	}
	settings, err := firstPresent(root, layout.Settings)
	if err != nil || (seat.ID == BootstrapEtcdID && settings != "") {
		return "", err
	}
	return layout.ControllerSecrets, nil
}

// laterRoster finds a roster that no interrupted join has left.
func laterRoster(root string) (string, error) {
	found, err := firstPresent(root, layout.Joining, layout.MemberList)
	if found == layout.Joining {
		return "", nil
	}
	return found, err
}

// progress is the part of package settings' document that says how far the node had come.
type progress struct {
	Good struct {
		Revision int64 `json:"revision"`
	} `json:"good"`
	BootstrapConfig json.RawMessage `json:"founding"`
}

var progressFormat = atomicfile.Format[progress]{Name: "keelson-settings", Version: 1}

// laterSettings finds settings that neither an interrupted founding nor an interrupted join has left.
func laterSettings(root string) (string, error) {
	p, err := progressFormat.Load(filepath.Join(root, layout.Settings))
	if errors.Is(err, fs.ErrNotExist) {
		return "", nil
	}
	if err != nil {
		return "", err
	}
	applicant, err := firstPresent(root, layout.Joining)
	if err != nil || (p.Good.Revision == 0 && (p.BootstrapConfig != nil || applicant != "")) {
		return "", err
	}
	return layout.Settings, nil
}

// removeLeftover durably removes a file that an interrupted founding or join may have left.
func removeLeftover(path string) error {
	err := os.Remove(path)
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	if err != nil {
		return err
	}
	return atomicfile.SyncDir(filepath.Dir(path))
}
