package rig

import (
	"bytes"
	"crypto/sha256"
	"path/filepath"
	"testing"

	"github.com/keelson-os/keelson/image/imagetest"
	"github.com/keelson-os/keelson/image/signing"
)

func TestTheFactorysFirmwareTakesAFurtherKey(t *testing.T) {
	f, key := Firmware(filepath.Join(t.TempDir(), "firmware.fd")), imagetest.Key(t)
	get := func(name string) (content []byte) {
		f.edit(t, name, func(old []byte) []byte { content = old; return old })
		return content
	}
	f.FromTheFactory(t)
	Equal(t, "Secure Boot", get("SecureBootEnable")[0], 1)
	f.SetSecureBoot(t, false)
	Equal(t, "Secure Boot", get("SecureBootEnable")[0], 0)

	hash := sha256.Sum256([]byte("a loader"))
	f.Revoke(t, hash)
	Equal(t, "dbx ends in the hash", bytes.HasSuffix(get("dbx"), hash[:]), true)
	f.Trust(t, key.Certificate.Raw)
	entries, err := signing.Firmware{signing.Database: get("db")}.Entries(signing.Database)
	check(t, err)
	Equal(t, "the first key's owner", entries[0].Subject.Organization[0], "Microsoft Corporation")
	Equal(t, "the last key is the new one", entries[len(entries)-1].Equal(key.Certificate), true)
}
