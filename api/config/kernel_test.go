package config_test

import (
	"strings"
	"testing"

	"github.com/keelson-os/keelson/api/config"
)

const workerDocument = "---\napiVersion: keelson/v1\nkind: Node\nname: w\n"

func TestANodeReplacesKernelArgumentsAndMergesModuleParameters(t *testing.T) {
	f := parse(t, top+`kernelArguments: [hugepagesz=1G, hugepages=4, "console=ttyS1,115200"]
moduleParameters:
  kvm_intel: {nested: 1, ept: N}
  dummy: {dyndbg: file a.c +p}
groups:
  plain: {kernelArguments: []}
`+workerDocument+"kernelArguments: [nosmt]\nmoduleParameters: {kvm_intel: {nested: 0}}\n")
	const shared = `dummy.dyndbg="file a.c +p" kvm_intel.ept=N kvm_intel.nested=`
	for want, of := range map[string][2]string{
		"hugepagesz=1G hugepages=4 console=ttyS1,115200 " + shared + "1": {"other", ""},
		shared + "1":            {"other", "plain"},
		"nosmt " + shared + "0": {"w", "plain"},
	} {
		// The CLI signs with what it is shown, whatever its user's role.
		if got := strings.Join(f.Redacted().Settings(of[0], of[1]).BootArguments(), " "); got != want {
			t.Errorf("%v has %s", of, got)
		}
	}
}

func TestKernelArgumentsThatNoFileIsSignedWithAreRefused(t *testing.T) {
	half := strings.Repeat("a", 800)
	expect(t, []example{
		{top + "kernelArguments: [rdinit=/bin/sh]", "could replace init"},
		{top + "groups: {g: {kernelArguments: [dm-mod.create=x]}}", "could replace the root"},
		{top + workerDocument + "kernelArguments: [quiet rdinit=/x]", "not one argument"},
		{top + "kernelArguments: [console=ttyS1,115200]", "ends an argument at a comma"},
		{top + "groups: {g: {kernelArguments: [mitigations=auto,nosmt]}}", "ends an argument at a comma"},
		{top + "kernelArguments:\n- console=ttyS1,115200\n- nosmt", ""},
		{top + "moduleParameters: {vfio-pci: {ids: 10de:1,10de:2}}", "needs quotes"},
		{top + "moduleParameters: {dm-mod: {create: x}}", "could replace the root"},
		{top + "moduleParameters: {keelson: {root: x}}", "Keelson sets it"},
		{top + "moduleParameters: {sysctl: {kernel.modprobe: /x}}", "sysctls"},
		{top + "moduleParameters: {loop: {max_part: 1 rdinit=/x}}", "another argument"},
		{top + `moduleParameters: {loop: {max_part: '1" rdinit="/x'}}`, "not one argument"},
		{top + "moduleParameters: {rdinit=/x: {a: b}}", "a module's name"},
		{top + "moduleParameters: {loop: {max_part: 010}}", "octal"},
		{top + "moduleParameters: {a-b: {c: 1}}\n" + workerDocument + "moduleParameters: {a_b: {c: 2}}", "set twice"},
		{top + "kernelArguments: [" + half + "]\nmoduleParameters: {a: {b: " + half + "}}", "limits"},
	})
}

func TestAValueOfTheWrongShapeIsToldTheRightOne(t *testing.T) {
	for line, want := range map[string]string{
		"watchdog: false":                         "the fields here are: enabled, timeout",
		"watchdog: {after: 5m}":                   "the fields here are: enabled, timeout",
		"network: {interfaces: [{match: eth0}]}":  "the fields here are: busPath, driver, mac, name",
		"trim: {enabled: false}":                  "it must be true or false",
		"modules: [kvm_intel nested=1]":           "parameters go under moduleParameters",
		"moduleParameters: {kvm_intel: nested=1}": "as in kvm_intel: {nested: 1}",
	} {
		if _, err := config.Parse("c.yaml", []byte(top+line)); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%s: got %v, want %q", line, err, want)
		}
	}
}

func TestCommonSlipsInKernelSettingsAreNamed(t *testing.T) {
	for _, c := range []example{
		{"kernelArgs: [nosmt]", `did you mean "kernelArguments"?`},
		{"moduleParameters: {vfio-pci: {ids: 10de:1db6,10de:1eb8}}", "vfio-pci: a value with a comma needs quotes"},
		{"moduleParameters: {vfio-pci: {ids: '10de:1db6,10de:1eb8'}}", ""},
		{"moduleParameters: {loop: {max_part: 1,max_loop: 2}}", ""},
		{"moduleParameters: {loop: {max_part: 1, max_loop: }}", "it is empty"},
	} {
		if got := refusal(top + c.text); !strings.Contains(got, c.want) || c.want == "" && got != "" {
			t.Errorf("%s gives %q, want %q", c.text, got, c.want)
		}
	}
}
