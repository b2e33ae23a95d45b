package logs

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"
)

func TestTheAuditLogIsBoundedAndReadInOrder(t *testing.T) {
	a := Archive(t.TempDir())
	var all []Entry
	for boot := range 3 {
		var entries []Entry
		for range 3000 {
			message := fmt.Sprint(len(all)+len(entries), strings.Repeat(" ", 8000))
			entries = append(entries, Entry{Time: time.Unix(0, 0), Message: message})
		}
		if err := a.begin(fmt.Sprint(boot)); err != nil {
			t.Fatal(err)
		}
		if err := a.append(Audit, entries); err != nil {
			t.Fatal(err)
		}
		all = append(all, entries...)
	}
	var size int64
	files, _ := filepath.Glob(string(a) + "/v1/audit*")
	for _, file := range files {
		if info, err := os.Stat(file); err == nil {
			size += info.Size()
		}
	}
	var read []Entry
	inMemory := all[len(all)-10:]
	err := a.EarlierAudit(inMemory, func(e []Entry) error {
		read = append(read, e...)
		return nil
	})
	if err != nil || size > 64<<20 || len(read) < 6000 {
		t.Fatalf("%d entries were read from %d bytes: %v", len(read), size, err)
	}
	for i, e := range read {
		if want := all[len(all)-len(inMemory)-len(read)+i]; e.Message != want.Message {
			t.Fatalf("entry %.9s stands where %.9s should", e.Message, want.Message)
		}
	}
}
