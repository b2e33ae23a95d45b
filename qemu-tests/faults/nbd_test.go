package faults

import (
	"bytes"
	"errors"
	"io"
	"math/rand/v2"
	"os"
	"os/exec"
	"path/filepath"
	"testing"
	"time"

	"github.com/keelson-os/keelson/base/graph/graphtest"
	"github.com/keelson-os/keelson/cli/localcluster/qemu"
)

func TestQEMUsFlushedWritesAloneSurviveItsEnd(t *testing.T) {
	d := ServeDisks(t, t.TempDir(), "m")["m"]
	if err := os.MkdirAll(filepath.Dir(d.path), 0o700); err != nil {
		t.Fatal(err)
	}
	if err := os.WriteFile(d.path, make([]byte, 1<<20), 0o600); err != nil {
		t.Fatal(err)
	}
	machine := exec.CommandContext(
		t.Context(),
		"qemu-system-x86_64",
		"-machine",
		"none",
		"-nodefaults",
		"-display",
		"none",
		"-monitor",
		"stdio",
		"-drive",
		"if=none,id=d,format=raw,file.driver=nbd,file.server.type=unix,file.server.path="+filepath.Join(
			os.Getenv(qemu.DiskServers),
			"m.sock",
		),
	)
	orders, err := machine.StdinPipe()
	if err != nil {
		t.Fatal(err)
	}
	if err := machine.Start(); err != nil {
		t.Fatal(err)
	}
	_, err = io.WriteString(orders,
		"qemu-io d \"write -P 1 0 64k\"\nqemu-io d flush\nqemu-io d \"write -P 2 64k 64k\"\n")
	count := func(value byte) int { content, _ := os.ReadFile(d.path); return bytes.Count(content, []byte{value}) }
	graphtest.Eventually(t, time.Minute, func() error {
		if count(2) != 64<<10 {
			return errors.Join(errors.New("the second write has not come"), err)
		}
		return nil
	})
	_, _ = machine.Process.Kill(), machine.Wait() // which reports the kill
	if _, err := d.Drop(rand.New(rand.NewPCG(1, 1))); err != nil || count(1) != 64<<10 || count(2) == 64<<10 {
		t.Errorf("%d flushed bytes are left, and %d others: %v", count(1), count(2), err)
	}
}
