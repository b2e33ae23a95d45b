package config

import (
	"errors"
	"fmt"
	"slices"
	"strings"
)

const encryptionFlag = "encryption-provider-config"

// KMSEndpoint is where an apiserver finds Keelson's provider of keys for Secrets, whose name is "keelson".
const KMSEndpoint = "unix:///run/keelson/kubernetes-settings/kms.sock"

// An encryptionFile has those fields of upstream's EncryptionConfiguration that say what can read what.
type encryptionFile struct {
	Resources []struct {
		Resources []string
		Providers []encryptionProvider
	}
}

type encryptionProvider struct {
	AESCBC, AESGCM, Secretbox *struct {
		Keys []struct{ Name, Secret string }
	}
	KMS *struct{ APIVersion, Name, Endpoint string }
}

// A storageKey is one way to store objects. What is written with one can be read only with an equal one.
type storageKey struct{ provider, name, secret string }

func (s storageKey) String() string { return strings.TrimSpace(s.provider + " " + s.name) }

func keelsonKey() storageKey { return storageKey{provider: "kms v2", name: "keelson"} }

func noKey() storageKey { return storageKey{provider: "identity"} }

func (p encryptionProvider) keys() (all []storageKey) {
	provider, list := "aescbc", p.AESCBC
	switch {
	case p.KMS != nil:
		return []storageKey{{provider: "kms " + p.KMS.APIVersion, name: p.KMS.Name}}
	case p.AESGCM != nil:
		provider, list = "aesgcm", p.AESGCM
	case p.Secretbox != nil:
		provider, list = "secretbox", p.Secretbox
	case list == nil:
		return []storageKey{noKey()}
	}
	for _, key := range list.Keys {
		all = append(all, storageKey{provider, key.Name, key.Secret})
	}
	return all
}

// storageKeys has the keys of each resource, or pattern of resources, that a file names. The first of each writes.
type storageKeys map[string][]storageKey

func (f encryptionFile) keys() storageKeys {
	all := storageKeys{}
	for _, entry := range f.Resources {
		for _, resource := range entry.Resources {
			for _, provider := range entry.Providers {
				all[resource] = append(all[resource], provider.keys()...)
			}
		}
	}
	return all
}

// of returns a resource's keys as upstream finds them: by its name, its group, or the pattern for all.
func (s storageKeys) of(resource string) []storageKey {
	_, group, _ := strings.Cut(resource, ".")
	for _, name := range []string{resource, "*." + group, "*.*"} {
		if len(s[name]) > 0 {
			return s[name]
		}
	}
	return []storageKey{noKey()}
}

// storageKeys returns the keys that the apiservers get. It reports false if the operator's file is not at hand.
func (k *Kubernetes) storageKeys() (keys storageKeys, known bool) {
	file, set := k.ExtraArgs.APIServer[encryptionFlag]
	if !set {
		return storageKeys{"secrets": {keelsonKey()}}, true
	}
	content, known, _ := readFile[encryptionFile](k, file) // A new file's fault has been reported.
	return content.keys(), known || file == ""
}

// checkEncryption has the operator's file keep Keelson's provider, for Secrets and for nothing else.
func (k *Kubernetes) checkEncryption() error {
	file, set := k.ExtraArgs.APIServer[encryptionFlag]
	content, known, err := readFile[encryptionFile](k, file)
	if !set || !known && file != "" {
		return err
	}
	keys := content.keys()
	if !slices.Contains(keys["secrets"], keelsonKey()) {
		return fmt.Errorf("it would make the stored Secrets unreadable; for a key service of your own set "+
			`kubernetes.kms, or else list among the providers of "secrets": `+
			"{kms: {apiVersion: v2, name: keelson, endpoint: %q}}", KMSEndpoint)
	}
	for _, entry := range content.Resources {
		for _, p := range entry.Providers {
			switch {
			case p.KMS == nil || p.KMS.Name != "keelson" && p.KMS.Endpoint != KMSEndpoint:
			case p.KMS.Name != "keelson" || p.KMS.Endpoint != KMSEndpoint:
				return fmt.Errorf(`the cluster's provider has the name "keelson" and the endpoint %q`, KMSEndpoint)
			case !slices.Equal(entry.Resources, []string{"secrets"}):
				return errors.New("the provider keelson is only for secrets: a rotation of the cluster key " +
					"stores nothing else again")
			}
		}
	}
	return nil
}

// checkEncryptionChange allows only the steps after which, and before which, every apiserver can read what any other
// writes. Controllers take a change one at a time, and may undo it.
func (k *Kubernetes) checkEncryptionChange(old *Kubernetes) error {
	before, knewBefore := old.storageKeys()
	after, knowsAfter := k.storageKeys()
	if !knewBefore || !knowsAfter {
		return nil
	}
	const field = "kubernetes.extraArgs.apiserver." + encryptionFlag
	for _, resource := range slices.Concat(sortedKeys(before), sortedKeys(after)) {
		was, now := before.of(resource), after.of(resource)
		if !slices.Contains(now, was[0]) {
			return fmt.Errorf("%s: %s are stored with %q, and would be unreadable; "+
				"put another provider before it, and store them again, before you drop it", field, resource, was[0])
		}
		if !slices.Contains(was, now[0]) {
			return fmt.Errorf("%s: the other controllers could not read %s that are stored with %q; "+
				"add it after %q first, and move it to the front in a second change", field, resource, now[0], was[0])
		}
	}
	return nil
}
