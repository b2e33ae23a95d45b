package main

import (
	"encoding/json"
	"strings"
	"testing"

	"github.com/keelson-os/keelson/api/reason"
)

func TestACommandTakesTheArgumentsThatItsUsageNames(t *testing.T) {
	// Each answer is for one number of arguments, from 0 to 4.
	for use, want := range map[string]string{
		"status":                        "ynnnn",
		"restore FILE [ADDRESS] [CODE]": "nyyyn",
		"roles NODE ROLE...":            "nnyyy",
		"rotate [NAME...]":              "yyyyy",
	} {
		for count, answer := range want {
			if got := takesArguments(use, count); got != (answer == 'y') {
				t.Errorf("%s with %d arguments: got %t", use, count, got)
			}
		}
	}
}

func TestAMistypedCommandGetsASuggestion(t *testing.T) {
	d := newDesk(t)
	d.refuses("upgrde", `did you mean "upgrade"?`)
	d.refuses("nodes frobnicate", `see "keelson nodes --help"`)
}

func TestWithJSONAFailureEndsInItsCodeAndLeavesStandardOutputAlone(t *testing.T) {
	d := newDesk(t)
	wantCode := func(want reason.Code) {
		t.Helper()
		out, err := d.try("nodes list -o json")
		if err == nil || out != "" {
			t.Fatalf("it printed %q: %v", out, err)
		}
		line, hasText := strings.CutPrefix(d.failure.String(), "keelson: "+err.Error()+"\n")
		var got failure
		d.must(json.Unmarshal([]byte(line), &got))
		if !hasText || strings.Count(line, "\n") != 1 || got != (failure{Reason: want, Message: err.Error()}) {
			t.Errorf("want the code %s in: %s", want, &d.failure)
		}
	}
	wantCode(reason.CommandFailed)
	n := d.serve(&deskNode{})
	n.Revoked.Store(true)
	wantCode(reason.UserRevoked)
	n.Stop()
	wantCode(reason.NodeUnreachable)

	_, err := d.try("nodes list")
	if d.failure.String() != "keelson: "+err.Error()+"\n" {
		t.Errorf("without -o json it printed: %s", &d.failure)
	}
}

func TestARestoreIsolatesByDefault(t *testing.T) {
	if restoreCommand(&globals{}).Flag("isolated").DefValue != "true" {
		t.Error("a rehearsal could reach the live cluster's bucket")
	}
}

func TestAnEmptyAddressDoesNotRestoreOnTheLiveController(t *testing.T) {
	cmd := restoreCommand(&globals{})
	err := cmd.RunE(cmd, []string{"cluster.backup", ""})
	if err == nil || !strings.Contains(err.Error(), "is empty") {
		t.Errorf("the error is %v", err)
	}
}
