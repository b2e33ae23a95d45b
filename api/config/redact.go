package config

import (
	"bytes"
	"encoding/json"
	"net/url"
	"reflect"
	"regexp"
	"slices"
	"strings"
)

// redacted stands for any text that is not shown. Like a [Mark], it cannot be applied.
const redacted = "(hidden)"

// Redacted returns a copy that has only what is known not to be secret. It is for those who may not read every
// Secret of the cluster: a password can stand in any add-on's env, in a flag, or in a URL's path.
func (f *File) Redacted() *File {
	f = f.Clone()
	for i, a := range f.Cluster.Addons {
		f.Cluster.Addons[i].Manifest = Outline(objectNames([]Addon{a}))
	}
	args := f.Cluster.Kubernetes.ExtraArgs
	args.each(func(component, name, kind, value string) {
		if !isPlainFlag(kind, value) {
			args.byComponent()[component][name] = redacted
		}
	})
	redact(reflect.ValueOf(f).Elem(), "")
	return f
}

// Outline returns the manifest that [File.Redacted] gives an add-on with these objects. It only names them.
func Outline(objects []ObjectName) string {
	var text strings.Builder
	for _, name := range objects {
		text.WriteString("# " + strings.Join(strings.Fields(name.Kind+" "+name.Name), " ") + "\n")
	}
	return text.String() + "---\n" + redacted + "\n"
}

// isPlainFlag reports whether a flag's value is a switch, a number, a time, or the path of one of the files.
func isPlainFlag(kind, value string) bool {
	_, isNumber := flagNumber(kind, value)
	return isNumber || kind == "bool" || regexp.MustCompile(`^`+FilesDir+`[\w.-]+$`).MatchString(value)
}

// Secrets returns the values of the flags that may be secret.
func (e ExtraArgs) Secrets() (all []Secret) {
	e.each(func(_, _, kind, value string) {
		if !isPlainFlag(kind, value) {
			all = append(all, Secret(value))
		}
	})
	return all
}

// isShown reports whether a field holds no secret, by its struct and its name. A new field is hidden until it is
// listed here. One that holds structs says nothing of their fields.
func isShown(field string) bool {
	return slices.Contains(strings.Fields(`
		Cluster.APIVersion Cluster.Kind Cluster.Name Cluster.Endpoint Metrics.From Time.Servers
		Node.APIVersion Node.Kind Node.Name Node.Roles Node.Group Node.ProviderID Node.ExternalAddresses
		Machine.MAC Machine.Serial Machine.UUID
		Host.Labels Host.CloudProvider Host.Sysctls Host.Modules Taint.Key Taint.Value Taint.Effect HTTPProxy.Except
		Host.KernelArguments Host.ModuleParameters
		Rule.Protocol Rule.Ports Rule.From Forward.From Forward.To Firewall.MetadataNamespaces
		Network.Nameservers Network.Search Card.MAC Card.BusPath Bond.Name Bond.Mode
		Card.Name Card.Driver Bond.LACPRate Bond.HashPolicy Bridge.Name
		Addressing.Addresses Addressing.Gateway Route.To Route.Via
		Disk.Name Disk.Use DiskMatch.Serial DiskMatch.WWN DiskMatch.Model DiskMatch.Size
		Kubernetes.PodCIDRs Kubernetes.ServiceCIDRs Kubernetes.PodNetwork Kubernetes.NodeSubnet Kubernetes.VirtualIP
		Kubernetes.ExtraSANs Kubernetes.LoadBalancerCIDRs Kubernetes.ClusterDomain Kubernetes.NodePortRange
		Kubernetes.ServiceAccountIssuers Admission.Enable Admission.Disable
		Kubernetes.StubDomains Kubernetes.StaticHosts
		OIDC.Issuer OIDC.ClientID OIDC.UsernameClaim OIDC.UsernamePrefix OIDC.GroupsClaim OIDC.GroupsPrefix
		S3.Bucket S3.Folder S3.Region Addon.Name Addon.Needs
		Addon.Manifest ExtraArgs.APIServer ExtraArgs.ControllerManager ExtraArgs.Scheduler ExtraArgs.Kubelet
	`), field) // Redacted has dealt with those of the last line already
}

// redact hides all text below a value that is not known to be public. field is the one that holds the value.
func redact(v reflect.Value, field string) {
	switch {
	case v.Type() == reflect.TypeFor[Object]():
		for _, key := range v.MapKeys() {
			v.SetMapIndex(key, reflect.ValueOf(redactJSON(key.String(), v.MapIndex(key).Bytes())))
		}
	case v.Kind() == reflect.Pointer && !v.IsNil():
		redact(v.Elem(), field)
	case v.Kind() == reflect.Struct:
		for member, content := range v.Fields() {
			if member.IsExported() {
				redact(content, v.Type().Name()+"."+member.Name)
			}
		}
	case v.Kind() == reflect.Slice:
		for i := range v.Len() {
			redact(v.Index(i), field)
		}
	case v.Kind() == reflect.Map:
		for _, key := range v.MapKeys() {
			content := reflect.New(v.Type().Elem()).Elem()
			content.Set(v.MapIndex(key))
			redact(content, field)
			v.SetMapIndex(key, content)
		}
	case v.Kind() == reflect.String && v.String() != "" && !isShown(field):
		v.SetString(redactText(v.String(), field))
	}
}

// redactText hides a text, except for the scheme and the host of a field that is a URL.
func redactText(text, field string) string {
	addresses := []string{
		"Registry.Mirrors",
		"HTTPProxy.URL",
		"Logs.Syslog",
		"Logs.OTLP",
		"S3.Endpoint",
		"Etcd.Endpoints",
		"KMS.Endpoint",
	}
	u, err := url.Parse(text)
	if err != nil || u.Host == "" || strings.Contains(text, "@") || !slices.Contains(addresses, field) {
		return redacted
	}
	origin := u.Scheme + "://" + u.Host
	if strings.TrimSuffix(text, "/") == origin {
		return text
	}
	return origin + "/" + redacted
}

// redactJSON hides the text in a field that is upstream's to define, but for quantities, times and names of kinds.
func redactJSON(key string, data json.RawMessage) json.RawMessage {
	var (
		fields Object
		items  []json.RawMessage
		text   string
	)
	switch {
	case bytes.Equal(data, []byte("null")):
	case json.Unmarshal(data, &fields) == nil:
		for name, value := range fields {
			fields[name] = redactJSON(name, value)
		}
		return toJSON(fields)
	case json.Unmarshal(data, &items) == nil:
		for i, value := range items {
			items[i] = redactJSON(key, value)
		}
		return toJSON(items)
	case json.Unmarshal(data, &text) == nil:
		quantity := regexp.MustCompile(`^(\d{1,5}(\.\d+)?([KMGT]i?|[kmsh%]|ms)){1,3}$|^\d{0,4}$`)
		if key != "apiVersion" && key != "kind" && !quantity.MatchString(text) {
			return toJSON(redacted)
		}
	}
	return data
}
