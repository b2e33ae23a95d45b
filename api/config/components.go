package config

import (
	"crypto/tls"
	_ "embed" // for what is generated
	"encoding/json"
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"
)

// FilesDir is where a node keeps [Kubernetes.Files].
const FilesDir = "/run/keelson/files/"

// Admission configures the apiserver's admission plugins.
type Admission struct {
	// Plugins to run beside upstream's default ones and NodeRestriction.
	Enable []string `json:"enable,omitempty"`
	// Default plugins not to run.
	Disable []string `json:"disable,omitempty"`
	// A plugin's own configuration, with its `apiVersion` and `kind`, by the plugin's name.
	Configuration map[string]Object `json:"configuration,omitempty"`
}

// OIDC has the apiserver take an identity provider's tokens.
type OIDC struct {
	// The https URL of an OpenID provider whose tokens the apiserver accepts.
	Issuer string `json:"issuer"`
	// The audience that its tokens must have.
	ClientID string `json:"clientID"`
	// PEM certificates to trust for it, in place of the usual ones.
	Authorities string `json:"authorities,omitempty"`
	// The claim that names the user; `sub` by default.
	UsernameClaim string `json:"usernameClaim,omitempty"`
	// The prefix for the user's name; `oidc:` by default, and `-` for nothing.
	UsernamePrefix string `json:"usernamePrefix,omitempty"`
	// The claim that lists the user's groups.
	GroupsClaim string `json:"groupsClaim,omitempty"`
	// The prefix for each group; `oidc:` by default, and `-` for nothing.
	GroupsPrefix string `json:"groupsPrefix,omitempty"`
}

// ExtraArgs are flags, by their names without dashes.
type ExtraArgs struct {
	// Flags of kube-apiserver, by name. Each replaces Keelson's own value.
	APIServer map[string]string `json:"apiserver,omitempty"`
	// Flags of kube-controller-manager.
	ControllerManager map[string]string `json:"controllerManager,omitempty"`
	// Flags of kube-scheduler.
	Scheduler map[string]string `json:"scheduler,omitempty"`
	// Flags of the kubelet, for what its configuration has no field for.
	Kubelet map[string]string `json:"kubelet,omitempty"`
}

// Etcd is another etcd than the cluster's own.
type Etcd struct {
	// The URLs of an etcd that holds Kubernetes' objects.
	// It cannot be added or dropped once the cluster exists.
	Endpoints []string `json:"endpoints"`
	// PEM certificates to trust for it.
	Authorities string `json:"authorities,omitempty"`
	// The apiserver's certificate for it, in PEM.
	Certificate string `json:"certificate,omitempty"`
	Key         Secret `json:"key,omitempty"`
}

// KMS is a key service that protects Secrets, in place of the cluster key.
type KMS struct {
	// Where it serves Kubernetes' KMS v2 API: `https://HOST:PORT`, or `unix:///PATH`.
	// It cannot be added or dropped once the cluster exists.
	Endpoint string `json:"endpoint"`
	// PEM certificates to trust for it, in place of the usual ones.
	Authorities string `json:"authorities,omitempty"`
	// The apiserver's certificate for it, in PEM.
	Certificate string `json:"certificate,omitempty"`
	Key         Secret `json:"key,omitempty"`
}

// Upstream lists the names that the linked release of Kubernetes accepts.
type Upstream struct {
	// Flags has, for each field of [ExtraArgs], the type of each flag.
	// The type is "" for a flag that the operator may not set.
	Flags map[string]map[string]string `json:"flags"`
	// FeatureGates has the value of each gate that is locked, and nil for the others.
	FeatureGates     map[string]*bool `json:"featureGates"`
	AdmissionPlugins []string         `json:"admissionPlugins"`
}

//go:embed upstream.gen.json
var upstreamJSON []byte

func upstream() (u Upstream) {
	_ = json.Unmarshal(upstreamJSON, &u) // were it damaged, every name would be refused
	return u
}

