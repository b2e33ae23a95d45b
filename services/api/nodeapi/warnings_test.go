package nodeapi

import (
	"errors"
	"strings"
	"testing"
	"time"

	"github.com/keelson-os/keelson/api/config"
	nodev1 "github.com/keelson-os/keelson/api/node/v1"
	"github.com/keelson-os/keelson/api/reason"
	"github.com/keelson-os/keelson/base/graph"
	"github.com/keelson-os/keelson/base/layout"
	"github.com/keelson-os/keelson/base/pki"
	"github.com/keelson-os/keelson/services/cluster/backup"
	"github.com/keelson-os/keelson/services/cluster/configrepair"
	"github.com/keelson-os/keelson/services/cluster/etcd/maintenance"
	"github.com/keelson-os/keelson/services/cluster/membership"
	"github.com/keelson-os/keelson/services/node/crashes"
	"github.com/keelson-os/keelson/services/node/logforward"
	"github.com/keelson-os/keelson/services/node/nodeconfig"
	"github.com/keelson-os/keelson/services/node/update"
	"github.com/keelson-os/keelson/storage/keyring"
	"github.com/keelson-os/keelson/storage/slot"
)

// threeControllers returns the view of a, which is connected to the named others.
func threeControllers(connected ...string) membership.View {
	view := membership.View{
		List:     membership.List{Revision: 1, Members: map[string]*membership.Member{"w": {Name: "w"}}},
		Self:     "a",
		Presence: map[string]membership.Presence{"a": {}},
	}
	for _, name := range []string{"a", "b", "c"} {
		view.Members[name] = &membership.Member{Name: name, EtcdID: name, Voter: true}
	}
	for _, name := range connected {
		view.Presence[name] = membership.Presence{}
	}
	return view
}

func TestEachWarningHasItsCode(t *testing.T) {
	free := func(mib int64) *nodev1.Mount { return &nodev1.Mount{SizeBytes: 100 << 20, FreeBytes: mib << 20} }
	var (
		now      = time.Now()
		stale    = func() string { return "stale" }
		nothing  = func() string { return "" }
		scrub    = func(text string) string { return strings.ReplaceAll(text, "secret", "***") }
		readOnly = &nodev1.Mount{ReadOnly: true}
		heldUp   = &nodev1.Rotation{Stage: "s", Detail: "d", HeldUpBy: []string{"b", "c"}}
		underWay = &nodev1.Rotation{Stage: "s", Detail: "d"}
		onTrial  = update.State{OnTrial: true, Trial: slot.Trial{Version: "2"}}
		notKept  = update.State{Trial: slot.Trial{Version: "2", Cause: "boom"}}
		noTPM    = keyring.Status{Unsealed: errors.New("no TPM")}
		sealed   = keyring.Status{Has: config.Require{TPM: true, SecureBoot: true}}
	)
	says := func(name string, state graph.State) []graph.Status {
		return []graph.Status{{Name: name, State: state, Detail: "a secret"}}
	}
	removed, refetched := threeControllers(), threeControllers()
	removed.Removed = true
	refetched.ListWasMissing = true

	for i, c := range []struct {
		got  []condition
		code reason.Code // "" for no warning
		text string
	}{
		{filesystemWarnings("/var", free(10), false), "", ""},
		{filesystemWarnings("/var", free(9), false), reason.FilesystemNearlyFull, "/var is over 90% full"},
		{filesystemWarnings("/var", free(50), true), reason.FilesystemHadError, "/var has had an error"},
		{filesystemWarnings("/var", readOnly, false), reason.FilesystemHadError, "/var has had an error"},
		{roomWarnings(free(25), stale), "", ""},
		{roomWarnings(free(24), nothing), "", ""},
		{roomWarnings(free(24), stale), reason.StaleBackupsTakeRoom, "only 24 MiB free: stale"},
		{clockWarnings(""), "", ""},
		{clockWarnings("no server"), reason.ClockUnsynchronised, "may be wrong: no server"},
		{serviceWarnings(says(backup.Name, graph.Degraded)), "", ""},
		{serviceWarnings(says(backup.Name, graph.Running)), reason.BackupsFailing, "a secret"},
		{serviceWarnings(says(logforward.Name, graph.Running)), reason.LogsNotForwarded, "a secret"},
		{serviceWarnings(says(maintenance.Name, graph.Running)), reason.EtcdNearQuota, "a secret"},
		{serviceWarnings(says(configrepair.Name, graph.Running)), reason.StateFileRefetched, "a secret"},
		{diskWarnings(says(nodeconfig.EtcdDiskService, graph.Running)), reason.FurtherDiskWarning, "a secret"},
		{crashWarnings(nil, scrub), "", ""},
		{crashWarnings(says(crashes.Name, graph.Starting), scrub), reason.RecentCrash, "a ***"},
		{imageWarnings([]string{"lost"}), reason.ImportedImagesLost, "lost"},
		{stateFileWarnings(threeControllers(), false), "", ""},
		{stateFileWarnings(removed, true), "", ""},
		{stateFileWarnings(threeControllers(), true), reason.ControllerSecretsMissing, layout.ControllerSecrets},
		{stateFileWarnings(refetched, false), reason.StateFileRefetched, layout.MemberList},
		{controllerWarnings(threeControllers("b", "c")), "", ""},
		{controllerWarnings(removed), "", ""},
		{controllerWarnings(threeControllers("b")), reason.ControllerDisconnected, "the controller c "},
		{rotationWarnings(&nodev1.Rotation{Stage: "s"}), "", ""},
		{rotationWarnings(heldUp), reason.RotationHeldUp, "held up by b, c"},
		{rotationWarnings(underWay), reason.RotationUnderWay, "at s: d"},
		{caWarnings(now.Add(pki.MinLifeLeft), now), "", ""},
		{caWarnings(now.Add(pki.MinLifeLeft-time.Second), now), reason.KubernetesCAExpiring, "certs rotate"},
		{protectionWarnings(sealed), "", ""},
		{protectionWarnings(noTPM), reason.DisksNotSealed, "no TPM"},
		{imageKeyWarnings(nil, false), "", ""},
		{imageKeyWarnings(nil, true), reason.ImageKeyRotationUnfinished, "cut short"},
		{imageKeyWarnings([]string{"db", "PK"}, true), reason.ImageKeyRotationUnfinished, "in db, PK"},
		{trialWarnings(update.State{}), "", ""},
		{trialWarnings(onTrial), reason.VersionOnTrial, "2 is on trial"},
		{trialWarnings(notKept), reason.VersionNotKept, "2 was tried and not kept: boom"},
	} {
		if c.code == "" && len(c.got) == 0 {
			continue
		}
		if len(c.got) != 1 || c.got[0].code != c.code || !strings.Contains(c.got[0].message, c.text) {
			t.Errorf("case %d: the warnings are %v, want %q with %q", i, c.got, c.code, c.text)
		}
	}
}
