package etcd

import (
	"os"
	"path/filepath"
	"testing"
)

func TestALogThatCannotBeListedOrOpenedIsNoDamage(t *testing.T) {
	for name, prepare := range map[string]func(log string) error{
		"its directory cannot be listed": func(log string) error { return os.WriteFile(log, nil, 0o600) },
		"a file goes away": func(log string) error {
			if err := os.Mkdir(log, 0o700); err != nil {
				return err
			}
			return os.Symlink("gone", filepath.Join(log, "0000000000000000-0000000000000000.wal"))
		},
	} {
		member := stoppedMember{Dir: t.TempDir()}
		if err := prepare(filepath.Join(member.Dir, "wal")); err != nil {
			t.Fatal(err)
		}
		if found, err := member.examine(); found.Damage != "" || err == nil {
			t.Errorf("%s: the damage is %q, and the error %v", name, found.Damage, err)
		}
	}
}
