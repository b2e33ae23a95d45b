package crashes

import (
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
)

func TestACrashLeavesItsTraceOnTheDeviceAndOnTheConsole(t *testing.T) {
	const variable = "KEELSON_TEST_TRACE_DEVICE"
	if device := os.Getenv(variable); device != "" {
		if err := CopyTraceTo(device); err != nil {
			t.Fatal(err)
		}
		go panic("broken")
		select {}
	}
	device := filepath.Join(t.TempDir(), "device")
	if err := os.WriteFile(device, nil, 0o600); err != nil {
		t.Fatal(err)
	}
	child := exec.CommandContext(t.Context(), os.Args[0], "-test.run=^"+t.Name()+"$")
	child.Env = append(os.Environ(), variable+"="+device)
	console, _ := child.CombinedOutput() // it is meant to fail
	trace, err := os.ReadFile(device)
	if err != nil {
		t.Fatal(err)
	}
	if !strings.Contains(string(trace), "trace_test.go") || !strings.Contains(string(console), string(trace)) {
		t.Fatalf("the device got:\n%s\nand the console:\n%s", trace, console)
	}
	var log []string
	for line := range strings.SplitSeq(string(trace), "\n") {
		log = append(log, "[U] "+line)
	}
	log = append(log, "Kernel panic - not syncing: Attempted to kill init!")
	if got := message(Panic, lines(log...)); got != "Attempted to kill init! (panic: broken)" {
		t.Errorf("the message is %q", got)
	}
}
