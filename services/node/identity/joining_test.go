package identity

import (
	"context"
	"crypto/x509"
	"encoding/json"
	"errors"
	"io/fs"
	"os"
	"os/exec"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"
	"testing/synctest"
	"time"

	"github.com/keelson-os/keelson/api/config"
	"github.com/keelson-os/keelson/api/seed"
	"github.com/keelson-os/keelson/api/token"
	"github.com/keelson-os/keelson/base/graph"
	"github.com/keelson-os/keelson/base/graph/graphtest"
	"github.com/keelson-os/keelson/base/pki"
	"github.com/keelson-os/keelson/services/node/platform"
	"github.com/keelson-os/keelson/storage/volume"
)

const rootVariable = "KEELSON_TEST_ROOT"

// inEmptyRoot reports whether the test has a root directory of its own, in which it may write a node's files.
// If not, it runs the test again in one, and the caller has only to return.
func inEmptyRoot(t *testing.T) bool {
	if root := os.Getenv(rootVariable); root != "" {
		if err := syscall.Chroot(root); err != nil {
			t.Fatal(err)
		}
		return true
	}
	cmd := exec.CommandContext(t.Context(), "/proc/self/exe", "-test.run=^"+t.Name()+"$")
	cmd.Env = append(os.Environ(), rootVariable+"="+t.TempDir())
	cmd.SysProcAttr = &syscall.SysProcAttr{
		Cloneflags:  syscall.CLONE_NEWUSER,
		UidMappings: []syscall.SysProcIDMap{{HostID: os.Getuid(), Size: 1}},
		GidMappings: []syscall.SysProcIDMap{{HostID: os.Getgid(), Size: 1}},
	}
	if out, err := cmd.CombinedOutput(); err != nil {
		t.Fatalf("%v:\n%s", err, out)
	}
	return false
}

func joiningSeed(t *testing.T, name string) *[]byte {
	selfSigned, err := pki.SelfSigned(pki.Request{Name: "owner"})
	if err != nil {
		t.Fatal(err)
	}
	certificate, err := x509.ParseCertificate(selfSigned.TLS().Certificate[0])
	if err != nil {
		t.Fatal(err)
	}
	key := certificate.RawSubjectPublicKeyInfo
	invitation := token.Token{ID: "abcdefgh", Secret: strings.Repeat("a", 26), Authority: token.Hash(certificate)}
	encoded, err := json.Marshal(seed.Seed{
		Version:     seed.Version,
		Action:      seed.Join,
		Name:        name,
		Secret:      "a secret of twenty characters",
		Owner:       seed.Owner{Admin: key, Image: key, RecoverySigning: key, RecoveryEncryption: key},
		Token:       invitation.Text(),
		Controllers: []string{"controller.test"},
	})
	if err != nil {
		t.Fatal(err)
	}
	return &encoded
}

func TestASeedIsTakenFromADeviceThatComesLateOrIsChanged(t *testing.T) {
	if !inEmptyRoot(t) {
		return
	}
	synctest.Test(t, func(t *testing.T) {
		var device atomic.Pointer[[]byte]
		var tried, joined atomic.Bool
		state, mounting := graphtest.Given("state", volume.Mounted{})
		k := Provider{Adoption: &Adoption{}, Announce: func(string) {}, State: state}
		k.Seed = graph.NewValue[Search]("seed")
		k.Source = func(context.Context) ([]byte, error) {
			if content := device.Load(); content != nil {
				return *content, nil
			}
			return nil, fs.ErrNotExist
		}
		k.Join = func(_ context.Context, s seed.Seed, applicant Identity, _ config.Hardware) (*Identity, error) {
			tried.Store(true)
			if s.Name != "welcome" {
				return nil, errors.New("the name is taken")
			}
			return &applicant, nil
		}
		join := func(ctx context.Context) error {
			s, err := k.awaitSeed(ctx)
			if err != nil {
				return err
			}
			id, err := k.join(ctx, s, platform.Instance{})
			joined.Store(err == nil && id.Name == "welcome")
			return err
		}
		graphtest.Run(t, mounting, k.Source.Service(state, k.Seed),
			graph.Service{Name: "join", Needs: graph.Keys(state, k.Seed), Run: join})

		time.Sleep(time.Minute)
		device.Store(joiningSeed(t, "taken"))
		time.Sleep(time.Minute)
		if !tried.Load() || joined.Load() {
			t.Fatalf("with a seed that is refused: tried %t, joined %t", tried.Load(), joined.Load())
		}
		device.Store(joiningSeed(t, "welcome"))
		time.Sleep(time.Minute)
		if !joined.Load() {
			t.Error("it has not taken the new seed")
		}
	})
}
