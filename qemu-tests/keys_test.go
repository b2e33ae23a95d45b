//go:build qemu

package qemutests

import (
	"context"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/keelson-os/keelson/cli/clitest"
	"github.com/keelson-os/keelson/cli/state"
	"github.com/keelson-os/keelson/image/builder"
	"github.com/keelson-os/keelson/qemu-tests/rig"
)

// A keyedPair is a controller and a worker with Secure Boot and TPMs, each of which holds a note.
type keyedPair struct {
	*node
	rack               rig.Rack
	controller, worker *rig.Server
	// systems are the files of their disks, by the nodes' names.
	systems map[string]string
	// thief has a copy of the owner's home from before the rotations.
	thief clitest.CLI
	// oldInstallerImage is signed with the old key, and oldPassphrase is from an old header of the controller's.
	oldInstallerImage, oldPassphrase string
}

func TestBothKeysAreRotated(t *testing.T) {
	r := rig.NewRack(t, 2)
	r.Patience *= 3 // all CAs are replaced
	p := &keyedPair{node: &node{Cluster: r.Cluster}, rack: r, controller: r.Servers[0], worker: r.Servers[1]}
	p.systems = map[string]string{rig.Node: r.Disk(t, 16, ""), rig.Worker: r.Disk(t, 16, "")}
	p.thief = clitest.CLI{Program: p.Program, Home: r.Dir(t), Patience: p.Patience}
	clitest.InTurn(t, []clitest.Step{
		{Name: "BothAreInstalled", Run: p.bothAreInstalled},
		{Name: "TheImageKeyIsReplacedAcrossAPowerCut", Run: p.theImageKeyIsReplacedAcrossAPowerCut},
		{Name: "TheRecoveryKeyIsReplacedAcrossAPowerCut", Run: p.theRecoveryKeyIsReplacedAcrossAPowerCut},
		{Name: "TheWorkerIsTakenIn", Run: p.theWorkerIsTakenIn},
		{Name: "TheOldKeysOpenNothing", Run: p.theOldKeysOpenNothing},
		{Name: "ALockedNodeObeysTheCurrentAdminsAndKey", Run: p.aLockedNodeObeysTheCurrentAdminsAndKey},
	})
}

func (p *keyedPair) drive(name string) []string {
	return rig.Drive(p.systems[name], "virtio-blk-pci,bootindex=1")
}

func (p *keyedPair) install(t *testing.T, name string, s *rig.Server, flags ...string) {
	p.oldInstallerImage = installerImage(t, p.rack, name+".img", append(flags, "--name", name, "--enrol")...)
	s.SecureBoot, s.TPM = true, p.rack.Dir(t)
	s.Devices = slices.Concat(p.drive(name), rig.Stick(p.oldInstallerImage))
	s.On(t)
	s.Says(t, "the Secure Boot keys are enrolled")
	s.Devices = p.drive(name)
}

func (p *keyedPair) bothAreInstalled(t *testing.T) {
	p.Run(t, "init")
	config := rig.File(t, "cluster.yaml", slowCluster+"require: {tpm: true, secureBoot: true}\n")
	p.install(t, rig.Node, p.controller, "--config", config)
	p.Run(t, "adopt", p.controller.NodeAPI.String())
	p.install(t, rig.Worker, p.worker, "--join")
	p.AwaitAllReady(t, 2)
	p.rack.Introduce(t, rig.Worker, p.worker)
	p.ImportBusybox(t)
	p.KeepSecret(t)
	for name := range p.systems {
		p.Claim(t, name, "8Mi", "")
		// A Deployment, since a restart drains the node.
		p.Apply(t, strings.ReplaceAll(notesOn, "NODE", name))
	}
	for name := range p.systems {
		p.AwaitShell(t, "deployment/"+name, "echo on "+name+" >/data/note && sync && echo written", "written")
	}
	if err := os.CopyFS(p.thief.Home, os.DirFS(p.Home)); err != nil {
		t.Fatal(err)
	}
	p.oldPassphrase = p.thief.Run(t, "recover", "passphrase", p.token(t, rig.Node))
	p.worker.Off(t)
}

const notesOn = `apiVersion: apps/v1
kind: Deployment
metadata: {name: NODE}
spec:
  selector: {matchLabels: {app: NODE}}
  template:
    metadata: {labels: {app: NODE}}
    spec:
      nodeSelector: {kubernetes.io/hostname: NODE}
      terminationGracePeriodSeconds: 1
      containers:
      - name: main
        image: "` + rig.BusyboxImage + `"
        command: [sleep, "99999"]
        volumeMounts: [{name: data, mountPath: /data}]
      volumes: [{name: data, persistentVolumeClaim: {claimName: NODE}}]
`

// token returns a file with the recovery token of a node's state partition.
func (p *keyedPair) token(t *testing.T, name string) string {
	header := stateHeader(t, p.systems[name])
	return rig.File(t, "token.json", stock(t, "", "/sbin/cryptsetup", "token", "export", "--token-id", "2", header))
}

// cutAt runs a command, and cuts the controller's power once its console shows a line. It must come back by itself.
func (p *keyedPair) cutAt(t *testing.T, line string, args ...string) {
	ctx, interrupt := context.WithCancel(t.Context())
	defer interrupt()
	cmd := p.Command(ctx, args...)
	cmd.Stdout, cmd.Stderr = t.Output(), t.Output()
	if err := cmd.Start(); err != nil {
		t.Fatal(err)
	}
	p.controller.Says(t, line)
	p.controller.On(t)
	interrupt()
	if err := cmd.Wait(); err == nil {
		t.Error("the command has seen nothing wrong")
	}
	p.controller.Says(t, "state is running")
	p.AwaitNodeReady(t, rig.Node)
}

