package restore

import (
	"bytes"
	"crypto/sha256"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/keelson-os/keelson/api/token"
	"github.com/keelson-os/keelson/cli/nodetest"
	"github.com/keelson-os/keelson/cli/state"
	"github.com/keelson-os/keelson/cli/volumerestore"
	"github.com/keelson-os/keelson/storage/backupfile"
	"github.com/keelson-os/keelson/storage/backupset"
	"github.com/keelson-os/keelson/storage/packs"
)

// withVolumes makes the options' backup one that holds shop/whole, has lost the pack of shop/torn, and failed to
// capture shop/off. All were on the node "w".
func withVolumes(t *testing.T, c *nodetest.Cluster, o Options) (state []byte) {
	header := backupfile.Header{Cluster: "lab", ID: "abcd2345", Epoch: "0fgh2345", Time: time.Now(), Owner: c.Owner()}
	var stateFile, whole bytes.Buffer
	snapshot := sha256.Sum256(nil)
	_, err := backupfile.Write(&stateFile, header, c.CA, []byte("{}"), bytes.NewReader(snapshot[:]))
	nodetest.Must(t, err)
	nodetest.Must(t, os.WriteFile(o.Backup, stateFile.Bytes(), 0o600))
	in, err := os.Open(o.Backup)
	nodetest.Must(t, err)
	defer in.Close()
	file, err := backupset.NewFile(&whole, in)
	nodetest.Must(t, err)
	var m backupset.Manifest
	for _, claim := range []string{"whole", "torn", "off"} {
		details := backupset.Details{Namespace: "shop", Claim: claim, Node: "w", Bytes: 1 << 20}
		m.Volumes = append(m.Volumes, backupset.Volume{Name: "pvc-" + claim, Details: details})
	}
	sum, err := file.PutPack(t.Context(), "pvc-whole", []byte("pack"))
	nodetest.Must(t, err)
	m.Volumes[0].Packs = []packs.Info{{Serial: 1, Sum: sum, Size: 4}}
	m.Volumes[1].Packs = []packs.Info{{Serial: 1, Sum: sha256.Sum256([]byte("lost")), Size: 4}}
	m.Volumes[2].Error, m.OptedOut = "its node was off", []string{"shop/cache"}
	nodetest.Must(t, file.Finish(t.Context(), m, c.CA))
	nodetest.Must(t, os.WriteFile(o.Backup, whole.Bytes(), 0o600))
	return stateFile.Bytes()
}

func TestARestoreSaysWhatTheBackupLacksBeforeItAsks(t *testing.T) {
	c, a, o := newCluster(t)
	a.backup = withVolumes(t, c, o)
	c.Add(a)
	unasked := c.Conn()
	unasked.UI.Yes = false
	nodetest.WantError(t, FromBackup(t.Context(), unasked, io.Discard, o), "pass --yes")
	for _, part := range []string{
		"lacks the data of shop/torn (pvc-torn)",
		"lacks the data of shop/off (pvc-off): its node was off",
		"holds 1Mi in 1 of 3 volumes",
	} {
		if !strings.Contains(c.Said(), part) {
			t.Errorf("it did not say %q:\n%s", part, c.Said())
		}
	}
	o.Place = []string{"typo=a"}
	nodetest.WantError(t, FromBackup(t.Context(), c.Conn(), io.Discard, o), "no volume of that node; nothing was")
	c.WantEvents()
}

func TestTheNodeGetsOnlyTheStateAndAFailureSaysHowToGoOn(t *testing.T) {
	c, a, o := newCluster(t)
	a.backup = withVolumes(t, c, o)
	c.Add(a) // It has no apiserver.
	nodetest.WantError(t, FromBackup(t.Context(), c.Conn(), io.Discard, o), "volumes restore --all --from "+o.Backup)
	o.NoVolumes = true
	nodetest.Must(t, FromBackup(t.Context(), c.Conn(), io.Discard, o))
	c.WantEvents("a: restore with 0 lists", "a: restore with 0 lists")
}

func TestTheAdviceKeepsThePlacesAndQuotesPaths(t *testing.T) {
	c, a, o := newCluster(t)
	dir := filepath.Dir(o.Backup)
	o.Backup, o.Place = filepath.Join(dir, "Ada's lab.backup"), []string{"w=a"}
	a.backup = withVolumes(t, c, o)
	c.Add(a)
	nodetest.WantError(t, FromBackup(t.Context(), c.Conn(), io.Discard, o),
		`--all --from '`+dir+`/Ada'\''s lab.backup' --place w=a"`)
	withAPIServer := a.Address()
	withAPIServer.Kubernetes = "127.0.0.1:1"
	nodetest.Must(t, c.Home.Edit(func(known *state.Cluster) { known.Put(withAPIServer) }))
	if got := viaOnlyVoter(t.Context(), c.Conn()).Node; got != "a" {
		t.Errorf("that command would go through %q", got)
	}
}

func TestAHomeThatWasGivenTheAuthorityKnowsItOnceTheStateIsSent(t *testing.T) {
	c, a, o := newCluster(t)
	c.Add(a)
	s, err := c.Conn().Connect(t.Context(), a.Address())
	nodetest.Must(t, err)
	defer s.Close()
	fresh := nodetest.NewCluster(t).Conn()
	_, err = openBackup(t.Context(), fresh, o.Source)
	nodetest.WantError(t, err, "pass --authority")

	vouched := o.Source
	vouched.SignerHash = token.Hash(c.CA.Certificate)
	b, err := openBackup(t.Context(), fresh, vouched)
	nodetest.Must(t, err)
	defer b.opened.Close()
	nodetest.Must(t, restore{cluster: fresh, backup: b}.send(t.Context(), a.Address(), s))
	again, err := openBackup(t.Context(), fresh, o.Source)
	nodetest.Must(t, err)
	again.opened.Close()
}

func TestAVolumeThatTheBackupLacksIsRefusedWithTheCause(t *testing.T) {
	c, _, o := newCluster(t)
	restore := func(claim string) error {
		_, err := Volumes(t.Context(), c.Conn(), VolumeOptions{Source: o.Source, Claim: claim})
		return err
	}
	nodetest.WantError(t, restore("shop/whole"), "only the cluster's state")
	withVolumes(t, c, o)
	for claim, want := range map[string]string{
		"whole":      "is not the NAMESPACE/NAME",
		"shop/off":   "its node was off",
		"shop/torn":  fmt.Sprintf("%x", sha256.Sum256([]byte("lost")))[:8],
		"shop/cache": "opted out",
	} {
		nodetest.WantError(t, restore(claim), want)
	}
}

func TestANewLocalMachineHasRoomForTheVolumes(t *testing.T) {
	const gi = 1 << 30
	for _, test := range []struct{ size, bytes, least, most int64 }{
		{size: gi, bytes: gi, least: 20 * gi, most: 32 * gi},
		{size: 100 * gi, bytes: gi, least: 140 * gi, most: 160 * gi},
		{size: 1 << 50, bytes: gi, least: 1 << 40, most: 2 << 40},
		{size: 1 << 50, bytes: 3 << 40, least: 4 << 40, most: 5 << 40},
	} {
		v := backupset.Volume{Details: backupset.Details{Size: test.size, Bytes: test.bytes}}
		d := data{Backup: volumerestore.Backup{Volumes: []backupset.Volume{v}}}
		if got := d.diskBytes(); got < test.least || got > test.most {
			t.Errorf("%+v: the disk has %d", test, got)
		}
	}
}
