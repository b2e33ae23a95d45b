package config_test

import (
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"unicode/utf16"

	"github.com/keelson-os/keelson/api/config"
)

func read(t *testing.T, path string) string {
	t.Helper()
	data, err := os.ReadFile(path)
	if err != nil {
		t.Fatal(err)
	}
	return string(data)
}

func parse(t *testing.T, text string) *config.File {
	t.Helper()
	f, err := config.Parse("c.yaml", []byte(text))
	if err != nil {
		t.Fatalf("%v\n%s", err, text)
	}
	f.SetDefaults()
	return f
}

func asJSON[T any](t *testing.T, value T) string {
	t.Helper()
	data, err := json.Marshal(value)
	if err != nil {
		t.Fatal(err)
	}
	return string(data)
}

func asYAML(t *testing.T, f *config.File) string {
	t.Helper()
	data, err := f.YAML()
	if err != nil {
		t.Fatal(err)
	}
	return string(data)
}

func TestFilesAsPeopleSaveThemMeanTheSame(t *testing.T) {
	clean := read(t, "testdata/clean.yaml")
	change := func(from, to string) string { return strings.Replace(clean, from, to, 1) }
	var wide []byte
	for _, unit := range utf16.Encode([]rune("\ufeff" + clean)) {
		wide = append(wide, byte(unit), byte(unit>>8))
	}
	cluster, node, _ := strings.Cut(clean, "---\n")
	texts := []string{
		string(wide),
		node + "---\n\ufeff" + cluster,
		asYAML(t, parse(t, clean)),
		strings.ReplaceAll(clean, "\n", "\r"),
		change(
			"52:54:00:ab:cd:01",
			"5254.00AB.CD01",
		),
		change("52:54:00:ab:cd:01", "525400abcd01"),
		change("24h", "0.5d12h"),
		change("110", `"110"`),
		change(
			"[controller, worker]",
			"[Worker, controller]",
		),
		change("lab", "Lab"),
		change("maxPods: 60", "<<: {maxPods: 60}"),
		strings.Replace(
			change("gateway: 192", "gateway: &router 192"),
			"nameservers: [192.0.2.1]",
			"nameservers: [*router]",
			1,
		),
		clean + "sysctls:\n...\n",
	}
	saved, _ := filepath.Glob("testdata/same/*")
	for _, path := range saved {
		texts = append(texts, read(t, path))
	}
	for _, text := range texts {
		if got, want := asJSON(t, parse(t, text)), asJSON(t, parse(t, clean)); got != want || len(saved) == 0 {
			t.Errorf("%q gave\n%s, not\n%s", text, got, want)
		}
	}
}

const top = "apiVersion: keelson/v1\nkind: Cluster\n"

func TestTextStaysText(t *testing.T) {
	f := parse(t, top+"name: 010\nlabels: {a: 1.10, b: no, c: 1e3, d: 2027-01-01, e: }\nsysctls: {vm.swappiness: 0}\n")
	for _, f := range []*config.File{f, parse(t, asYAML(t, f))} {
		got := fmt.Sprint(f.Cluster.Name, f.Cluster.Labels, f.Cluster.Sysctls)
		if got != "010map[a:1.10 b:no c:1e3 d:2027-01-01 e:] map[vm.swappiness:0]" {
			t.Error(got)
		}
	}
}

