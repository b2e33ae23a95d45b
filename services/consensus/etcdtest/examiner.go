package etcdtest

import (
	"os"
	"testing"

	"github.com/keelson-os/keelson/services/consensus"
	"github.com/keelson-os/keelson/services/process"
)

// Examiner is for a TestMain. It returns one whose process is the test's own program, and in that process does not
// return. It reaps all children from then on.
func Examiner() consensus.Examiner {
	if os.Args[0] == consensus.ExaminerName {
		consensus.ExaminerMain()
	}
	return consensus.Examiner{Reaper: process.NewReaper(""), Program: "/proc/self/exe"}
}

// Check ends the test if there is an error.
func Check(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}
