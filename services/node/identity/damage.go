package identity

import (
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"

	"github.com/keelson-os/keelson/api/reason"
	"github.com/keelson-os/keelson/base/atomicfile"
	"github.com/keelson-os/keelson/base/layout"
)

// MissingFile returns the error for a file of the state partition that the node once had and that is gone.
// Its reason code depends on the file.
func MissingFile(path string) error {
	codes := map[string]reason.Code{
		layout.Identity:          reason.IdentityMissing,
		layout.Settings:          reason.SettingsMissing,
		layout.MemberList:        reason.MemberListMissing,
		layout.ControllerSecrets: reason.ControllerSecretsMissing,
	}
	return codes[path].New("the state partition is damaged: " + path + " is missing")
}

// firstPresent returns the first of paths that exists under root, or "". A link counts even if the disk that it leads
// to is not mounted.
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

// CheckBlank returns an error unless a node with no identity may make one. It may if its state partition holds no more
// than a power cut can leave of a bootstrap or a join. Those write their files in this order:
//
//	bootstrap  settings of revision 0 with the cluster's configuration, the first controller's secrets, the identity
//	join       the applicant, the member list, settings of revision 0, the identity; then the applicant is removed
//
// Either may follow the other, if the seed is changed in between.
func CheckBlank(root string) error {
	// Each of these returns a file that only a node with an identity can have written, or "".
	finders := []func(root string) (string, error){
		findEtcdData,
		TraceOfEtcd,
		findLaterSecrets,
		findLaterMemberList,
		findLaterSettings,
	}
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

func findEtcdData(root string) (string, error) { return firstPresent(root, layout.EtcdData) }

// findLaterSecrets finds controller secrets that no interrupted bootstrap can have left.
func findLaterSecrets(root string) (string, error) {
	secrets, err := ControllerSecretsFormat.Load(filepath.Join(root, layout.ControllerSecrets))
	if errors.Is(err, fs.ErrNotExist) {
		return "", nil
	}
	if err != nil {
		return "", err
	}
	settings, err := firstPresent(root, layout.Settings)
	if err != nil {
		return "", err
	}
	if secrets.ID == BootstrapEtcdID && settings != "" {
		return "", nil
	}
	return layout.ControllerSecrets, nil
}

// findLaterMemberList finds a member list that no interrupted join can have left.
func findLaterMemberList(root string) (string, error) {
	found, err := firstPresent(root, layout.Joining, layout.MemberList)
	if found == layout.Joining {
		return "", nil
	}
	return found, err
}

// progress is the part of the settings that says how far the node had come. The document is package nodeconfig's,
// which imports this one.
type progress struct {
	Good struct {
		Revision int64 `json:"revision"`
	} `json:"good"`
	BootstrapConfig json.RawMessage `json:"founding"`
}

var progressFormat = atomicfile.Format[progress]{Name: "keelson-settings", Version: 1}

// findLaterSettings finds settings that neither an interrupted bootstrap nor an interrupted join can have left.
func findLaterSettings(root string) (string, error) {
	p, err := progressFormat.Load(filepath.Join(root, layout.Settings))
	if errors.Is(err, fs.ErrNotExist) {
		return "", nil
	}
	if err != nil {
		return "", err
	}
	applicant, err := firstPresent(root, layout.Joining)
	if err != nil {
		return "", err
	}
	if p.Good.Revision == 0 && (p.BootstrapConfig != nil || applicant != "") {
		return "", nil
	}
	return layout.Settings, nil
}

// removeLeftover durably removes a file that an interrupted bootstrap or join may have left.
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
