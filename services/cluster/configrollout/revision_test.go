package configrollout

import (
	"encoding/json"
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/keelson-os/keelson/api/config"
	"github.com/keelson-os/keelson/base/pki"
	"github.com/keelson-os/keelson/services/cluster/etcd/etcdtest"
	"github.com/keelson-os/keelson/services/cluster/membership"
)

// openReleased returns a store over the keys that release 1c1206f wrote to etcd, with a cluster key of zeros.
// Its revision 1 is api/config/testdata/released/written.yaml, which would be refused as a new file.
func openReleased(t *testing.T) *Store {
	t.Helper()
	return openStored(t, "testdata/released-etcd.json")
}

func openStored(t *testing.T, path string) *Store {
	t.Helper()
	data, err := os.ReadFile(path)
	if err != nil {
		t.Fatal(err)
	}
	var entries map[string]string
	if err := json.Unmarshal(data, &entries); err != nil {
		t.Fatal(err)
	}
	etcd := etcdtest.Alone(t).Dial()
	for key, value := range entries {
		if _, err := etcd.Put(t.Context(), key, value); err != nil {
			t.Fatal(err)
		}
	}
	cache := membership.NewCache("rack1-a", pki.Certificate{}, membership.List{})
	s, err := Open(t.Context(), etcd, cache, pki.Keyring{make(pki.ClusterKey, 32)}, nil)
	if err != nil {
		t.Fatal(err)
	}
	return s
}

// rollOutAndPrint takes a change to its end, and returns what "config get" then prints.
func rollOutAndPrint(t *testing.T, s *Store, c Change) string {
	t.Helper()
	if _, err := s.Apply(t.Context(), c); err != nil {
		t.Fatal(err)
	}
	h, err := s.Head(t.Context())
	if err != nil {
		t.Fatal(err)
	}
	if err := s.step(t.Context(), h, false); err != nil { // with no member to wait for, one step is all
		t.Fatal(err)
	}
	return printInForce(t, s)
}

func printInForce(t *testing.T, s *Store) string {
	t.Helper()
	clear(s.files) // so that it comes from etcd
	shown, err := s.Get(t.Context(), 0)
	if err != nil {
		t.Fatal(err)
	}
	text, err := shown.File.YAML()
	if err != nil {
		t.Fatal(err)
	}
	return string(text)
}

const correctedFile = `apiVersion: keelson/v1
kind: Cluster
name: lab
kubernetes: {loadBalancerCIDRs: [192.0.2.240-192.0.2.250]}
groups: {g: {firewall: {allow: [{ports: 80, from: [192.0.2.4-192.0.2.7]}]}}}
`

func TestARevisionOfTheLastReleaseCanBeReadCorrectedAndGoneBackTo(t *testing.T) {
	s := openReleased(t)
	old := printInForce(t, s)
	for _, want := range []string{"id: 8\n", "maxPods: -5\n", "keep: 28\n", `audit-log-maxage: "010"`} {
		if !strings.Contains(old, want) {
			t.Errorf("%q is missing from\n%s", want, old)
		}
	}
	if _, err := config.ParseStored("printed", []byte(old)); err != nil {
		t.Error(err)
	}
	_, err := s.Apply(t.Context(), Change{Name: "old.yaml", Text: []byte(old)})
	if err == nil || !strings.Contains(err.Error(), "maxPods") {
		t.Errorf("as a new file: %v", err)
	}
	corrected := rollOutAndPrint(t, s, Change{Name: "new.yaml", Text: []byte(correctedFile)})
	if !strings.Contains(corrected, "192.0.2.240-192.0.2.250") || !strings.Contains(corrected, "192.0.2.4-192.0.2.7") {
		t.Errorf("the corrected file became\n%s", corrected)
	}
	if back := rollOutAndPrint(t, s, Change{}); back != old {
		t.Errorf("after the rollback it is\n%s", back)
	}
}

// The last release reads a revision straight into a config.File, and takes its ranges for prefixes.
func TestTheLastReleaseFindsOnlyPrefixesInARevision(t *testing.T) {
	f, err := config.Parse("new.yaml", []byte(correctedFile))
	if err != nil {
		t.Fatal(err)
	}
	plain, err := encodeRevision(f)
	if err != nil {
		t.Fatal(err)
	}
	var seen config.File
	if err := json.Unmarshal(plain, &seen); err != nil {
		t.Fatal(err)
	}
	all := slices.Concat(seen.Cluster.Kubernetes.LoadBalancerCIDRs, seen.Cluster.Groups["g"].Firewall.Allow[0].From)
	if got := strings.Join(all, " "); got != "192.0.2.240/29 192.0.2.248/31 192.0.2.250/32 192.0.2.4/30" {
		t.Error(got)
	}
}
