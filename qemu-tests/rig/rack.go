package rig

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/keelson-os/keelson/cmd/keelson/clitest"
	"github.com/keelson-os/keelson/image"
	"github.com/keelson-os/keelson/localcluster"
	"github.com/keelson-os/keelson/localcluster/qemu"
	"github.com/keelson-os/keelson/services/graph/graphtest"
)

// A Rack is blank servers on an isolated network, and an operator's home that knows nothing of them.
type Rack struct {
	Cluster
	Servers []*Server
	Network *localcluster.Cluster
	files   string
}

// A Server is a machine with the hardware that a test gives it.
type Server struct {
	*localcluster.Machine
	// Card is the model of its network card, and Devices are QEMU's arguments for its disks and the like.
	Card    string
	Devices []string
	// SecureBoot gives it firmware that can do that, in setup mode at first.
	SecureBoot bool
	// TPM is the folder of its TPM's memory, or "" for none.
	TPM string

	patience time.Duration
	console  *localcluster.Console
	unread   []string
	stopTPM  func()
}

// NewRack returns so many servers, which are off.
func NewRack(t testing.TB, count int) Rack {
	t.Helper()
	r := Rack{Cluster: Cluster{CLI: clitest.CLI{Program: Out("keelson"), Home: t.TempDir(), Patience: 15 * time.Minute}}, files: t.TempDir()}
	var plans []localcluster.Plan
	for i := range count {
		plans = append(plans, localcluster.Plan{Name: fmt.Sprint("server-", i+1)})
	}
	dir := filepath.Join(t.TempDir(), "rack")
	network, err := localcluster.Create(t.Context(), dir, r.Program, localcluster.Settings{Isolated: true}, plans...)
	check(t, err)
	r.Network = network
	t.Cleanup(func() {
		for _, s := range r.Servers {
			if lines := s.Console().Lines(); t.Failed() {
				t.Logf("the console of %s:\n%s\n%s", s.Name, strings.Join(lines[max(len(lines)-60, 0):], "\n"), s.Complaints())
			}
		}
		if t.Failed() {
			r.explain(t)
		}
		for _, s := range r.Servers {
			s.Off(t)
		}
		check(t, network.Delete())
	})
	check(t, network.StartLAN())
	for _, m := range network.Machines {
		r.Servers = append(r.Servers, &Server{Machine: m, Card: "virtio-net-pci", patience: r.Patience})
	}
	return r
}

func check(t testing.TB, errs ...error) {
	t.Helper()
	if err := errors.Join(errs...); err != nil {
		t.Fatal(err)
	}
}

// File returns the path of a new file with that content.
func File(t testing.TB, name, content string) string {
	t.Helper()
	path := filepath.Join(t.TempDir(), name)
	check(t, os.WriteFile(path, []byte(content), 0o644))
	return path
}

// Folder returns a new one that lasts as long as the rack.
func (r Rack) Folder(t testing.TB) string {
	t.Helper()
	dir, err := os.MkdirTemp(r.files, "") //nolint:usetesting // it outlives the subtest
	check(t, err)
	return dir
}

// Disk returns the path of a sparse disk that begins with content.
func (r Rack) Disk(t testing.TB, gib int64, content string) string {
	t.Helper()
	path := filepath.Join(r.Folder(t), "disk.raw")
	check(t, os.WriteFile(path, []byte(content), 0o644))
	check(t, os.Truncate(path, gib<<30))
	return path
}

// Drive returns the arguments for a device, such as "nvme,serial=A", that holds a file.
func Drive(file, device string) []string {
	id := fmt.Sprintf("d%.4x", sha256.Sum256([]byte(file+device)))
	media := map[bool]string{true: ",media=cdrom,readonly=on"}[strings.HasPrefix(device, "ide-cd")]
	return []string{"-drive", "if=none,format=raw,id=" + id + media + ",file=" + strings.ReplaceAll(file, ",", ",,"), "-device", device + ",drive=" + id}
}

// Stick returns those for a USB stick that the firmware prefers to all else.
func Stick(file string) []string {
	return append([]string{"-device", "qemu-xhci"}, Drive(file, "usb-storage,bootindex=0,removable=on")...)
}

// On turns the server on, after pulling its plug if need be.
func (s *Server) On(t testing.TB) {
	t.Helper()
	accelerator, err := qemu.FindAccelerator(t.Context(), Out("cache/accelerator.json"), Out(image.DiskFile))
	check(t, err)
	firmware, err := qemu.Firmware()
	check(t, err)
	args := slices.Concat(accelerator.Arguments(), strings.Fields("-m 2048 -nodefaults -no-user-config -display none -device virtio-rng-pci"))
	if args = append(args, "-machine", "q35,smm="+map[bool]string{true: "on", false: "off"}[s.SecureBoot]); s.SecureBoot {
		firmware = strings.TrimSuffix(firmware, ".fd") + ".secboot.fd"
		args = append(args, "-global", "driver=cfi.pflash01,property=secure,value=on")
	}
	if s.Off(t); s.TPM != "" {
		s.startTPM(t)
		args = append(args, strings.Fields("-chardev socket,id=chip,path=tpm.sock -tpmdev emulator,id=tpm,chardev=chip -device tpm-crb,tpmdev=tpm")...)
	}
	check(t, s.StartAs(t.Context(), slices.Concat(args, []string{"-drive", "if=pflash,format=raw,readonly=on,file=" + firmware, "-drive", "if=pflash,format=raw,file=firmware.fd",
		"-device", s.Card + ",netdev=lan,romfile=,mac=" + s.Host.MAC().String()}, s.Devices)...))
}

// StartAs is that of the machine, for [Server.Says].
func (s *Server) StartAs(ctx context.Context, args ...string) error {
	s.console, s.unread = s.Console(), nil
	return qemu.StartAs(ctx, s.Hardware(), args...)
}

// startTPM starts one that ends when QEMU does.
func (s *Server) startTPM(t testing.TB) {
	t.Helper()
	socket := filepath.Join(filepath.Dir(s.Disk()), "tpm.sock")
	check(t, os.RemoveAll(socket))
	ctx, stop := context.WithCancel(context.WithoutCancel(t.Context()))
	tpm := exec.CommandContext(ctx, "swtpm", "socket", "--tpm2", "--terminate", "--tpmstate", "dir="+s.TPM, "--ctrl", "type=unixio,path=tpm.sock")
	tpm.Dir, tpm.SysProcAttr = filepath.Dir(socket), &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL}
	check(t, tpm.Start())
	s.stopTPM = func() { stop(); _ = tpm.Wait() } // we end it ourselves
	graphtest.Eventually(t, time.Minute, func() error { _, err := os.Stat(socket); return err })
}

// Off pulls the plug.
func (s *Server) Off(t testing.TB) {
	t.Helper()
	check(t, s.Cut())
	if s.stopTPM != nil {
		s.stopTPM()
	}
}

// Says waits for the next line of the console that has text in it, and returns that line.
func (s *Server) Says(t testing.TB, text string) string {
	t.Helper()
	for deadline := time.Now().Add(s.patience); time.Now().Before(deadline); time.Sleep(5 * time.Millisecond) {
		off := s.PID() == 0
		for s.unread = append(s.unread, s.console.Lines()...); len(s.unread) > 0; {
			line := s.unread[0]
			if s.unread = s.unread[1:]; strings.Contains(line, text) {
				t.Log(s.Name + ": " + line)
				return line
			}
		}
		if off {
			break
		}
	}
	t.Fatalf("the console of %s has not shown %q", s.Name, text)
	return ""
}
