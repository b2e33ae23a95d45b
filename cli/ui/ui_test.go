package ui

import (
	"context"
	"io"
	"strings"
	"testing"
	"time"

	"github.com/keelson-os/keelson/api/reason"
)

func TestOnlyAYesConfirms(t *testing.T) {
	const shouted = " YES \n"
	for typed, want := range map[string]bool{"y\n": true, shouted: true, "\n": false, "no\n": false, "": false} {
		err := UI{Answers: strings.NewReader(typed)}.Confirm(t.Context(), "deletes it")
		if (err == nil) != want {
			t.Errorf("%q: %v", typed, err)
		}
	}
}

func TestWithoutATerminalOnlyTheFlagConfirms(t *testing.T) {
	err := UI{}.Confirm(t.Context(), "deletes it")
	if reason.Of(err) != reason.NotConfirmed || err.Error() != "this deletes it; pass --yes to go ahead" {
		t.Errorf("the error is %v", err)
	}
	var said strings.Builder
	err = UI{Messages: &said, Yes: true}.Confirm(t.Context(), "deletes it")
	if err != nil || said.String() != "This deletes it.\n" {
		t.Errorf("it said %q: %v", &said, err)
	}
}

func TestAQuestionNeedsItsOwnAnswerEvenWithTheFlag(t *testing.T) {
	for typed, want := range map[string]bool{"Rack-3\n": true, "y\n": false, "rack\n": false} {
		err := UI{Answers: strings.NewReader(typed), Yes: true}.Ask(t.Context(), Question{Answer: "rack-3"})
		if (err == nil) != want {
			t.Errorf("%q: %v", typed, err)
		}
	}
}

func TestAnInterruptedQuestionIsANo(t *testing.T) {
	silent, keyboard := io.Pipe()
	defer keyboard.Close()
	ctx, cancel := context.WithCancel(t.Context())
	cancel()
	if err := (UI{Answers: silent}).Confirm(ctx, "deletes it"); reason.Of(err) != reason.NotConfirmed {
		t.Errorf("the error is %v", err)
	}
}

func TestAPollSaysOnlyWhatHasChanged(t *testing.T) {
	var said strings.Builder
	say := UI{Messages: &said}.Changes()
	for _, text := range []string{"a", "a", "b", "a"} {
		say(text)
	}
	if said.String() != "a\nb\na\n" {
		t.Errorf("it said %q", &said)
	}
}

type row struct {
	Text string `json:"text"`
}

func (r row) Cells() []string { return []string{r.Text, "x"} }
func (r row) Notes() []string { return []string{"note: " + r.Text} }

func TestControlCharactersNeverReachATerminal(t *testing.T) {
	const text = "\x1b[2J\u009bgone"
	for name, write := range map[string]func(io.Writer) error{
		"progress": func(w io.Writer) error { UI{Messages: w}.Progress(text); return nil },
		"text":     func(w io.Writer) error { WriteText(w, text); return nil },
		"table":    func(w io.Writer) error { return WriteTable(w, "A B", []row{{text}}) },
		"JSON":     func(w io.Writer) error { return WriteJSON(w, []row{{text}}) },
		"guard": func(w io.Writer) error {
			g := &guard{out: w, escapes: true}
			if _, err := io.WriteString(g, text+"\n"+text); err != nil {
				return err
			}
			return g.Close()
		},
	} {
		var out strings.Builder
		err := write(&out)
		if err != nil || strings.ContainsAny(out.String(), "\x1b\u009b") || !strings.Contains(out.String(), "gone") {
			t.Errorf("%s: %q, %v", name, &out, err)
		}
	}
}

func TestAFileGetsItsBytesAsTheyAre(t *testing.T) {
	var out strings.Builder
	if _, err := io.WriteString(&guard{out: &out}, "a\x1bb"); err != nil || out.String() != "a\x1bb" {
		t.Errorf("%q, %v", &out, err)
	}
}

func TestATableHasOneLineForEachRowAndThenItsNotes(t *testing.T) {
	var out strings.Builder
	err := WriteTable(&out, "NAME B", []row{{"a"}, {"longer"}})
	if want := "NAME    B\na       x\nlonger  x\n\nnote: a\nnote: longer\n"; err != nil || out.String() != want {
		t.Errorf("%q, %v", &out, err)
	}
}

func TestNoRowsAreAnEmptyArray(t *testing.T) {
	var out strings.Builder
	if err := WriteJSON[row](&out, nil); err != nil || out.String() != "[]\n" {
		t.Errorf("%q, %v", &out, err)
	}
}

func TestSizesAndDurationsHaveOneUnit(t *testing.T) {
	for _, c := range [][2]string{
		{Size(1023), "1023"},
		{Size(1536), "1.5Ki"},
		{Size(2 << 30), "2Gi"},
		{Size(1 << 50), "1024Ti"},
		{Duration(-time.Hour), "0s"},
		{Duration(119 * time.Second), "119s"},
		{Duration(2 * time.Minute), "2m"},
		{Duration(47 * time.Hour), "47h"},
		{Duration(71 * time.Hour), "2d"},
	} {
		if c[0] != c[1] {
			t.Errorf("got %s, want %s", c[0], c[1])
		}
	}
}
