package watchdog

import (
	"os"
	"path/filepath"
	"testing"
	"testing/fstest"
)

func TestOnlyTheResetBitOfAnyWatchdogCountsAsFired(t *testing.T) {
	for status, want := range map[string]bool{"0\n": false, "1\n": false, "32\n": true, "33\n": true, "": false} {
		class := t.TempDir()
		err := os.CopyFS(class, fstest.MapFS{
			"watchdog0/bootstatus": {Data: []byte("0\n")},
			"watchdog1/bootstatus": {Data: []byte(status)},
		})
		if err != nil {
			t.Fatal(err)
		}
		if got := firedIn(class); got != want {
			t.Errorf("the status %q counts as fired: %t", status, got)
		}
	}
}

func TestOnlyStopTellsTheKernelToTurnTheWatchdogOff(t *testing.T) {
	for want, end := range map[string]func(*Watchdog){
		"\x00":  (*Watchdog).Leave,
		"\x00V": func(w *Watchdog) { _ = w.Stop() },
	} {
		file, err := os.Create(filepath.Join(t.TempDir(), "watchdog"))
		if err != nil {
			t.Fatal(err)
		}
		w := &Watchdog{file: file}
		w.Feed()
		end(w)
		if got, _ := os.ReadFile(file.Name()); string(got) != want {
			t.Errorf("the device got %q, want %q", got, want)
		}
	}
}
