// Package manual runs the commands that the pages under docs/ show, as they are written there.
package manual

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/keelson-os/keelson/base/graph/graphtest"
	"github.com/keelson-os/keelson/cli/clitest"
	"github.com/keelson-os/keelson/qemu-tests/rig"
)

// A Level is the kind of node that a command is tried on.
type Level int

// The levels.
const (
	Namespaces Level = iota
	Machines
	none // the command runs tests
)

// levels are by page or by page#heading. All else is for nodes in namespaces.
var levels = map[string]Level{
	"bare-metal.md":     Machines,
	"hypervisors.md":    Machines,
	"upgrades.md":       Machines,
	"security.md#Disks": Machines,
	"conformance.md":    none,
	"reliability.md":    none,
}

type command struct {
	page, text string
	// due is set for a line of a block, until it has been typed. A command in a sentence need not be.
	due bool
}

// A Reader is somebody at a terminal, with a page open. Copies share the list of what has been typed.
type Reader struct {
	clitest.CLI
	Page string
	// Dir is the working folder.
	Dir string
	// Answer is the reply to any question.
	Answer   string
	commands []*command
}

var inSentence = regexp.MustCompile("`((?:keelson|make) [^`]+)`")

// Open returns a reader, and fails the test unless it ends with every block of the level typed.
func Open(t *testing.T, level Level) Reader {
	t.Helper()
	r := Reader{Dir: t.TempDir(), Answer: "y"}
	pages, err := filepath.Glob(rig.Out("../docs/*.md"))
	for _, path := range pages {
		text, failed := os.ReadFile(path)
		err, r.commands = errors.Join(
			err,
			failed,
		), append(
			r.commands,
			parse(filepath.Base(path), string(text), level)...)
	}
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() {
		for _, c := range r.commands {
			if c.due {
				t.Errorf("%s has a command that was not run: %s", c.page, c.text)
			}
		}
	})
	return r
}

func parse(page, text string, wanted Level) (commands []*command) {
	level, fence := levels[page], ""
	for line := range strings.Lines(text) {
		switch line = strings.TrimSpace(line); {
		case line == "```":
			fence = ""
		case strings.HasPrefix(line, "```"):
			fence = line
		case fence == "```sh":
			commands = append(commands, &command{page, line, level == wanted})
		case fence == "" && strings.HasPrefix(line, "#"):
			level = max(levels[page], levels[page+"#"+strings.TrimLeft(line, "# ")])
		default:
			for _, match := range inSentence.FindAllStringSubmatch(line, -1) {
				commands = append(commands, &command{page: page, text: match[1]})
			}
		}
	}
	return commands
}

// On returns the reader at another page.
func (r Reader) On(page string) Reader {
	r.Page = page
	return r
}

// Path returns that of a file in the working folder.
func (r Reader) Path(name string) string { return filepath.Join(r.Dir, name) }

// Type runs the page's first command that has part in it, by preference one that is due, and returns what it printed.
// blanks are pairs of a placeholder, such as CODE, and what to put for it.
func (r Reader) Type(t *testing.T, part string, blanks ...string) string {
	t.Helper()
	return r.Shell(t, strings.NewReplacer(blanks...).Replace(r.take(t, part)))
}

// Follow is Type for a command that goes on until it is stopped, which it is once it has printed want.
func (r Reader) Follow(t *testing.T, part, want string) {
	t.Helper()
	ctx, stop := context.WithCancel(t.Context())
	cmd := r.shell(ctx, t, r.take(t, part))
	out, err := os.Create(filepath.Join(t.TempDir(), "out"))
	if err != nil {
		t.Fatal(err)
	}
	cmd.Stdout, cmd.Stderr = out, out
	if err := errors.Join(cmd.Start(), out.Close()); err != nil {
		t.Fatal(err)
	}
	defer func() { stop(); _ = cmd.Wait() }() // we end it ourselves
	graphtest.Eventually(t, r.Patience, func() error {
		text, err := os.ReadFile(out.Name())
		if err == nil && !strings.Contains(string(text), want) {
			err = fmt.Errorf("%s printed no %q:\n%s", part, want, text)
		}
		return err
	})
}

// Shell runs a line that must succeed. It is also for what a page asks for in words.
func (r Reader) Shell(t *testing.T, line string) string {
	t.Helper()
	ctx, cancel := context.WithTimeout(t.Context(), r.Patience)
	defer cancel()
	out, err := r.shell(ctx, t, line).CombinedOutput()
	if err != nil {
		t.Fatalf("%v:\n%s", err, out)
	}
	return string(out)
}

func (r Reader) take(t *testing.T, part string) string {
	t.Helper()
	for _, due := range []bool{true, false} {
		if i := slices.IndexFunc(
			r.commands,
			func(c *command) bool { return c.page == r.Page && c.due == due && strings.Contains(c.text, part) },
		); i >= 0 {
			r.commands[i].due = false
			return r.commands[i].text
		}
	}
	t.Fatalf("%s has no command with %q", r.Page, part)
	return ""
}

func (r Reader) shell(ctx context.Context, t *testing.T, line string) *exec.Cmd {
	t.Helper()
	t.Log("$ " + line)
	cmd := exec.CommandContext(ctx, "bash", "-c", line)
	cmd.Env = r.Command(ctx).Env
	cmd.Env = append(
		cmd.Env,
		"PATH="+filepath.Dir(r.Program)+":"+os.Getenv("PATH")+":/sbin",
		"KEELSON_DEBIAN="+rig.Out("cache/debs"),
	)
	cmd.Dir, cmd.Stdin = r.Dir, terminal(t, r.Answer+"\n")
	return cmd
}
