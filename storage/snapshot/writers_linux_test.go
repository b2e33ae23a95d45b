package snapshot

import (
	"bufio"
	"bytes"
	"encoding/binary"
	"fmt"
	"math/rand/v2"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"sync/atomic"
	"syscall"
	"testing"
	"time"
	"unsafe"

	"golang.org/x/sys/unix"
)

const podVariable = "SNAPSHOT_TEST_POD"

func TestMain(m *testing.M) {
	if dirs := filepath.SplitList(os.Getenv(podVariable)); len(dirs) == 2 {
		go meddle(dirs[0])
		count(dirs[0], dirs[1])
	}
	m.Run()
}

// count puts each number in three places, one after the other: by write, through a mapping, and in a name.
func count(first, second string) {
	written := must(os.Create(filepath.Join(first, "written")))
	check(os.WriteFile(filepath.Join(second, "mapped"), make([]byte, mib), 0o644))
	mapped := (*atomic.Uint64)(unsafe.Pointer(&mapFile(filepath.Join(second, "mapped"))[mib/2]))
	name := func(n uint64) string { return filepath.Join(first, "named", strconv.FormatUint(n, 10)) }
	check(os.MkdirAll(name(0), 0o755))
	for n := uint64(1); ; n++ {
		must(written.WriteAt(binary.NativeEndian.AppendUint64(nil, n), mib/2))
		mapped.Store(n)
		check(os.Rename(name(n-1), name(n)))
		if n == 1 {
			fmt.Println("ready")
		}
		time.Sleep(200 * time.Microsecond)
	}
}

// meddle does all kinds of things to a few paths. Many of them fail, as when a directory is not there.
func meddle(dir string) {
	pick := func() string {
		path := dir
		for range 1 + rand.IntN(3) {
			path = filepath.Join(path, []string{"a", "a.b", "b", "c"}[rand.IntN(4)])
		}
		return path
	}
	withFile := func(use func(*os.File)) {
		if file, err := os.OpenFile(pick(), os.O_RDWR|os.O_CREATE|unix.O_NOFOLLOW, 0o644); err == nil {
			use(file)
			file.Close()
		}
	}
	write := func(f *os.File) { must(f.WriteAt(random(1+rand.IntN(100<<10)), rand.Int64N(400<<10))) }
	writeMapped := func(f *os.File) {
		if size := int(must(f.Stat()).Size()); size > 0 {
			data := must(unix.Mmap(int(f.Fd()), 0, size, unix.PROT_WRITE, unix.MAP_SHARED))
			data[size/2]++
			time.Sleep(rand.N(10 * time.Millisecond))
			data[size/2]++
			check(unix.Munmap(data))
		}
	}
	steps := []func(){
		func() { withFile(write) },
		func() { withFile(write) },
		func() { withFile(writeMapped) },
		func() { withFile(func(f *os.File) { check(f.Truncate(rand.Int64N(400 << 10))) }) },
		func() { _ = os.Mkdir(pick(), 0o755) },
		func() { _ = os.Mkdir(pick(), 0o755) },
		func() { _ = os.Link(pick(), pick()) },
		func() { _ = os.Symlink("nowhere", pick()) },
		func() { _ = unix.Rename(pick(), pick()) },
		func() { _ = unix.Renameat2(unix.AT_FDCWD, pick(), unix.AT_FDCWD, pick(), unix.RENAME_EXCHANGE) },
		func() { _ = os.Remove(pick()) },
		func() { _ = os.Remove(pick()) },
		func() { _ = os.Chmod(pick(), 0o700|os.FileMode(rand.IntN(64))) },
	}
	for {
		steps[rand.IntN(len(steps))]()
		time.Sleep(rand.N(time.Millisecond))
	}
}

// stopProcess returns once all threads of a process have stopped.
func stopProcess(pid int) error {
	if err := unix.Kill(pid, unix.SIGSTOP); err != nil {
		return err
	}
	var status unix.WaitStatus
	if _, err := unix.Wait4(pid, &status, unix.WUNTRACED, nil); err != nil || status.Stopped() {
		return err
	}
	return fmt.Errorf("the writer has exited with %v", status)
}

func TestTwoVolumesAreCapturedAtOneInstantUnderRealWriters(t *testing.T) {
	forEachReach(t, func(t *testing.T, r *rig) {
		r.dirs = append(r.dirs, tempDirIn(t, provingDir()))
		pod := exec.CommandContext(t.Context(), must(os.Executable()))
		pod.Env = append(os.Environ(), podVariable+"="+r.dirs[0]+":"+r.dirs[1])
		pod.Stderr, pod.SysProcAttr = os.Stderr, &syscall.SysProcAttr{Pdeathsig: unix.SIGKILL}
		out := must(pod.StdoutPipe())
		check(pod.Start())
		t.Cleanup(func() { _ = pod.Wait() })
		must(bufio.NewReader(out).ReadString('\n'))
		r.pids = []int{pod.Process.Pid}
		r.stop = func() error {
			time.Sleep(rand.N(30 * time.Millisecond)) // This leaves more for the pause.
			return stopProcess(pod.Process.Pid)
		}
		r.resume = func() error { return pod.Process.Signal(unix.SIGCONT) }
		number := func(path string) (n uint64) {
			check(binary.Read(bytes.NewReader(must(os.ReadFile(path))[mib/2:]), binary.NativeEndian, &n))
			return n
		}
		var first, written uint64
		for range 8 {
			restored := r.capture()
			written = number(filepath.Join(restored[0], "written"))
			mapped := number(filepath.Join(restored[1], "mapped"))
			named := must(strconv.ParseUint(must(os.ReadDir(filepath.Join(restored[0], "named")))[0].Name(), 10, 64))
			if written < mapped || mapped < named || written > named+1 {
				t.Fatalf("the writer was never at %d by write, %d by mapping and %d by name", written, mapped, named)
			}
			if first == 0 {
				first = written
			}
			if r.pauses != 1 {
				t.Errorf("it paused %d times", r.pauses)
			}
		}
		if written == first {
			t.Error("the writer has not run")
		}
	})
}