// checkComponents checks the fields that configure Kubernetes' own components.
func (k *Kubernetes) checkComponents(fault faultFunc) {
	if k.ClusterDomain != "" {
		fault("clusterDomain", checkDomain(k.ClusterDomain))
	}
	if k.NodePortRange != "" {
		fault("nodePortRange", checkNodePorts(k.NodePortRange))
	}
	for i, issuer := range k.ServiceAccountIssuers {
		fault(itemPath("serviceAccountIssuers", i), checkURL(issuer, "https"))
	}
	if k.OIDC != nil {
		k.OIDC.check(fault.in("oidc"))
	}
	if k.Etcd != nil {
		k.Etcd.check(fault.in("etcd"))
	}
	if k.KMS != nil {
		k.KMS.check(fault.in("kms"))
	}
	if len(k.AuditPolicy) > 0 && !isAuditPolicy(k.AuditPolicy) {
		fault("auditPolicy", errors.New("it must have the apiVersion audit.k8s.io/v1, the kind Policy, and rules"))
	}
	for _, name := range sortedKeys(k.Files) {
		fault("files."+name, checkPattern(name, `\w[\w.-]{0,99}`, "a file's name, without a directory"))
	}
	k.checkKubelet(fault.in("kubelet"), k.Kubelet)
	k.checkUpstreamNames(fault)
}

func isAuditPolicy(o Object) bool {
	return string(o["apiVersion"]) == `"audit.k8s.io/v1"` && string(o["kind"]) == `"Policy"` && o["rules"] != nil
}

// checkUpstreamNames checks feature gates, admission plugins and flags against those of the linked Kubernetes.
func (k *Kubernetes) checkUpstreamNames(fault faultFunc) {
	plugins := len(k.Admission.Enable) + len(k.Admission.Disable) + len(k.Admission.Configuration)
	if len(k.FeatureGates) == 0 && plugins == 0 && k.ExtraArgs.isEmpty() {
		return // most boots are spared the decoding of the list
	}
	u := upstream()
	for _, gate := range sortedKeys(k.FeatureGates) {
		locked, known := u.FeatureGates[gate]
		switch {
		case !known:
			fault("featureGates."+gate, unknownName("feature gate", gate, sortedKeys(u.FeatureGates)))
		case locked != nil && *locked != k.FeatureGates[gate]:
			fault("featureGates."+gate, fmt.Errorf("this release of Kubernetes has locked it to %t", *locked))
		}
	}
	k.Admission.check(fault.in("admission"), u.AdmissionPlugins)
	args := k.ExtraArgs.byComponent()
	for _, component := range sortedKeys(args) {
		for _, flag := range sortedKeys(args[component]) {
			path := "extraArgs." + component + "." + flag
			fault(path, checkFlag(u.Flags[component], flag, args[component][flag]))
			fault(path, k.checkFiles(args[component][flag]))
		}
	}
}

func (o *OIDC) check(fault faultFunc) {
	fault("issuer", checkURL(o.Issuer, "https"))
	fault("clientID", checkPattern(o.ClientID, `.+`, "a client's ID"))
	fault("authorities", checkCAs(o.Authorities))
}

func (k *KMS) check(fault faultFunc) {
	if !strings.HasPrefix(k.Endpoint, "unix:///") {
		fault("endpoint", checkURL(k.Endpoint, "https"))
	}
	checkClient(fault, k.Authorities, k.Certificate, k.Key)
}

// checkNodePorts keeps the range clear of the node's own servers, whose traffic a Service would take.
func checkNodePorts(text string) error {
	first, last, _ := strings.Cut(text, "-")
	low, high, ok := portRange(first, last)
	if !ok {
		return fmt.Errorf("%q is not a range of ports such as 30000-32767", text)
	}
	for _, own := range []uint16{2380, 6443, 7443, 7444, 7445, 10250, 51821} {
		if low <= own && own <= high {
			return fmt.Errorf("it holds %d, which the node itself listens on", own)
		}
	}
	return nil
}