func TestFaultsAreNamedWithTheirLine(t *testing.T) {
	const node = top + "---\napiVersion: keelson/v1\nkind: Node\nname: a\n"
	refused := func(name string) string { return read(t, "testdata/refused/"+name+".yaml") }
	bomb := top + "kubernetes:\n  admission:\n    configuration:\n      PodSecurity:\n        a0: &a0 [x, x]\n"
	for i := range 40 {
		bomb += fmt.Sprintf("        a%d: &a%[1]d [*a%d, *a%[2]d]\n", i+1, i)
	}
	for _, c := range []struct{ text, want string }{
		{refused("misspelled-key"), `c.yaml:5: unknown field "podCIRDs"; did you mean "podCIDRs"?`},
		{refused("tab-indent"), "c.yaml:10: it is indented with a tab"},
		{refused("key-twice"), `c.yaml:11: pki: the key "leafLifetime" is given twice, in lines 10 and 11`},
		{
			refused("overlapping-ranges"),
			"c.yaml:6: kubernetes.serviceCIDRs: 10.244.128.0/20 overlaps the pod range 10.244.0.0/16",
		},
		{
			refused("address-without-prefix"),
			`c.yaml:24: network.interfaces[0].addresses[0]: "192.0.2.10" lacks a prefix length such as /24`,
		},
		{top + "time:\n  servers: [a]\n\tb: c\n", "c.yaml:5: it is indented with a tab"},
		{top + "name: a\n\tslowdown: 2\n", "c.yaml:4: it is indented with a tab"},
		{top + "kubernetes: {kubelet: {maxPod: 5}}", `did you mean "maxPods"?`},
		{top + "kubernetes: {kubelet: {maxPods: many}}", "must be a whole number"},
		{top + "kubernetes: {kubelet: {readOnlyPort: 10255}}", "the node sets this field itself"},
		{
			top + "kubernetes: {extraArgs: {apiserver: {--event-tll: 1h}}}",
			`unknown flag "event-tll"; did you mean "event-ttl"?`,
		},
		{top + "kubernetes: {extraArgs: {apiserver: {event-ttl: soon}}}", "no value of the type duration"},
		{top + "kubernetes: {extraArgs: {scheduler: {leader-elect: true}}}", "the node sets this flag itself"},
		{top + "kubernetes: {extraArgs: {scheduler: {config: /run/keelson/files/s}}}", `unknown file "s"`},
		{top + "kubernetes: {featureGates: {ComponentFlags: true}}", `did you mean "ComponentFlagz"?`},
		{top + "kubernetes: {admission: {disable: [NodeRestriction]}}", "stays on"},
		{top + "kubernetes: {nodePortRange: 1-40000}", "which the node itself listens on"},
		{top + "kubernetes: {podCIDRs: [10.8.0.0/16, fd00::/48]}", "must have the same address families as podCIDRs"},
		{top + "kubernetes: {virtualIP: 10.244.0.9}", "kubernetes.virtualIP: 10.244.0.9/32 overlaps the pod range"},
		{top + "kubernetes: {podNetwork: vxlan}", "must be wireguard, routed or none"},
		{top + "kubernetes: {extraSANs: [a b]}", "neither a host name nor an address"},
		{top + "kubernetes: {files: {../a: b}}", "without a directory"},
		{top + "registries: {../etc: {}}", `"../etc" is not a host name`},
		{top + "sysctls: {a/../../b: 1}", "not a kernel parameter's name"},
		{top + "time: {servers: a}", "it must be a list"},
		{top + "httpProxy: {url: 'http://a:b@proxy'}", "must not hold a user or a password"},
		{
			top + "network: {interfaces: [{match: {busPath: a}, addresses: [192.0.2.9/24]}]}",
			"belongs in a Node document",
		},
		{
			top + "addons: [{name: a, needs: [b], manifest: ''}, {name: b, needs: [a]}]",
			"the needs of a, b lead in a circle",
		},
		{top + "addons: [{name: a, manifest: \"---\\n\\nkind: Pod\"}]", "its line 3: an object needs an apiVersion"},
		{node + "group: b", `c.yaml:7: group: unknown group "b"`},
		{node + node[len(top):], "there is another Node document for a"},
		{node + "network: {bonds: [{name: bond0, members: [{mac: 1}]}]}", "is not a hardware address"},
		{top + "---\n" + top, "c.yaml:4: a second Cluster document"},
		{top + "name: caf\xe9", "c.yaml:3: it holds a control character, or is not UTF-8"},
		{top + "a: " + strings.Repeat("[", 100000), "nested more than 100 deep"},
		{top + "kubernetes: {admission: {configuration: {a: &a {b: *a}}}}", "nested more than 100 deep"},
		{top + strings.Repeat("#", config.MaxSize), "larger than 1 MiB"},
		{bomb, "with its aliases expanded, it is larger than 1 MiB"},
		{"", "holds no Cluster document"},
	} {
		if _, err := config.Parse("c.yaml", []byte(c.text)); err == nil || !strings.Contains(err.Error(), c.want) {
			t.Errorf("want %q, got %v", c.want, err)
		}
	}
}

func TestAllFaultsAreReportedAtOnce(t *testing.T) {
	const text = top + "nami: a\nslowdown: 99\npki: {leafLifetime: long}\n" +
		"---\napiVersion: keelson/v1\nkind: Node\nname: a_b\nroles: [boss]\n"
	_, err := config.Parse("c.yaml", []byte(text))
	var lines []string
	for line := range strings.Lines(fmt.Sprint(err)) {
		lines = append(lines, strings.Fields(line)[0])
	}
	if got := strings.Join(lines, ""); got != "c.yaml:3:c.yaml:4:c.yaml:5:c.yaml:9:c.yaml:10:" {
		t.Error(err)
	}
}
