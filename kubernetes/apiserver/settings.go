package apiserver

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/keelson-os/keelson/api/config"
	"github.com/keelson-os/keelson/base/pki"
	"github.com/keelson-os/keelson/kubernetes/kms"
	"github.com/keelson-os/keelson/services/cluster/kubecerts"
	"github.com/keelson-os/keelson/services/cluster/kubelink"
)

// podSecurity returns the Pod Security level of namespaces that have no label of their own.
func podSecurity() config.Object {
	return config.Object{
		"apiVersion": []byte(`"pod-security.admission.config.k8s.io/v1"`),
		"kind":       []byte(`"PodSecurityConfiguration"`),
		"defaults":   []byte(`{"enforce": "baseline", "warn": "baseline"}`),
		"exemptions": []byte(`{"namespaces": ["kube-system"]}`),
	}
}

// flags collects arguments. It leaves out those that are empty.
type flags struct {
	// writeFile stores a setting that upstream takes only as a file, and returns its path.
	writeFile func(name string, content []byte) (string, error)
	args      []string
	err       error
}

func (f *flags) set(name, value string) {
	if value != "" {
		f.args = append(f.args, "--"+name+"="+value)
	}
}

func (f *flags) file(name, content string) {
	if content != "" {
		path, err := f.writeFile(name, []byte(content))
		f.set(name, path)
		f.err = errors.Join(f.err, err)
	}
}

// configured returns the arguments that follow from the operator's fields.
func configured(
	node kubelink.Config, ownEtcd string, writeFile func(name string, content []byte) (string, error),
) ([]string, error) {
	f, c := &flags{writeFile: writeFile}, node.ControlPlane
	f.set("service-node-port-range", c.NodePortRange)
	for _, issuer := range c.ServiceAccountIssuers {
		f.set("service-account-issuer", issuer)
	}
	usualIssuer := "https://kubernetes.default.svc." + node.ClusterDomain
	if !slices.Contains(c.ServiceAccountIssuers, usualIssuer) {
		f.set("service-account-issuer", usualIssuer)
	}
	f.admission(c.Admission)
	f.file("encryption-provider-config", kms.Configuration)
	if policy, err := json.Marshal(c.AuditPolicy); err == nil && len(c.AuditPolicy) > 0 {
		f.file("audit-policy-file", string(policy))
	} else {
		f.file("audit-policy-file", auditPolicy)
	}
	if c.OIDC != nil {
		f.oidc(*c.OIDC)
	}
	f.etcd(node, ownEtcd)
	return f.args, f.err
}

func (f *flags) oidc(o config.OIDC) {
	f.set("oidc-issuer-url", o.Issuer)
	f.set("oidc-client-id", o.ClientID)
	f.file("oidc-ca-file", o.Authorities)
	f.set("oidc-username-claim", o.UsernameClaim)
	f.set("oidc-groups-claim", o.GroupsClaim)
	// Without a prefix, the provider could name Kubernetes' own users and groups.
	f.set("oidc-username-prefix", cmp.Or(o.UsernamePrefix, "oidc:"))
	if o.GroupsPrefix != "-" {
		f.set("oidc-groups-prefix", cmp.Or(o.GroupsPrefix, "oidc:"))
	}
}

func (f *flags) etcd(node kubelink.Config, ownEndpoint string) {
	if external := node.ControlPlane.Etcd; external != nil {
		f.set("etcd-servers", strings.Join(external.Endpoints, ","))
		f.file("etcd-cafile", external.Authorities)
		f.file("etcd-certfile", external.Certificate)
		f.file("etcd-keyfile", string(external.Key))
		return
	}
	f.set("etcd-servers", ownEndpoint)
	f.set("etcd-cafile", node.Credentials.Bundle(pki.Etcd))
	f.set("etcd-certfile", node.Credentials.Certificate(kubecerts.APIServerToEtcd))
	f.set("etcd-keyfile", node.Credentials.Certificate(kubecerts.APIServerToEtcd))
}

func (f *flags) admission(a config.Admission) {
	f.set("enable-admission-plugins", strings.Join(append([]string{"NodeRestriction"}, a.Enable...), ","))
	f.set("disable-admission-plugins", strings.Join(a.Disable, ","))
	type plugin struct {
		Name          string        `json:"name"`
		Configuration config.Object `json:"configuration"`
	}
	var plugins []plugin
	all := map[string]config.Object{"PodSecurity": podSecurity()}
	maps.Copy(all, a.Configuration)
	for _, name := range slices.Sorted(maps.Keys(all)) {
		plugins = append(plugins, plugin{name, all[name]})
	}
	list, err := json.Marshal(plugins)
	if err != nil {
		f.err = errors.Join(f.err, err)
		return
	}
	const document = `{"apiVersion": "apiserver.config.k8s.io/v1", "kind": "AdmissionConfiguration", "plugins": %s}`
	f.file("admission-control-config-file", fmt.Sprintf(document, list))
}
