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
	// The https URL of an OpenID provider whose tokens the apiserver takes.
	Issuer string `json:"issuer"`
	// The audience that they must have.
	ClientID string `json:"clientID"`
	// PEM certificates to trust for it, in place of the usual ones.
	Authorities string `json:"authorities,omitempty"`
	// The claim that names the user; `sub` by default.
	UsernameClaim string `json:"usernameClaim,omitempty"`
	// Put before that name; `oidc:` by default, and `-` for nothing.
	UsernamePrefix string `json:"usernamePrefix,omitempty"`
	// The claim that lists the user's groups.
	GroupsClaim string `json:"groupsClaim,omitempty"`
	// Put before each; `oidc:` by default, and `-` for nothing.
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
	// The URLs of an etcd that holds Kubernetes' objects. Whether there is one is fixed.
	Endpoints []string `json:"endpoints"`
	// PEM certificates to trust for it.
	Authorities string `json:"authorities,omitempty"`
	// The apiserver's certificate for it, in PEM.
	Certificate string `json:"certificate,omitempty"`
	Key         Secret `json:"key,omitempty"`
}

// KMS is a key service that protects Secrets, in place of the cluster key.
type KMS struct {
	// Where it serves Kubernetes' KMS v2 API: `https://HOST:PORT`, or `unix:///PATH`. Whether there is one is fixed.
	Endpoint string `json:"endpoint"`
	// PEM certificates to trust for it, in place of the usual ones.
	Authorities string `json:"authorities,omitempty"`
	// The apiserver's certificate for it, in PEM.
	Certificate string `json:"certificate,omitempty"`
	Key         Secret `json:"key,omitempty"`
}

// Upstream is what the linked release of Kubernetes takes.
type Upstream struct {
	// Flags has, for each field of [ExtraArgs], the type of each flag. It is "" for one that is not the operator's to set.
	Flags map[string]map[string]string `json:"flags"`
	// FeatureGates has the only value of each that is locked, and nil for the others.
	FeatureGates     map[string]*bool `json:"featureGates"`
	AdmissionPlugins []string         `json:"admissionPlugins"`
}

//go:embed upstream.gen.json
var upstreamJSON []byte

func upstream() (u Upstream) {
	_ = json.Unmarshal(upstreamJSON, &u) // were it damaged, every name would be refused
	return u
}

func (k *Kubernetes) checkComponents(fault faults) {
	if k.ClusterDomain != "" {
		fault("clusterDomain", checkDomain(k.ClusterDomain))
	}
	if k.NodePortRange != "" {
		fault("nodePortRange", checkNodePorts(k.NodePortRange))
	}
	for i, issuer := range k.ServiceAccountIssuers {
		fault(item("serviceAccountIssuers", i), checkURL(issuer, "https"))
	}
	if o := k.OIDC; o != nil {
		fault("oidc.issuer", checkURL(o.Issuer, "https"))
		fault("oidc.clientID", matches(o.ClientID, `.+`, "a client's ID"))
		fault("oidc.authorities", checkAuthorities(o.Authorities))
	}
	if k.Etcd != nil {
		k.Etcd.check(fault.in("etcd"))
	}
	if k.KMS != nil {
		if !strings.HasPrefix(k.KMS.Endpoint, "unix:///") {
			fault("kms.endpoint", checkURL(k.KMS.Endpoint, "https"))
		}
		checkClient(fault.in("kms"), k.KMS.Authorities, k.KMS.Certificate, k.KMS.Key)
	}
	if p := k.AuditPolicy; len(p) > 0 &&
		(string(p["apiVersion"]) != `"audit.k8s.io/v1"` || string(p["kind"]) != `"Policy"` || p["rules"] == nil) {
		fault("auditPolicy", errors.New("it must have the apiVersion audit.k8s.io/v1, the kind Policy, and rules"))
	}
	for _, name := range keys(k.Files) {
		fault("files."+name, matches(name, `\w[\w.-]{0,99}`, "a file's name, without a folder"))
	}
	k.checkKubelet(fault.in("kubelet"), k.Kubelet)
	a, args := k.Admission, k.ExtraArgs.byComponent()
	if len(k.FeatureGates)+len(a.Enable)+len(a.Disable)+len(a.Configuration) == 0 &&
		string(encode(k.ExtraArgs)) == "{}" {
		return
	}
	u := upstream()
	for _, gate := range keys(k.FeatureGates) {
		if only, known := u.FeatureGates[gate]; !known {
			fault("featureGates."+gate, unknown("feature gate", gate, keys(u.FeatureGates)))
		} else if only != nil && *only != k.FeatureGates[gate] {
			fault("featureGates."+gate, fmt.Errorf("this release of Kubernetes has locked it to %t", *only))
		}
	}
	a.check(fault.in("admission"), u.AdmissionPlugins)
	for _, component := range keys(args) {
		for _, flag := range keys(args[component]) {
			path := "extraArgs." + component + "." + flag
			fault(path, checkFlag(u.Flags[component], flag, args[component][flag]))
			fault(path, k.checkFiles(args[component][flag]))
		}
	}
}

// checkNodePorts keeps the range clear of the node's own servers, whose traffic a Service would take.
func checkNodePorts(text string) error {
	first, last, _ := strings.Cut(text, "-")
	low, err1 := strconv.ParseUint(first, 10, 16)
	high, err2 := strconv.ParseUint(last, 10, 16)
	if err1 != nil || err2 != nil || low == 0 || low > high {
		return fmt.Errorf("%q is not a range of ports such as 30000-32767", text)
	}
	for _, own := range []uint64{2380, 6443, 7443, 7444, 7445, 10250, 51821} {
		if low <= own && own <= high {
			return fmt.Errorf("it holds %d, which the node itself listens on", own)
		}
	}
	return nil
}

func (a Admission) check(fault faults, plugins []string) {
	for field, names := range map[string][]string{"enable": a.Enable, "disable": a.Disable, "configuration": keys(a.Configuration)} {
		for _, name := range names {
			switch {
			case !slices.Contains(plugins, name):
				fault(field+"."+name, unknown("admission plugin", name, plugins))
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
		return unknown("flag", name, keys(flags))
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
			return fmt.Errorf("kubernetes.files: %w", unknown("file", name, keys(k.Files)))
		}
	}
	return nil
}

func (k *Kubernetes) checkKubelet(fault faults, fields Object) {
	const owned = `authentication authorization address port readOnlyPort enableServer tlsCertFile tlsPrivateKeyFile rotateCertificates serverTLSBootstrap
		containerRuntimeEndpoint imageServiceEndpoint cgroupDriver clusterDomain featureGates logging podCIDR podLogsDir providerID registerNode registerWithTaints`
	for _, name := range keys(fields) {
		if fault(name, k.checkFiles(string(fields[name]))); slices.Contains(strings.Fields(owned), name) {
			fault(name, errors.New("the node sets this field itself, or from another"))
		}
	}
}

func (e *Etcd) check(fault faults) {
	if len(e.Endpoints) == 0 {
		fault("", errors.New("it has no endpoints"))
	}
	for i, endpoint := range e.Endpoints {
		fault(item("endpoints", i), checkURL(endpoint, "https", "http"))
	}
	checkClient(fault, e.Authorities, e.Certificate, e.Key)
}

func checkClient(fault faults, authorities, certificate string, key Secret) {
	fault("authorities", checkAuthorities(authorities))
	if _, err := tls.X509KeyPair(
		[]byte(certificate),
		[]byte(key),
	); err != nil && certificate+string(key) != "" &&
		!key.Hidden() {
		fault("key", fmt.Errorf("it and the certificate are no pair: %w", err))
	}
}
