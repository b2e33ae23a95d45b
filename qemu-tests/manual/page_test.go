package manual

import (
	"os"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/keelson-os/keelson/qemu-tests/rig"
)

func TestOnlyTheBlocksOfTheWantedLevelAreDue(t *testing.T) {
	const page = "# Tutorial\n```sh\nkeelson up\n```\n```text\n# Upgrade it\n```\n```sh\nkeelson status\n```\n" +
		"## Upgrade it\nRun `keelson version`.\n```sh\nkeelson rollback\n```\n" +
		"## Clean up\n```sh\nkeelson down\n```\n"
	for level, want := range map[Level][]string{
		Namespaces:   nil,
		LocalCluster: {"keelson up", "keelson status", "keelson down"},
		Machines:     {"keelson rollback"},
	} {
		var due []string
		for _, c := range parse("tutorial.md", page, level) {
			if c.due {
				due = append(due, c.text)
			}
		}
		if !slices.Equal(due, want) {
			t.Errorf("at level %d, %q are due; want %q", level, due, want)
		}
	}
}

func TestEveryLevelNamesAPageOrHeadingThatExists(t *testing.T) {
	for name := range levels {
		page, heading, isSection := strings.Cut(name, "#")
		text := rig.Must[[]byte](t)(os.ReadFile(pagePath(page)))
		if isSection && !regexp.MustCompile(`(?m)^#+ `+regexp.QuoteMeta(heading)+`$`).Match(text) {
			t.Errorf("%s has no heading %q", page, heading)
		}
	}
}