// The cut finds the kernel image with the new signature, and the loader with the old or half way.
func (p *keyedPair) theImageKeyIsReplacedAcrossAPowerCut(t *testing.T) {
	p.cutAt(t, "keys: replacing EFI/BOOT/BOOTX64.EFI", "keys", "rotate", "image", "--yes")
	p.Shows(t, "the firmware still has a former image key in db, KEK, PK", "--node", rig.Node, "status")
	p.Refuses(t, rig.Worker+" is unreachable", "keys", "rotate", "image")
	p.controller.Says(t, "keys: replacing the firmware's PK")
	p.controller.Says(t, "state is running")
}

func (p *keyedPair) theRecoveryKeyIsReplacedAcrossAPowerCut(t *testing.T) {
	p.cutAt(t, "disks: removing the old passphrase", "keys", "rotate", "recovery", "--yes")
	p.Refuses(t, "held up by "+rig.Worker, "keys", "rotate", "recovery", "--timeout", "10s")
}

func (p *keyedPair) theWorkerIsTakenIn(t *testing.T) {
	p.worker.On(t)
	p.Run(t, "keys", "rotate", "recovery")
	p.AwaitAllReady(t, 2)
	p.Run(t, "keys", "rotate", "image")
	p.worker.Says(t, "keys: replacing the firmware's PK")
	p.worker.Says(t, "state is running")
	p.AwaitAllReady(t, 2)
	for _, row := range clitest.Rows[protection](t, p.CLI, "status") {
		rig.Equal(t, "the protection", row, protection{Sealed: true, SecureBoot: true})
	}
	rig.Equal(t, "a warning of a key", strings.Contains(p.Run(t, "status"), "keys rotate"), false)
	p.HasSecret(t)
	for name := range p.systems {
		p.AwaitShell(t, "deployment/"+name, "cat /data/note", "on "+name)
	}
}

func (p *keyedPair) theOldKeysOpenNothing(t *testing.T) {
	update := filepath.Join(t.TempDir(), "signed.update")
	p.thief.Run(t, "sign", rig.Out(builder.UpdateFile), "--to", update)
	err := p.offer(t, rig.Must[[]byte](t)(os.ReadFile(update)))
	if err == nil || !strings.Contains(err.Error(), "signed by another key") {
		t.Errorf("an update of the old key's: %v", err)
	}
	p.Run(t, "sign", rig.Out(builder.UpdateFile), "--to", update)
	if err := p.offer(t, rig.Must[[]byte](t)(os.ReadFile(update))); err != nil {
		t.Errorf("an update of the new key's: %v", err)
	}

	oldKey, backup := state.Home(p.thief.Home).RecoveryFile(), filepath.Join(t.TempDir(), "new.backup")
	p.thief.Refuses(t, "may have been replaced", "recover", "access")
	p.Run(t, "backup", backup)
	p.Refuses(t, "another recovery key", "restore", backup, "--yes", "--key", oldKey)
	for name, system := range p.systems {
		token := p.token(t, name)
		p.thief.Refuses(t, "this recovery key does not open it", "recover", "passphrase", token)
		stock(t, p.Run(t, "recover", "passphrase", token), "/sbin/cryptsetup", "open", "--test-passphrase",
			stateHeader(t, system))
	}
	try := exec.CommandContext(t.Context(), "/sbin/cryptsetup", "open", "--test-passphrase",
		stateHeader(t, p.systems[rig.Node]))
	try.Stdin = strings.NewReader(p.oldPassphrase)
	if out, err := try.CombinedOutput(); err == nil || !strings.Contains(string(out), "No key available") {
		t.Errorf("the passphrase of an old header: %s, %v", out, err)
	}

	p.worker.Devices = slices.Concat(p.drive(rig.Worker), rig.Stick(p.oldInstallerImage))
	p.worker.On(t)
	clitest.Mentions(t, p.worker.Says(t, "failed to load"), "USB", "Access Denied")
	p.worker.Says(t, "state is running")
	p.worker.Devices = p.drive(rig.Worker)
}

func (p *keyedPair) aLockedNodeObeysTheCurrentAdminsAndKey(t *testing.T) {
	heir := p.AddUser(t, "heir", "admin")
	heir.Run(t, "users", "revoke", "admin")
	first := p.CLI
	p.CLI = heir
	heir.Await(t, "admins=[heir]", "--node", rig.Worker, "logs", "owner-keys")
	p.worker.TPM = p.rack.Dir(t)
	p.worker.On(t)
	words := strings.Fields(p.worker.Says(t, "its API has the temporary key"))
	p.worker.Says(t, "sealed by another TPM")
	at := []string{"--at", p.worker.NodeAPI.String(), "--fingerprint", words[len(words)-1]}
	clitest.AwaitRow(t, heir, func(p protection) bool { return p.Locked }, append([]string{"status"}, at...)...)
	first.Refuses(t, "does not know this home's key", append([]string{"logs", "init"}, at...)...)
	p.thief.Refuses(t, "does not know this home's key", append([]string{"recover", "disk"}, at...)...)
	heir.Run(t, append([]string{"recover", "disk", "--key", state.Home(first.Home).RecoveryFile()}, at...)...)
	p.AwaitShell(t, "deployment/"+rig.Worker, "cat /data/note", "on "+rig.Worker)
}
