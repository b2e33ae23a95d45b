package config_test

import (
	"fmt"
	"path/filepath"
	"strings"
	"testing"

	"github.com/keelson-os/keelson/api/config"
)

const nodeTop = top + "---\napiVersion: keelson/v1\nkind: Node\nname: a\n"

// refusal returns the error's text, or "" if the file is taken.
func refusal(text string) string {
	if _, err := config.Parse("c.yaml", []byte(text)); err != nil {
		return err.Error()
	}
	return ""
}

// An example is a file, and a part of its error, or "" if it is to be taken.
type example struct{ text, want string }

func expect(t *testing.T, examples []example) {
	t.Helper()
	for _, e := range examples {
		if got := refusal(e.text); (got == "") != (e.want == "") || !strings.Contains(got, e.want) {
			t.Errorf("%s\ngot %q, want %q", e.text, got, e.want)
		}
	}
}

func TestRefusedFilesNameTheLineAndTheCause(t *testing.T) {
	for name, wants := range map[string][]string{
		"empty-from":             {":7: firewall.allow[0].from:", "leave it out to mean anywhere"},
		"password-read-as-tag":   {":7: registries.registry.example.password:", "needs quotes"},
		"keep-zero":              {":5: backups.keep:", "from 1 to 1000", "off"},
		"gateway-is-own-address": {":12: network.interfaces[0].gateway:", "the node's own address"},
		"negative-max-pods":      {":6: kubernetes.kubelet.maxPods:", "1 or more"},
	} {
		got := refusal(read(t, filepath.Join("testdata/refused", name+".yaml")))
		for _, want := range wants {
			if !strings.Contains(got, want) || strings.Contains(got, "\n") || strings.Contains(got, "Secr3t") {
				t.Errorf("%s: got %q, want one line with %q", name, got, want)
			}
		}
	}
}

func TestFilesAreTakenAsTheyWereMeant(t *testing.T) {
	vlan := parse(t, read(t, "testdata/meant/vlan-with-leading-zero.yaml")).Nodes[0].Network.Interfaces[0].VLANs[0]
	if vlan.ID != 10 {
		t.Errorf("the VLAN is %d", vlan.ID)
	}
	ranged := parse(t, read(t, "testdata/meant/address-range.yaml"))
	if got := asJSON(t, ranged); !strings.Contains(got, `"loadBalancerCIDRs":["192.0.2.240-192.0.2.250"]`) {
		t.Error(got)
	}
	if _, known := parse(t, top+"groups:\n  edge:\n").Cluster.Groups["edge"]; !known {
		t.Error("a group with no settings is dropped")
	}
	flags := parse(t, top+"kubernetes: {extraArgs: {apiserver: {audit-log-maxage: 090, external-hostname: 010}}}")
	got := fmt.Sprint(flags.Cluster.Kubernetes.ExtraArgs.APIServer)
	if got != "map[audit-log-maxage:90 external-hostname:010]" {
		t.Error(got)
	}
}

func TestNoPartOfAPasswordIsDroppedOrShown(t *testing.T) {
	const registry = top + "registries:\n  r.example:\n    username: lab\n    password: %s\n"
	const inBraces = top + "\n\n\nregistries: {r.example: {username: lab, password: %s}}\n"
	for _, password := range []string{
		"!Secr3t", "!!Secr3t", "!Secr3t Secr3t", "! Secr3t", "!Secr3t!x", "!<Secr3t",
		"!!binary Secr3t", "!!null Secr3t",
		"&Secr3t", "&Secr3t Secr3t", "&Secr3t!", "*Secr3t", "*Secr3t$", "@Secr3t", "%Secr3t", "`Secr3t", "|Secr3t",
		">Secr3t", "{Secr3t}", "[Secr3t]", "~", "null",
	} {
		for _, form := range []string{registry, inBraces} {
			got := refusal(fmt.Sprintf(form, password))
			if !strings.HasPrefix(got, "c.yaml:6: ") || !strings.Contains(got, "password: it needs quotes") ||
				strings.Contains(got, "Secr3t") {
				t.Errorf("%s: got %q", fmt.Sprintf(form, password), got)
			}
			quoted := parse(t, fmt.Sprintf(form, "'"+password+"'"))
			if got := quoted.Cluster.Registries["r.example"].Password; string(got) != password {
				t.Errorf("%s in quotes became %s", password, got)
			}
		}
	}
	for text, want := range map[string]string{
		fmt.Sprintf(registry, "#Secr3t"):                                 "needs quotes",
		fmt.Sprintf(registry, "a #Secr3t"):                               "needs quotes",
		fmt.Sprintf(inBraces, "a,Secr3t"):                                "password: it needs quotes",
		fmt.Sprintf(registry, "“Secr3t”"):                                "curly quotes",
		fmt.Sprintf(registry, "Secr3t\u00a0"):                            "invisible",
		fmt.Sprintf(registry, "|\n      Secr3t"):                         "line end",
		fmt.Sprintf(registry, `"a\tSecr3t"`):                             "control character",
		top + "httpProxy: {password:Secr3t}":                             "a colon and a space",
		top + "kubernetes: {files: {a: b,Secr3t}}":                       "needs quotes",
		top + "registries: {r: {mirrors: ['https://u:Secr3t%@mirror']}}": "not an http or https URL",
	} {
		if got := refusal(text); !strings.Contains(got, want) || strings.Contains(got, "Secr3t") {
			t.Errorf("%s: got %q, want %q", text, got, want)
		}
	}
	for _, password := range []string{"a # a comment", "!!str a", "&pw a\nhttpProxy: {password: *pw}", "&unused 'a'"} {
		if got := parse(t, fmt.Sprintf(registry, password)).Cluster.Registries["r.example"].Password; got != "a" {
			t.Errorf("%s became %s", password, got)
		}
	}
}

