//go:build qemu

package bench

import (
	"errors"
	"os"
	"testing"
	"time"

	"github.com/keelson-os/keelson/base/layout"
	"github.com/keelson-os/keelson/base/release"
	"github.com/keelson-os/keelson/image/builder"
	"github.com/keelson-os/keelson/qemu-tests/rig"
	"github.com/keelson-os/keelson/services/workload/containerd"
)

func check(t testing.TB, errs ...error) {
	t.Helper()
	if err := errors.Join(errs...); err != nil {
		t.Fatal(err)
	}
}

// baselineFiles compiles the baseline, and returns the host's file for each path in its root.
func baselineFiles(t testing.TB) map[string]string {
	t.Helper()
	dir := rig.Out("baseline/bin") + "/"
	flags, err := builder.LinkerFlags(t.Context())
	check(t, err)
	files := map[string]string{layout.Init: dir + "init", "/etc/audit.yaml": "../../kubernetes/apiserver/audit.yaml"}
	for _, args := range [][]string{
		{"build", flags, builder.Tags(), "-o", files[layout.Init], "./baseline"},
		{"build", "-C", "upstream", flags, builder.Tags("no_btrfs"), "-o", dir, "tool"},
		{"build", "-C", "coredns", flags, "-o", dir, "tool"},
	} {
		_, err := builder.Go(t.Context(), nil, args...)
		check(t, err)
	}
	files[layout.Bin+"/etcd"] = dir + "server"
	for _, name := range []string{
		"containerd", "ctr", "coredns",
		"kube-apiserver", "kube-controller-manager", "kube-scheduler", "kubelet", "kube-proxy",
	} {
		files[layout.Bin+"/"+name] = dir + name
	}
	return files
}

// baselineImage returns the directory of an image that differs from Keelson's only in its programs.
func baselineImage(t testing.TB) string {
	t.Helper()
	// It has no version or date of its own, so its results outlast commits that leave it alone.
	b := builder.Builder{
		Out:     rig.Out("baseline"),
		Cache:   rig.Out("baseline/cache"),
		Release: release.Release{Version: "baseline", Built: time.Unix(1e9, 0)},
		Changes: map[string][]byte{
			layout.Kubernetes:             nil,
			"/etc/containerd/config.toml": []byte(containerd.Configuration(layout.CNIConfig) + unconfined),
		},
	}
	for name, file := range baselineFiles(t) {
		var err error
		b.Changes[name], err = os.ReadFile(file)
		check(t, err)
	}
	rig.Build(t, b)
	return b.Out
}

// unconfined keeps the baseline's pods out of AppArmor, as Keelson's are unless they ask for it.
const unconfined = "disable_apparmor = true\n"
