package logs_test

import (
	"errors"
	"os"
	"path/filepath"
	"testing"

	"github.com/keelson-os/keelson/base/atomicfile"
	"github.com/keelson-os/keelson/base/logs"
)

func TestAPodsLogIsFollowedThroughARotation(t *testing.T) {
	const stamp = "2027-01-01T00:00:00.5Z stdout F "
	dir := t.TempDir()
	path := filepath.Join(dir, "shop_web_uid/app/0.log")
	err := atomicfile.WriteFile(path, []byte(stamp+"one\n"+stamp+"tw"), 0o600)
	pod, failure := logs.OpenPod(dir, "shop/web")
	if err := errors.Join(err, failure); err != nil {
		t.Fatal(err)
	}
	got := ""
	take := func(entries []logs.Entry) error {
		for _, e := range entries {
			got += e.Message + ";"
		}
		return nil
	}
	f, err := os.OpenFile(path, os.O_WRONLY|os.O_APPEND, 0)
	if err != nil {
		t.Fatal(err)
	}
	if err := pod.Read(take); err != nil {
		t.Fatal(err)
	}
	_, err = f.WriteString("o\n")
	if err := errors.Join(err, f.Close()); err != nil {
		t.Fatal(err)
	}
	if err := os.Rename(path, path+".20270101"); err != nil {
		t.Fatal(err)
	}
	if err := pod.Read(take); err != nil {
		t.Fatal(err)
	}
	if err := os.WriteFile(path, []byte(stamp+"three\n"), 0o600); err != nil {
		t.Fatal(err)
	}
	err = pod.Read(take)
	if err != nil || got != "app: one;app: two;app: three;" {
		t.Error(got, err)
	}
	for _, name := range []string{"shop/we", "shop/*", "shop/web/../app"} {
		if _, err := logs.OpenPod(dir, name); err == nil {
			t.Errorf("%s was opened", name)
		}
	}
}