func TestWhatIsPastedFromAWebPageIsNamed(t *testing.T) {
	expect(t, []example{
		{"```yaml\n" + top + "```\n", "c.yaml:1: it is the fence"},
		{strings.Replace(top, " ", "\u00a0", 1), "c.yaml:1: it has a no-break space"},
		{top + "name:\u00a0lab\nslowdown: 2\n", "c.yaml:3: it has a no-break space"},
	})
}

func TestWhatCouldMeanTwoThingsIsRefused(t *testing.T) {
	const plugin = top + "kubernetes: {admission: {configuration: {PodSecurity: {a: %s}}}}"
	const audit = top + "kubernetes: {auditPolicy: {apiVersion: audit.k8s.io/v1, kind: Policy, rules: [%s]}}"
	expect(t, []example{
		{fmt.Sprintf(plugin, "010"), "drop the leading zero"},
		{fmt.Sprintf(plugin, "no"), "write true or false"},
		{fmt.Sprintf(plugin, "['no', '010', 10, 0.5, 0, true]"), ""},
		{fmt.Sprintf(audit, "{level: None, users: []}"), "leave it out to match everything"},
		{fmt.Sprintf(audit, "{level: None, user: [a]}"), `did you mean "users"`},
		{fmt.Sprintf(audit, "{level: Everything}"), "must be one of"},
		{fmt.Sprintf(audit, "{level: None, nonResourceURLs: [healthz]}"), "must begin with /"},
		{fmt.Sprintf(audit, "{level: None, omitManagedFields: yes, namespaces: ['', 010]}"), ""},
		{top + "sysctls: {vm.swappiness: 010}", "octal"},
		{top + "sysctls: {vm.overcommit_memory: true}", "1 or 0"},
		{top + "sysctls: {vm.swappiness: 0, net.ipv4.tcp_rmem: 4096 0x10 01}", ""},
		{top + "labels: !include labels.yaml", "tag"},
		{top + "time: {servers: []}", "cannot be switched off"},
		{nodeTop + "network: {nameservers: []}", "cannot be switched off"},
		{top + "time: {servers: [a]}\ngroups: {g: {time: {servers: []}}}", ""},
		{nodeTop + "taints:", "write [] to drop the cluster's list"},
		{top + "taints:\nlabels:\nmodules:\nkubernetes:\n  extraSANs:\n  kubelet:\nname: &n lab\n", ""},
	})
}

