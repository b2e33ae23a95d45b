//go:build qemu

package qemutests

import (
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/keelson-os/keelson/api/reason"
	"github.com/keelson-os/keelson/cli/clitest"
	"github.com/keelson-os/keelson/cli/disks"
	"github.com/keelson-os/keelson/image/builder"
	"github.com/keelson-os/keelson/qemu-tests/rig"
	"github.com/keelson-os/keelson/storage/mirror"
)

// A mirroredNode is installed on the disks a and b, and has c for a replacement.
type mirroredNode struct {
	*node
	server  *rig.Server
	a, b, c rig.MortalDisk
	// notes have been written to a volume, and to etcd.
	notes []string
}

func (m *mirroredNode) startWith(t *testing.T, present ...rig.MortalDisk) {
	t.Helper()
	m.server.Devices = rig.MortalDrives(present...)
	m.server.On(t)
}

func (m *mirroredNode) note(t *testing.T, word string) {
	t.Helper()
	m.Kubectl(t, "create", "configmap", word, "--from-literal=word="+word)
	m.AwaitShell(t, "notes", "echo "+word+" >/data/"+word+" && sync && echo written", "written")
	m.notes = append(m.notes, word)
}

func (m *mirroredNode) hasAllNotes(t *testing.T) {
	t.Helper()
	for _, word := range m.notes {
		m.AwaitJSONPath(t, word, "{.data.word}", "configmap", word)
		m.AwaitShell(t, "notes", "cat /data/"+word, word)
	}
}

// hasHalves takes a text such as "A=stale B=current".
func (m *mirroredNode) hasHalves(t *testing.T, want string, flags ...string) {
	t.Helper()
	clitest.AwaitRows(t, m.CLI, func(halves []disks.Half) bool {
		var states []string
		for _, h := range halves {
			states = append(states, h.Serial+"="+h.State)
		}
		slices.Sort(states)
		return strings.Join(states, " ") == want
	}, append([]string{"disks", "mirror"}, flags...)...)
}

func (m *mirroredNode) awaitReason(t *testing.T, code reason.Code, flags ...string) {
	t.Helper()
	has := func(s clitest.Status) bool { return s.HasReason(code) }
	clitest.AwaitRow(t, m.CLI, has, append([]string{"status"}, flags...)...)
}

// refusesA starts the machine with the stale disk alone, and returns the flags that reach it.
func (m *mirroredNode) refusesA(t *testing.T) (at []string) {
	t.Helper()
	m.startWith(t, m.a)
	clitest.Mentions(t, m.server.Says(t, "the mirror was not started"), "vda is stale", "keelson disks use-half")
	words := strings.Fields(m.server.Says(t, "its API has the temporary key"))
	at = []string{"--at", m.server.NodeAPI.String(), "--fingerprint", words[len(words)-1]}
	m.awaitReason(t, reason.MirrorNotStarted, at...)
	m.hasHalves(t, "=missing A=stale", at...)
	return at
}

func (m *mirroredNode) losesBDuringAnUpgrade(t *testing.T) {
	file := variant(t, "next", func(*builder.Builder) {})
	var upgrade sync.WaitGroup
	upgrade.Go(func() {
		if out, err := m.Try(t.Context(), "upgrade", file, "--force"); err != nil {
			t.Errorf("%v\n%s", err, out)
		}
	})
	t.Cleanup(upgrade.Wait)
	m.server.Says(t, "update: writing the root")
	m.server.Kill(t, m.b)
	m.server.Says(t, "degraded: only vdc is in use")
	upgrade.Wait()
	rig.Equal(t, "the version", m.slots(t).Version, "next")
	m.hasHalves(t, "A=stale C=current")
	m.hasAllNotes(t)
}

