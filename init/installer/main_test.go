package main

import (
	"testing"

	"github.com/keelson-os/keelson/storage/disk"
	"github.com/keelson-os/keelson/storage/drives"
)

// A disk that counted as blank would be overwritten without --wipe.
func TestADiskThatCannotBeOpenedIsNotTakenForBlank(t *testing.T) {
	var said []string
	found := survey([]drives.Drive{{Name: "no-such-disk"}}, func(text string) { said = append(said, text) })
	if len(found) != 1 || found[0].Content != disk.Unreadable {
		t.Errorf("the survey found %+v", found)
	}
	if len(said) != 2 {
		t.Errorf("the console should have the error and the finding, and has %q", said)
	}
}