func (a Admission) check(fault faultFunc, plugins []string) {
	lists := map[string][]string{"enable": a.Enable, "disable": a.Disable, "configuration": sortedKeys(a.Configuration)}
	for field, names := range lists {
		for _, name := range names {
			switch {
			case !slices.Contains(plugins, name):
				fault(field+"."+name, unknownName("admission plugin", name, plugins))
			case field == "disable" && name == "NodeRestriction":
				fault(field, errors.New("NodeRestriction keeps one node from acting for another, and stays on"))
			case field == "disable" && slices.Contains(a.Enable, name):
				fault(field, fmt.Errorf("%s is enabled too", name))
			}
		}
	}
}

func checkFlag(flags map[string]string, name, value string) (err error) {
	kind, known := flags[name]
	switch {
	case !known:
		return unknownName("flag", name, sortedKeys(flags))
	case kind == "":
		return errors.New("the node sets this flag itself, or from another field, or has no use for it")
	case kind == "bool":
		_, err = strconv.ParseBool(value)
	case kind == "duration":
		_, err = time.ParseDuration(value)
	case isInteger(kind):
		_, err = strconv.ParseInt(value, 0, 64)
	case kind == "float32" || kind == "float64":
		_, err = strconv.ParseFloat(value, 64)
	}
	if err != nil {
		return fmt.Errorf("%q is no value of the type %s", value, kind)
	}
	return nil
}

// NamedFiles returns the names of the files that a text has the paths of.
func NamedFiles(text string) (names []string) {
	if strings.Contains(text, FilesDir) {
		for _, match := range regexp.MustCompile(FilesDir+`([\w.-]+)`).FindAllStringSubmatch(text, -1) {
			names = append(names, match[1])
		}
	}
	return names
}

func (k *Kubernetes) checkFiles(text string) error {
	for _, name := range NamedFiles(text) {
		if _, known := k.Files[name]; !known {
			return fmt.Errorf("kubernetes.files: %w", unknownName("file", name, sortedKeys(k.Files)))
		}
	}
	return nil
}

// checkKubelet refuses the fields that the node must control, and paths of files that the configuration lacks.
func (k *Kubernetes) checkKubelet(fault faultFunc, fields Object) {
	owned := []string{
		"authentication", "authorization", "address", "port", "readOnlyPort", "enableServer", "tlsCertFile",
		"tlsPrivateKeyFile", "rotateCertificates", "serverTLSBootstrap", "containerRuntimeEndpoint",
		"imageServiceEndpoint", "cgroupDriver", "clusterDomain", "featureGates", "logging", "podCIDR", "podLogsDir",
		"providerID", "registerNode", "registerWithTaints",
	}
	for _, name := range sortedKeys(fields) {
		fault(name, k.checkFiles(string(fields[name])))
		if slices.Contains(owned, name) {
			fault(name, errors.New("the node sets this field itself, or from another"))
		}
	}
}

func (e *Etcd) check(fault faultFunc) {
	if len(e.Endpoints) == 0 {
		fault("", errors.New("it has no endpoints"))
	}
	for i, endpoint := range e.Endpoints {
		fault(itemPath("endpoints", i), checkURL(endpoint, "https", "http"))
	}
	checkClient(fault, e.Authorities, e.Certificate, e.Key)
}

// checkClient checks the TLS settings with which the apiserver calls another service.
func checkClient(fault faultFunc, cas, certificate string, key Secret) {
	fault("authorities", checkCAs(cas))
	if certificate == "" && key == "" || key.Hidden() {
		return
	}
	if _, err := tls.X509KeyPair([]byte(certificate), []byte(key)); err != nil {
		fault("key", fmt.Errorf("it and the certificate are no pair: %w", err))
	}
}
