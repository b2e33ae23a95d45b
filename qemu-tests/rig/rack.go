package rig

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/keelson-os/keelson/base/graph/graphtest"
	"github.com/keelson-os/keelson/cli/clitest"
	"github.com/keelson-os/keelson/cli/localcluster"
	"github.com/keelson-os/keelson/cli/localcluster/driver"
	"github.com/keelson-os/keelson/cli/localcluster/qemu"
	"github.com/keelson-os/keelson/cli/state"
	"github.com/keelson-os/keelson/image/builder"
)

// A Rack is blank servers on an isolated network, and an operator's home that knows nothing of them.
type Rack struct {
	Cluster
	Servers []*Server
	Network *localcluster.Cluster
	files   string
	// last are called once the test has no more questions for the nodes.
	last *[]func()
}

// A Server is a machine of a rack. One of [NewRack] is QEMU's, with the hardware that a test gives it.
// One of [Rack.Install] is its driver's usual machine.
type Server struct {
	*localcluster.Machine
	// NIC is the model of its NIC, and Devices are QEMU's arguments for its disks and the like.
	NIC     string
	Devices []string
	// SecureBoot gives it firmware that can do that, in setup mode at first.
	SecureBoot bool
	// TPM is the directory of its TPM's memory, or "" for none.
	TPM string

	installed bool
	patience  time.Duration
	console   *localcluster.Console
	unread    []string
	stopTPM   func()
}

// NewRack returns so many servers under QEMU, which are off and have no disks.
func NewRack(t testing.TB, count int) Rack {
	t.Helper()
	var r Rack
	t.Cleanup(func() { // after the rack's own, which may still have questions for the nodes
		for _, s := range r.Servers {
			if s.stopTPM != nil {
				s.stopTPM()
			}
		}
	})
	r = NewEmptyRack(t, localcluster.QEMU)
	for range count {
		s := r.add(t, localcluster.Plan{})
		s.NIC = "virtio-net-pci"
		r.Servers = append(r.Servers, s)
	}
	return r
}

// NewEmptyRack returns a rack for [Rack.Install] to fill.
func NewEmptyRack(t testing.TB, name localcluster.DriverName) Rack {
	t.Helper()
	r := Rack{files: t.TempDir(), last: new([]func())}
	r.CLI = clitest.CLI{Program: Out("keelson"), Home: t.TempDir(), Patience: 15 * time.Minute}
	r.Driver, r.site = name, t.TempDir()
	if name == localcluster.Namespaces {
		r.Patience = namespacesPatience
	}
	settings := localcluster.Settings{Driver: name, Isolated: true}
	network, err := localcluster.Create(t.Context(), r.machines(), r.Program, settings)
	check(t, err)
	r.Network, r.consoles = network, watchConsoles(r.machines())
	t.Cleanup(func() {
		r.conclude(t)
		for _, end := range *r.last {
			end()
		}
		check(t, network.Delete())
	})
	check(t, network.StartLAN())
	return r
}

// Install adds a server that is off, and has a disk image on its disk. With no seed, it will wait to be adopted.
func (r Rack) Install(t testing.TB, image, seed string) *Server {
	t.Helper()
	return r.add(t, localcluster.Plan{Image: image, Seed: []byte(seed)})
}

func (r Rack) add(t testing.TB, plan localcluster.Plan) *Server {
	t.Helper()
	plan.Name = fmt.Sprint("server-", len(r.Network.Machines)+1)
	check(t, r.Network.Add(t.Context(), plan))
	m, err := r.Network.Machine(plan.Name)
	check(t, err)
	return &Server{Machine: m, installed: plan.Image != "", patience: r.Patience}
}

// Introduce tells the home at which of the host's ports a node is reached.
func (r Rack) Introduce(t testing.TB, name string, s *Server) {
	t.Helper()
	check(t, state.Home(r.Home).Edit(func(known *state.Cluster) {
		node := known.Node(name)
		node.NodeAPI, node.Kubernetes = s.NodeAPI.String(), s.Kubernetes.String()
		known.Put(node)
	}))
}