func TestNetworksThatCannotWorkAreRefused(t *testing.T) {
	link := func(fields string) string {
		return nodeTop + "network: {interfaces: [{match: {busPath: a}, " + fields + "}]}"
	}
	static := func(fields string) string { return link("addresses: [192.0.2.10/24], " + fields) }
	inCluster := func(field string) string { return strings.Replace(static(""), "---", field+"\n---", 1) }
	expect(t, []example{
		{static("gateway: 198.51.100.1"), ""},
		{static("gateway: 'fe80::1'"), ""},
		{link("addresses: [192.0.2.0/31], gateway: 192.0.2.1"), ""},
		{static("gateway: 192.0.2.1, routes: [{to: 0.0.0.0/0, metric: 900}]"), ""},
		{static("gateway: 192.0.2.255"), "broadcast"},
		{static("gateway: 192.0.2.0"), "the subnet 192.0.2.0/24 itself"},
		{static("gateway: 0.0.0.0"), "no router's address"},
		{static("gateway: 127.0.0.1"), "no router's address"},
		{static("gateway: 10.96.0.1"), "the cluster's range"},
		{static("gateway: '2001:db8::1', slaac: false"), "no address of the family"},
		{link("gateway: 192.0.2.1, dhcp: false"), "no address of the family"},
		{static("routes: [{to: 203.0.113.0/24, via: 192.0.2.10}]"), "via: 192.0.2.10 is the node's own"},
		{static("vlans: [{id: 2, gateway: 192.0.2.10}]"), "vlans[0].gateway: 192.0.2.10 is the node's own"},
		{static("gateway: 192.0.2.1, routes: [{to: 0.0.0.0/0, via: 192.0.2.2}]"), "same metric"},
		{static("mtu: 1500, vlans: [{id: 2, mtu: 9000}]"), "more than its link's 1500"},
		{link("addresses: [192.0.2.255/24]"), "broadcast"},
		{nodeTop + "network: {nameservers: [0.0.0.0]}", "no machine's address"},
		{nodeTop + "match: {mac: 'ff:ff:ff:ff:ff:ff'}", "no NIC has"},
		{inCluster("kubernetes: {virtualIP: 192.0.2.255}"), "broadcast"},
		{nodeTop + "match: {uuid: 4b65656c}", "not a UUID"},
		{top + "kubernetes: {podCIDRs: [224.0.0.0/16]}", "multicast"},
		{inCluster("network: {bonds: [{name: bond0, members: [{busPath: a}]}]}"), "used twice"},
	})
}

func TestValuesThatCannotWorkAreRefused(t *testing.T) {
	flag := func(text string) string { return top + "kubernetes: {extraArgs: {" + text + "}}" }
	const limits = top + "kubernetes: {kubelet: {imageGCHighThresholdPercent: 70, imageGCLowThresholdPercent: 60}}\n"
	expect(t, []example{
		{top + "time: {servers: [192.0.2.010]}", "without leading zeros"},
		{top + "kubernetes: {extraSANs: [192.0.2.300]}", "not an IP address"},
		{top + "logs: {syslog: 'udp://logs.example:99999'}", "from 1 to 65535"},
		{top + "registries: {'r.example:0': {}}", "from 1 to 65535"},
		{top + "registries: {r.example: {password: a}}", "no username"},
		{top + "httpProxy: {url: 'http://proxy', password: a}", "no username"},
		{top + "httpProxy: {except: [192.0.2.1-192.0.2.9]}", "not a host"},
		{flag("apiserver: {max-requests-inflight: -1}"), "must not be negative"},
		{flag("apiserver: {event-ttl: -1h}"), "must not be negative"},
		{flag("apiserver: {audit-log-format: yaml}"), "must be one of"},
		{flag("controllerManager: {concurrent-job-syncs: 0}"), "1 or more"},
		{flag("scheduler: {kube-api-burst: 5000000000}"), "out of range"},
		{flag("scheduler: {kube-api-qps: -1}"), ""},
		{nodeTop + "kubelet: {maxPods: 0}", "1 or more"},
		{nodeTop + "kubelet: {maxPods: 5000000000}", "out of range"},
		{nodeTop + "kubelet: {syncFrequency: 0s}", "more than 0"},
		{nodeTop + "kubelet: {systemReserved: {memory: 500m}}", "500Mi"},
		{nodeTop + "kubelet: {systemReserved: {memory: 1GB}}", "not a quantity"},
		{nodeTop + "kubelet: {evictionHard: {memory.availble: 1%}}", `did you mean "memory.available"`},
		{limits + "groups: {g: {kubelet: {imageGCHighThresholdPercent: 65}}}", ""},
		{limits + "groups: {g: {kubelet: {imageGCLowThresholdPercent: 75}}}", "c.yaml:4: groups.g.kubelet: imageGCLow"},
		{top + "registries: {r: {username: a}}\ngroups: {g: {registries: {r: {password: b}}}}", ""},
	})
}

func TestAMistypedClusterDocumentIsTheOnlyFault(t *testing.T) {
	got := refusal(strings.Replace(read(t, "testdata/rich.yaml"), "kind: Cluster", "kind: cluster", 1))
	if got != `c.yaml:1: unknown kind "cluster"; did you mean "Cluster"?` {
		t.Error(got)
	}
}
