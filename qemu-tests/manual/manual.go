// Package manual runs the commands that the pages under docs/ show, as they are written there.
package manual

import (
	"context"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/keelson-os/keelson/base/graph/graphtest"
	"github.com/keelson-os/keelson/cli/clitest"
	"github.com/keelson-os/keelson/qemu-tests/rig"
)

// A Reader is somebody at a terminal, with a page open. Copies share the list of what has been typed.
type Reader struct {
	clitest.CLI
	Page string
	// Dir is the working directory.
	Dir string
	// Answer is the reply to any question.
	Answer string

	commands []*command
	// alsoOn is a second page that must show each command that is typed, or "".
	alsoOn string
}

// Open returns a reader, and fails the test unless it ends with every block of the level typed.
func Open(t *testing.T, level Level) Reader {
	t.Helper()
	r := Reader{Dir: t.TempDir(), Answer: "y"}
	for _, path := range rig.Must[[]string](t)(filepath.Glob(pagePath("*.md"))) {
		text := rig.Must[[]byte](t)(os.ReadFile(path))
		r.commands = append(r.commands, parse(filepath.Base(path), string(text), level)...)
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

func pagePath(page string) string { return rig.Out("../docs/" + page) }

// On returns the reader at another page.
func (r Reader) On(page string) Reader {
	r.Page = page
	return r
}

// AlsoOn returns a reader whose commands count as typed on a second page too, which must show them word for word.
// It spares a test from running a slow command twice.
func (r Reader) AlsoOn(page string) Reader {
	r.alsoOn = page
	return r
}

// YAML returns the content of the page's first yaml block.
func (r Reader) YAML(t *testing.T) string {
	t.Helper()
	match := yamlBlock.FindSubmatch(rig.Must[[]byte](t)(os.ReadFile(pagePath(r.Page))))
	if match == nil {
		t.Fatalf("%s has no yaml block", r.Page)
	}
	return string(match[1])
}

// Save writes a file in the working directory.
func (r Reader) Save(t *testing.T, name, content string) {
	t.Helper()
	if err := os.WriteFile(r.Path(name), []byte(content), 0o644); err != nil {
		t.Fatal(err)
	}
}

// Path returns the path of a file in the working directory.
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
	defer out.Close()
	cmd.Stdout, cmd.Stderr = out, out
	if err := cmd.Start(); err != nil {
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

// take returns the page's command that has part in it, and notes that it has been typed.
func (r Reader) take(t *testing.T, part string) string {
	t.Helper()
	c := r.find(r.Page, func(text string) bool { return strings.Contains(text, part) })
	if c == nil {
		t.Fatalf("%s has no command with %q", r.Page, part)
	}
	c.due = false
	if r.alsoOn != "" {
		same := r.find(r.alsoOn, func(text string) bool { return text == c.text })
		if same == nil {
			t.Fatalf("%s lacks this command of %s: %s", r.alsoOn, r.Page, c.text)
		}
		same.due = false
	}
	return c.text
}

// find returns a page's first matching command that is due, or else its first matching one, or else nil.
func (r Reader) find(page string, matches func(text string) bool) *command {
	for _, due := range []bool{true, false} {
		for _, c := range r.commands {
			if c.page == page && c.due == due && matches(c.text) {
				return c
			}
		}
	}
	return nil
}

func (r Reader) shell(ctx context.Context, t *testing.T, line string) *exec.Cmd {
	t.Helper()
	t.Log("$ " + line)
	cmd := exec.CommandContext(ctx, "bash", "-c", line)
	path := filepath.Dir(r.Program) + ":" + os.Getenv("PATH") + ":/sbin"
	cmd.Env = r.Command(ctx).Env
	cmd.Env = append(cmd.Env, "PATH="+path, "KEELSON_DEBIAN="+rig.Out("cache/debs"))
	cmd.Dir, cmd.Stdin = r.Dir, terminal(t, r.Answer+"\n")
	return cmd
}
