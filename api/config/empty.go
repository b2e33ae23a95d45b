package config

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	"go.yaml.in/yaml/v3"
)

// The types cannot tell "", [] and 0 from a field that is left out, so each would get the default. A new file
// may therefore have them only in the fields that are listed here, where they mean just what they say.
var (
	// mayBeBlank may be empty, or have no value at all.
	mayBeBlank = []string{
		"labels.*", "taints[].value", "backups.s3.folder", "metrics.from", "addons", "addons[].needs",
		"addons[].valuesFiles", "addons[].namespaceLabels.*", "kernelArguments",
		"taints", "modules", "disks", "firewall.allow", "firewall.forward", "httpProxy.except", "registries.*.mirrors",
		"network.interfaces", "network.interfaces[].routes", "network.interfaces[].vlans",
		"network.interfaces[].vlans[].routes",
		"network.bonds", "network.bonds[].routes", "network.bonds[].vlans", "network.bonds[].vlans[].routes",
		"network.bridges", "network.bridges[].routes", "network.bridges[].vlans", "network.bridges[].vlans[].routes",
		"kubernetes.extraSANs", "kubernetes.loadBalancerCIDRs", "kubernetes.admission.enable",
		"kubernetes.admission.disable", "kubernetes.auditPolicy.metadata.creationTimestamp",
	}
	// mayBeEmpty may be "" or [], if that is written out.
	mayBeEmpty = []string{
		"addons[].manifest",
		"externalAddresses",
		"kubernetes.files.*",
		"kubernetes.extraArgs.apiserver.*",
		"kubernetes.extraArgs.controllerManager.*",
		"kubernetes.extraArgs.scheduler.*",
		"kubernetes.extraArgs.kubelet.*",
		"network.interfaces[].addresses",
		"network.interfaces[].vlans[].addresses",
		"network.bonds[].addresses",
		"network.bonds[].vlans[].addresses",
		"network.bridges[].addresses",
		"network.bridges[].vlans[].addresses",
		"kubernetes.auditPolicy.omitStages",
		"kubernetes.auditPolicy.rules[].omitStages",
		"time.servers",
		"network.nameservers",
		"network.search", // see checkOverrides
	}
	// needContent are the mappings that stand for a default, or for nothing, when they are empty.
	needContent = []string{
		"match", "backups.s3", "kubernetes.oidc", "kubernetes.etcd", "kubernetes.kms", "kubernetes.auditPolicy",
		"kubelet.evictionHard",
	}
)

// checkEmpty refuses a value that would count as not set, or as more than it says.
func checkEmpty(n *yaml.Node, s *schemaNode) error {
	null := isNull(n)
	empty := len(n.Content) == 0 && strings.TrimSpace(n.Value) == ""
	isEntry := strings.HasSuffix(s.field, "[]")
	switch {
	case s.keepsNull:
		return nil
	case !null && !empty:
		return checkZero(n, s)
	case null && n.Value != "" && s.Type == "string":
		return needsQuotes("YAML takes ~ and null for no value; if none is meant, leave the field out")
	case null && isEntry:
		return errors.New("this entry of the list is empty")
	case s.Type == "object" && !slices.Contains(needContent, s.field):
		return nil
	case null && s.Type == "array" && s.layered && !strings.Contains(s.field, "[]") && mayBeNone(s):
		return errors.New("it has no value; write [] to drop the cluster's list, or leave it out to keep that")
	case slices.Contains(mayBeBlank, s.field):
		return nil
	case !null && mayBeNone(s):
		return nil
	case null && s.WriteOnly:
		return errors.New("it has no value; one that begins with # needs quotes ('...')")
	case isEntry:
		return errors.New("this entry of the list is empty")
	}
	return fmt.Errorf("it is empty; %s", adviceForEmpty(s.field))
}

// mayBeNone reports whether a written-out "" or [] is taken.
func mayBeNone(s *schemaNode) bool {
	switch {
	case slices.Contains(mayBeBlank, s.field) || slices.Contains(mayBeEmpty, s.field):
		return true
	case s.Type == "array" && strings.HasPrefix(s.field, "kubernetes.auditPolicy."): // there [] matches everything
		return false
	}
	return s.isUpstream() && !slices.Contains(needContent, s.field)
}

func adviceForEmpty(field string) string {
	switch {
	case field == "firewall.allow[].from", field == "firewall.forward[].from":
		return "name who may connect, or leave it out to mean anywhere"
	case field == "kubelet.evictionHard":
		return "leave it out for the default thresholds, or switch each off with 0%"
	case strings.HasPrefix(field, "kubernetes.oidc.") && strings.HasSuffix(field, "Prefix"):
		return `write "-" for no prefix, or leave it out for "oidc:"`
	case strings.HasPrefix(field, "kubernetes.auditPolicy.rules[].") && !strings.HasSuffix(field, ".level"):
		return "give it a value, or leave it out to match everything"
	}
	return "give it a value, or leave it out"
}

func checkZero(n *yaml.Node, s *schemaNode) error {
	if s.isUpstream() || n.Kind != yaml.ScalarNode || s.Type != "integer" && s.Format != "go-duration" {
		return nil
	}
	value, _ := decodeScalar(n, s) // the decoder reports other faults
	if string(value) != "0" && string(value) != `"0s"` {
		return nil
	}
	return fmt.Errorf("is 0, and must be %s", adviceForZero(s.field[strings.LastIndex(s.field, ".")+1:]))
}

func adviceForZero(name string) string {
	switch name {
	case "keep":
		return `from 1 to 1000; to take no backups, write "off: true"`
	case "every":
		return `from 10s to 30d; to take no backups, write "off: true"`
	case "leafLifetime":
		return "from 10m to 365d"
	case "slowdown":
		return "from 1 to 20"
	case "quotaMiB":
		return "from 16 to 8192"
	case "id":
		return "from 1 to 4094"
	case "mtu":
		return "from 1280 to 65535; leave it out for the link's own"
	}
	return "1 or more; leave it out for the default"
}