func TestAMirroredNodeLosesEachDiskInTurn(t *testing.T) {
	r := rig.NewRack(t, 1)
	s := r.Servers[0]
	m := &mirroredNode{
		node:   &node{Cluster: r.Cluster},
		server: s,
		a:      r.MortalDisk(t, "A", mirror.MinSize),
		b:      r.MortalDisk(t, "B", mirror.MinSize),
		c:      r.MortalDisk(t, "C", mirror.MinSize),
	}
	m.Patience = 25 * time.Minute
	s.Allow(m.Patience)
	var staleA string
	clitest.InTurn(t, []clitest.Step{
		{Name: "ItIsInstalledOnTwoDisks", Run: func(t *testing.T) {
			m.Run(t, "init")
			stick := installerImage(t, r, "first.img", "--disk", "serial=A", "--second-disk", "serial=B",
				"--config", rig.File(t, "cluster.yaml", slowCluster))
			s.Devices = slices.Concat(rig.Stick(stick), rig.MortalDrives(m.a, m.b, m.c))
			s.On(t)
			s.Says(t, "starting the system on vda")
			s.Says(t, "both halves are in use: vda and vdb")
			m.Run(t, "adopt", s.NodeAPI.String())
			m.hasHalves(t, "A=current B=current")
			m.Refuses(t, "both halves are in use", "disks", "rebuild", "C", "--yes")
			m.Refuses(t, "there is no disk", "disks", "wipe", "B", "--yes")
			m.ImportBusybox(t)
			m.Claim(t, "notes", "8Mi", "")
			m.CreatePod(t, rig.Pod{Name: "notes", Claim: "notes"})
			m.note(t, "on-both")
		}},
		{Name: "TheDiskThatWasBootedDies", Run: func(t *testing.T) {
			s.Kill(t, m.a)
			m.note(t, "without-a")
			s.Says(t, "degraded: only vdb is in use")
			m.awaitReason(t, reason.MirrorDegraded)
			m.hasAllNotes(t)
			staleA = fingerprint(t, m.a.File)
		}},
		{Name: "TheStaleHalfAloneIsRefused", Run: func(t *testing.T) {
			m.refusesA(t)
			rig.Equal(t, "the stale disk", fingerprint(t, m.a.File), staleA)
		}},
		{Name: "TheStaleHalfIsPassedOverThoughTheFirmwareStartsIt", Run: func(t *testing.T) {
			m.startWith(t, m.a, m.b, m.c)
			s.Says(t, "the firmware started /dev/vda, which is not in use; restarting from /dev/vdb")
			s.Says(t, "degraded: only vdb is in use")
			m.hasHalves(t, "A=stale B=current")
		}},
		{Name: "ARebuildOutlastsAPowerCut", Run: func(t *testing.T) {
			m.Refuses(t, "pass --yes", "disks", "rebuild", "C")
			m.Run(t, "disks", "rebuild", "C", "--yes")
			m.awaitReason(t, reason.MirrorRebuilding)
			s.On(t)
			s.Says(t, "both halves are in use: vdb and vdc")
			m.hasHalves(t, "A=stale B=current C=current")
			m.AwaitReady(t)
			m.hasAllNotes(t)
			m.note(t, "rebuilt")
		}},
		{Name: "TheOtherDiskDiesDuringAnUpgrade", Run: m.losesBDuringAnUpgrade},
		{Name: "AStaleHalfIsUsedWhenAskedFor", Run: func(t *testing.T) {
			at := m.refusesA(t)
			rig.Equal(t, "the stale disk", fingerprint(t, m.a.File), staleA)
			m.Refuses(t, "pass --yes", append([]string{"disks", "use-half", "A"}, at...)...)
			m.Run(t, append([]string{"disks", "use-half", "A", "--yes"}, at...)...)
			s.Says(t, "identity is running")
			m.hasHalves(t, "=missing A=current")
		}},
		{Name: "AHalfThatRanApartIsLeftAlone", Run: func(t *testing.T) {
			before := fingerprint(t, m.c.File)
			m.startWith(t, m.a, m.c)
			m.hasHalves(t, "A=current C=ran-apart")
			rig.Equal(t, "the disk that ran apart", fingerprint(t, m.c.File), before)
		}},
	})
}

func TestASealedMirrorBootsItsUpdateFromTheOtherDisk(t *testing.T) {
	const nvme = "nvme,logical_block_size=4096,physical_block_size=4096,"
	r := rig.NewRack(t, 1)
	s := r.Servers[0]
	s.SecureBoot, s.TPM = true, r.Dir(t)
	m := &mirroredNode{node: &node{Cluster: r.Cluster}, server: s}
	second := rig.Drive(r.Disk(t, 14, ""), nvme+"serial=B,bootindex=1")
	r.Run(t, "init")
	config := rig.File(t, "first.yaml", slowCluster)
	stick := installerImage(t, r, "first.img", "--mirror", "--enrol", "--config", config)
	s.Devices = slices.Concat(
		rig.Drive(r.Disk(t, 14, ""), nvme+"serial=A,bootindex=0"),
		second,
		[]string{"-device", "qemu-xhci"},
		rig.Drive(stick, "usb-storage,bootindex=2"),
	)
	s.On(t)
	s.Says(t, "both halves are in use")
	r.Run(t, "adopt", s.NodeAPI.String())
	r.Run(t, "config", "apply", "--yes", rig.File(t, "next.yaml", slowCluster+"kernelArguments: [hugepages=4]\n"))
	m.awaitReason(t, reason.KernelArgumentsPending)
	r.Run(t, "upgrade", rig.Out(builder.UpdateFile), "--force")
	m.hasHalves(t, "A=current B=current")

	s.Devices = second
	s.On(t)
	s.Says(t, "degraded: only nvme0n1 is in use")
	clitest.AwaitRow(t, r.CLI, func(b bootRow) bool { return b.Sealed && b.SecureBoot && !b.Locked }, "status")
	m.hasHalves(t, "=missing B=current")
	rig.Equal(t, "the huge pages", strings.TrimSpace(r.Run(t, "inspect", "file", "/proc/sys/vm/nr_hugepages")), "4")
}