// Listen opens a TCP port of the rack's gateway, until the test ends.
func (r Rack) Listen(t testing.TB, port int) net.Listener {
	t.Helper()
	return Listen(t, r.site, port)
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

// Dir returns a new one that lasts as long as the rack.
func (r Rack) Dir(t testing.TB) string {
	t.Helper()
	dir, err := os.MkdirTemp(r.files, "") //nolint:usetesting // it outlives the subtest
	check(t, err)
	return dir
}

// Disk returns the path of a sparse disk that begins with content.
func (r Rack) Disk(t testing.TB, gib int64, content string) string {
	t.Helper()
	path := filepath.Join(r.Dir(t), "disk.raw")
	check(t, os.WriteFile(path, []byte(content), 0o644))
	check(t, os.Truncate(path, gib<<30))
	return path
}

// Drive returns the arguments for a device, such as "nvme,serial=A", that holds a file.
func Drive(file, device string) []string {
	id := fmt.Sprintf("d%.4x", sha256.Sum256([]byte(file+device)))
	cdrom := map[bool]string{true: ",media=cdrom,readonly=on"}[strings.HasPrefix(device, "ide-cd")]
	return []string{
		"-drive",
		"if=none,format=raw,id=" + id + cdrom + ",file=" + strings.ReplaceAll(file, ",", ",,"),
		"-device",
		device + ",drive=" + id,
	}
}

// Stick returns those for a USB stick that the firmware prefers to all else.
func Stick(file string) []string {
	return append([]string{"-device", "qemu-xhci"}, Drive(file, "usb-storage,bootindex=0,removable=on")...)
}

// On turns the server on, after pulling its plug if need be.
func (s *Server) On(t testing.TB) {
	t.Helper()
	if s.installed {
		s.Off(t)
		s.console, s.unread = s.Console(), nil
		check(t, s.Start(t.Context(), driver.Options{MemoryMiB: 2048, Say: func(string) {}}))
		return
	}
	accelerator, err := qemu.FindAccelerator(t.Context(), Out("cache/accelerator.json"), Out(builder.DiskFile))
	check(t, err)
	firmware, err := qemu.Firmware()
	check(t, err)
	args := slices.Concat(
		accelerator.Arguments(),
		strings.Fields("-m 2048 -nodefaults -no-user-config -display none -device virtio-rng-pci"),
	)
	if args = append(
		args,
		"-machine",
		"q35,smm="+map[bool]string{true: "on", false: "off"}[s.SecureBoot],
	); s.SecureBoot {
		firmware = strings.TrimSuffix(firmware, ".fd") + ".secboot.fd"
		args = append(args, "-global", "driver=cfi.pflash01,property=secure,value=on")
	}
	if s.Off(t); s.TPM != "" {
		s.startTPM(t)
		args = append(
			args,
			strings.Fields(
				"-chardev socket,id=chip,path=tpm.sock -tpmdev emulator,id=tpm,chardev=chip -device tpm-crb,tpmdev=tpm",
			)...)
	}
	check(
		t,
		s.StartAs(
			t.Context(),
			slices.Concat(
				args,
				[]string{
					"-drive",
					"if=pflash,format=raw,readonly=on,file=" + firmware,
					"-drive",
					"if=pflash,format=raw,file=firmware.fd",
					"-device",
					s.NIC + ",netdev=lan,romfile=,mac=" + s.Host.MAC().String(),
				},
				s.Devices,
			)...),
	)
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
	tpm := exec.CommandContext(ctx, "swtpm", "socket", "--tpm2", "--terminate", "--tpmstate", "dir="+s.TPM, "--ctrl",
		"type=unixio,path=tpm.sock")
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

// Plant gives an installed server another seed.
func (s *Server) Plant(t testing.TB, seed string) {
	t.Helper()
	check(t, os.WriteFile(s.Hardware().File(driver.SeedFile), []byte(seed), 0o600))
}

// ConsoleText returns all that the server has printed since it was turned on.
func (s *Server) ConsoleText() string { return strings.Join(s.Console().Lines(), "\n") + "\n" }

// AwaitConsole waits until a regular expression matches [Server.ConsoleText], and returns the match and its groups.
func (s *Server) AwaitConsole(t testing.TB, pattern string) (match []string) {
	t.Helper()
	wanted := regexp.MustCompile(pattern)
	graphtest.Eventually(t, s.patience, func() error {
		if match = wanted.FindStringSubmatch(s.ConsoleText()); match == nil {
			return fmt.Errorf("the console of %s does not show %s", s.Name, pattern)
		}
		return nil
	})
	return match
}

// AwaitCode waits until a server with no seed can be adopted, and returns the code on its console.
func (s *Server) AwaitCode(t testing.TB) string {
	t.Helper()
	s.AwaitConsole(t, "network is running")
	return s.AwaitConsole(t, `keelson adopt ADDRESS (\S+)\n`)[1]
}

// Inside returns the way into a server in namespaces.
func (s *Server) Inside() Inside { return Inside{s.Machine} }
