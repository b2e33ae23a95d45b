package qemu

import (
	"bufio"
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"regexp"
	"runtime"
	"strconv"
	"strings"
	"time"

	"github.com/keelson-os/keelson/base/atomicfile"
	"github.com/keelson-os/keelson/base/layout"
	"github.com/keelson-os/keelson/cli/localcluster/driver"
)

// An Accelerator is how QEMU runs a guest's code.
type Accelerator struct {
	KVM bool `json:"kvm"`
	// Reason says why KVM is not used.
	Reason string `json:"reason,omitempty"`
	// Host is the kernel and the QEMU that this was found out with.
	Host string `json:"host"`
}

var acceleratorFormat = atomicfile.Format[Accelerator]{Name: "keelson-accelerator", Version: 1}

// emulatedCPU is x86-64-v2 with AES. It leaves out AVX and fast string
// operations, which programs prefer and which are slow to emulate.
const emulatedCPU = "qemu64,-svm,+ssse3,+sse4.1,+sse4.2,+popcnt,+aes,+pclmulqdq,+rdrand,+rdtscp"

// mangledFlags matches the versions of QEMU whose CMPXCHG16B can leave an earlier instruction's operand in the CPU's
// flags. Linux uses it to allocate memory, and dies of a double fault if it is interrupted just then.
var mangledFlags = regexp.MustCompile(`QEMU emulator version [0-7]\.`)

// Arguments returns the arguments that make QEMU use the accelerator.
func (a Accelerator) Arguments() []string {
	if a.KVM {
		return []string{"-accel", "kvm", "-cpu", "host", "-smp", strconv.Itoa(min(runtime.NumCPU(), 2))}
	}
	cpu := emulatedCPU
	if mangledFlags.MatchString(a.Host) {
		cpu += ",-cx16"
	}
	// With two emulated CPUs, QEMU 7.2 now and then crashes a kernel that is patching itself.
	// Kubernetes can overflow the default cache of translated code, which takes memory only as it fills.
	return []string{"-accel", "tcg,tb-size=2000", "-cpu", cpu, "-smp", "1"}
}

// FindAccelerator finds out whether KVM works. /dev/kvm can open and still fail
// every guest, so the test is a real boot of image, which is left unchanged.
// The answer is kept in cacheFile until the kernel or QEMU changes.
func FindAccelerator(ctx context.Context, cacheFile, image string) (Accelerator, error) {
	kernel, err := os.ReadFile("/proc/version")
	if err != nil {
		return Accelerator{}, err
	}
	version, err := exec.CommandContext(ctx, program, "--version").Output()
	if err != nil {
		return Accelerator{}, err
	}
	a := Accelerator{KVM: true, Host: string(kernel) + string(version)}
	kvm, err := os.OpenFile("/dev/kvm", os.O_RDWR, 0)
	if err != nil {
		return Accelerator{Reason: err.Error(), Host: a.Host}, nil //nolint:nilerr // that is the answer
	}
	kvm.Close()
	if known, err := acceleratorFormat.Load(cacheFile); err == nil && known.Host == a.Host {
		return known, nil
	}
	if err := tryKVM(ctx, image); err != nil {
		a.KVM, a.Reason = false, err.Error()
	}
	if ctx.Err() != nil {
		return Accelerator{}, ctx.Err()
	}
	return a, acceleratorFormat.Save(cacheFile, a)
}

// tryKVM boots until Keelson's first program prints a line.
func tryKVM(ctx context.Context, image string) error {
	const patience = 30 * time.Second
	args, err := hardware(Accelerator{KVM: true}, 1024)
	if err != nil {
		return err
	}
	f, err := findFirmware()
	if err != nil {
		return err
	}
	ctx, stop := context.WithTimeout(ctx, patience)
	defer stop()
	cmd := exec.CommandContext(ctx, program, append(args, "-no-reboot", "-serial", "file:/dev/stdout",
		"-drive", "if=pflash,format=raw,snapshot=on,file="+escape(f.variables),
		"-drive", "if=none,id=disk,format=raw,snapshot=on,file="+escape(image))...)
	cmd.SysProcAttr = endsWithUs()
	output, err := cmd.StdoutPipe()
	if err != nil {
		return err
	}
	cmd.Stderr = cmd.Stdout
	if err := cmd.Start(); err != nil {
		return err
	}
	defer func() {
		stop()
		_ = cmd.Wait() // it has just been killed
	}()
	var complaint string
	for lines := bufio.NewScanner(output); lines.Scan(); {
		switch line := lines.Text(); {
		case strings.Contains(line, "]"+layout.ConsoleTag):
			return nil
		case strings.Contains(line, "KVM internal error"), strings.Contains(line, "KVM: entry failed"):
			return errors.New(driver.PlainText(line))
		case strings.HasPrefix(line, program+": "):
			complaint = line
		}
	}
	if ctx.Err() != nil {
		return fmt.Errorf("a trial boot did not get past the kernel in %s", patience)
	}
	return errors.New(cmp.Or(complaint, "a trial boot crashed"))
}
