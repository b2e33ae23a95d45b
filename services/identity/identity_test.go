package identity_test

import (
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"reflect"
	"strings"
	"testing"

	"github.com/keelson-os/keelson/api/seed"
	"github.com/keelson-os/keelson/services/identity"
)

const version1 = `{"format": "keelson-identity", "version": 1, "content": {
"name": "rack-1", "machineID": %q, "roles": ["controller", "worker"], "podRange": "10.8.0.0/24", "credential": %s, "secret": "the secret",
"owner": {"admin": "AQ==", "image": null, "recoverySigning": null, "recoveryEncryption": null},
"cluster": {"apiVersion": "keelson/v1", "kind": "Cluster", "name": "keelson", "kubernetes": {"podCIDRs": ["10.8.0.0/16"], "serviceCIDRs": ["10.96.0.0/16"]}, "time": {}, "slowdown": 1},
"clusterKey": %s, "authorities": %s}}`

func TestVersion1OpensWholeAlsoAfterACutInItsMigration(t *testing.T) {
	s := seed.Seed{Name: "rack-1", Secret: "the secret", Owner: seed.Owner{Admin: []byte{1}}}
	s.Cluster.Kubernetes.PodCIDRs = []string{"10.8.0.0/16"}
	s.Cluster.SetDefaults()
	want, secrets, err := identity.Found(s)
	credential, err1 := json.Marshal(want.Credential)
	key, err2 := json.Marshal(secrets.ClusterKey)
	authorities, err3 := json.Marshal(secrets.Authorities)
	if err := errors.Join(err, err1, err2, err3); err != nil {
		t.Fatal(err)
	}
	path, seatPath := filepath.Join(t.TempDir(), "identity"), filepath.Join(t.TempDir(), "seat")
	for _, when := range []string{"at first", "with only the seat written", "once migrated"} {
		if when != "once migrated" {
			if err := os.WriteFile(path, fmt.Appendf(nil, version1, want.MachineID, credential, key, authorities), 0o600); err != nil {
				t.Fatal(err)
			}
		}
		got, err1 := identity.Load(path, seatPath)
		seat, err2 := identity.SeatFormat.Load(seatPath)
		stored, err3 := os.ReadFile(path)
		if err := errors.Join(err1, err2, err3); err != nil {
			t.Fatal(when, err)
		}
		if !reflect.DeepEqual(got, want) || got.PodRanges()[0].String() != "10.8.0.0/24" || !reflect.DeepEqual(seat, identity.Seat{ID: identity.FounderSeat, Secrets: secrets}) {
			t.Errorf("%s, the identity is %+v", when, got)
		}
		if strings.Contains(string(stored), string(key)) {
			t.Errorf("%s, the cluster key would outlast a demotion", when)
		}
	}
}
