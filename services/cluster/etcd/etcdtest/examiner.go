package etcdtest

import (
	"os"
	"testing"

	"github.com/keelson-os/keelson/base/process"
	"github.com/keelson-os/keelson/services/cluster/etcd"
)

// Examiner is for a TestMain. It returns one whose process is the test's own program, and in that process does not
// return. It reaps all children from then on.
func Examiner() etcd.Examiner {
	if os.Args[0] == etcd.ExaminerName {
		etcd.ExaminerMain()
	}
	return etcd.Examiner{Reaper: process.NewReaper(""), Program: "/proc/self/exe"}
}

// Check ends the test if there is an error.
func Check(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}
