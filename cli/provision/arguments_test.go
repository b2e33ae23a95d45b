package provision

import (
	"bytes"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/keelson-os/keelson/cli/conn"
	"github.com/keelson-os/keelson/cli/keys"
	"github.com/keelson-os/keelson/cli/state"
	"github.com/keelson-os/keelson/image/imagetest"
	"github.com/keelson-os/keelson/image/installerimage"
)

const withArguments = `apiVersion: keelson/v1
kind: Cluster
kernelArguments: [nosmt]
groups: {gpu: {kernelArguments: [iommu=pt]}}
---
apiVersion: keelson/v1
kind: Node
name: controller-1
moduleParameters: {kvm: {a: 1}}
`

func configWithArguments(t *testing.T) string {
	t.Helper()
	path := filepath.Join(t.TempDir(), "cluster.yaml")
	imagetest.Must(t, os.WriteFile(path, []byte(withArguments), 0o600))
	return path
}

func TestInstallersAndSignedImagesHaveTheConfiguredKernelArguments(t *testing.T) {
	cluster := conn.Cluster{Home: state.Home(t.TempDir())}
	_, err := cluster.Home.Owner()
	imagetest.Must(t, err)
	raw, err := os.Create(filepath.Join(t.TempDir(), "image.raw"))
	imagetest.Must(t, err)
	defer raw.Close()
	kernel, root := imagetest.Parts(t)
	built := installerimage.Image{Loader: imagetest.Program(t), Kernel: kernel, Root: root, Installer: []byte("i")}
	imagetest.Must(t, built.Write(raw))

	path := filepath.Join(t.TempDir(), "first.efi")
	o := InstallerOptions{Image: raw.Name(), ConfigFile: configWithArguments(t)}
	imagetest.Must(t, WriteInstallerImage(t.Context(), cluster, path, o))
	program, err := os.ReadFile(path)
	imagetest.Must(t, err)
	if count := bytes.Count(program, []byte(" nosmt kvm.a=1")); count != 2 {
		t.Errorf("of the installer and what it installs, %d have the arguments", count)
	}

	arguments := &keys.Arguments{List: []string{"nosmt"}}
	imagetest.Must(t, keys.Sign(t.Context(), cluster.Home, cluster.UI, raw.Name(), raw.Name(), arguments))
	signed, err := readImage(raw.Name())
	if err != nil || !bytes.Contains(signed.Kernel, []byte(" nosmt")) {
		t.Errorf("the signed image lacks them: %v", err)
	}
}

func TestTheFlagsOfSignPickKernelArguments(t *testing.T) {
	path := configWithArguments(t)
	for want, c := range map[string]struct{ file, node, group string }{
		"<nil> <nil>":      {},
		"{[nosmt]}":        {file: path},
		"{[iommu=pt]}":     {file: path, group: "GPU"},
		"[nosmt kvm.a=1]":  {file: path, node: "controller-1"},
		"no Node document": {file: path, node: "controler-1"},
		"has no group":     {file: path, group: "cpu"},
		"--group is for":   {group: "gpu"},
	} {
		got := fmt.Sprint(ArgumentsToSign(t.Context(), conn.Cluster{Node: c.node}, c.file, c.group))
		if !strings.Contains(got, want) {
			t.Errorf("want %s, got %s", want, got)
		}
	}
}
