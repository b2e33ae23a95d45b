package seed_test

import (
	"bytes"
	"crypto/ed25519"
	"crypto/x509"
	"encoding/json"
	"errors"
	"strings"
	"testing"

	"github.com/keelson-os/keelson/api/config"
	"github.com/keelson-os/keelson/api/seed"
)

func FuzzParse(f *testing.F) {
	key, err1 := x509.MarshalPKIXPublicKey(make(ed25519.PublicKey, ed25519.PublicKeySize))
	valid, err2 := json.Marshal(seed.Seed{Version: seed.Version, Action: seed.Found, Secret: strings.Repeat("s", 20), Nodes: []config.Node{{Name: "a"}},
		Owner: seed.Owner{Admin: key, Image: key, RecoverySigning: key, RecoveryEncryption: key}})
	_, err3 := seed.Parse(valid)
	if err := errors.Join(err1, err2, err3); err != nil {
		f.Fatal(err)
	}
	for _, data := range [][]byte{valid, valid[:50], bytes.Replace(valid, []byte("found"), []byte("join"), 1), []byte("null"), []byte(`{"version": 1, "nodes": [null], "cluster": {"groups": {"A": {}}}}`)} {
		f.Add(data)
	}
	f.Fuzz(func(t *testing.T, data []byte) {
		s, err := seed.Parse(data)
		if err != nil {
			return
		}
		first, err1 := json.Marshal(s)
		again, err2 := seed.Parse(first)
		second, err3 := json.Marshal(again)
		if err := errors.Join(err1, err2, err3); err != nil || !bytes.Equal(first, second) {
			t.Errorf("%s became %s: %v", first, second, err)
		}
	})
}
