package volumes

import (
	"context"
	"strings"
	"testing"

	"github.com/keelson-os/keelson/storage/volumedir"
)

func TestWhatAnInterruptedRestoreHasLeftIsRemovedAndIsNoOrphan(t *testing.T) {
	f, d := newDirectories(t)
	ctx, cancel := context.WithCancel(t.Context())
	cancel()
	request := volumedir.Request{Name: "pvc-db", Size: gi}
	if _, err := (volumedir.Dir{Path: d.dir}).Restore(ctx, request, strings.NewReader("")); d.entries() == "" {
		t.Fatalf("the restore has left nothing: %v", err)
	}
	if report := must(f.sync(nil)); len(report.Orphans) > 0 || d.entries() != "" {
		t.Errorf("the orphans are %v, and the disk has %q", report.Orphans, d.entries())
	}
}
