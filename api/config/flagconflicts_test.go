package config_test

import (
	"fmt"
	"strings"
	"testing"

	"github.com/keelson-os/keelson/api/config"
)

const (
	fileF      = config.FilesDir + "f"
	ownKMS     = `{kms: {apiVersion: v2, name: keelson, endpoint: "` + config.KMSEndpoint + `"}}`
	aesKey     = `{aescbc: {keys: [{name: one, secret: planted-key}]}}`
	otherAES   = `{aescbc: {keys: [{name: one, secret: planted-other}]}}`
	noProvider = `{identity: {}}`
)

// withFlags returns a configuration with a component's flags, and the files f and g.
func withFlags(component, flags string, files ...string) string {
	text := top + fmt.Sprintf("kubernetes:\n  extraArgs: {%s: {%s}}\n", component, flags)
	if len(files) > 0 {
		text += "  files:\n"
	}
	for i, content := range files {
		text += fmt.Sprintf("    %c: %q\n", 'f'+i, content)
	}
	return text
}

func apiserverFlags(flags string, files ...string) string {
	return withFlags("apiserver", flags, files...)
}

func TestAFlagMustNameAFileThatANodeHas(t *testing.T) {
	const absent, hook = "put its content in kubernetes.files", "audit-webhook-config-file: " + fileF
	var examples []example
	for component, flags := range map[string]string{
		"apiserver": `audit-policy-file audit-webhook-config-file authentication-config authorization-config
			authentication-token-webhook-config-file egress-selector-config-file encryption-provider-config peer-ca-file
			service-account-key-file tls-sni-cert-key token-auth-file tracing-config-file`,
		"controllerManager": "cloud-config pv-recycler-pod-template-filepath-nfs",
		"scheduler":         "config",
		"kubelet":           "image-credential-provider-config",
	} {
		for flag := range strings.FieldsSeq(flags) {
			examples = append(examples, example{withFlags(component, flag+": /etc/kubernetes/f"), absent})
		}
	}
	expect(t, append(examples, []example{
		{apiserverFlags("token-auth-file: f", "x"), absent},
		{apiserverFlags("token-auth-file: "+config.FilesDir+"f/../../f", "x"), absent},
		{apiserverFlags("token-auth-file: "+fileF, "x"), ""},
		{apiserverFlags("tls-sni-cert-key: '"+fileF+",/key:a.example'", "x"), absent},
		{apiserverFlags("tls-sni-cert-key: '"+fileF+","+fileF+":a.example'", "x"), ""},
		{apiserverFlags("peer-ca-file: /run/keelson/kubernetes/kubernetes-ca.pem"), ""},
		{apiserverFlags("audit-log-path: /etc/audit.log"), "under /var"},
		{apiserverFlags("audit-log-path: /var/log/audit.log"), ""},
		{apiserverFlags("audit-log-path: '-'"), ""},
		{apiserverFlags(hook, "clusters: [{cluster: {certificate-authority: /etc/kubernetes/ca.crt}}]"), absent},
		{apiserverFlags(hook, "users: [{user: {tokenFile: g}}]"), `unknown file "g"`},
		{apiserverFlags(hook, "users: [{user: {tokenFile: g}}]", "token"), ""},
		{apiserverFlags(hook, "users: {"), "is not YAML"},
		{apiserverFlags(hook, "(hidden 1a2b3c4d5e6f)"), ""},
		{withFlags("kubelet", "image-credential-provider-bin-dir: bin"), "absolute"},
		{withFlags("kubelet", "image-credential-provider-config: "+fileF, "x"), "it needs image-credential"},
	}...))
}

func TestAFlagMustNotConflictWithKeelsonsOwn(t *testing.T) {
	const byFile, authn = "authorization-config: " + fileF, "authentication-config: " + fileF
	const own = "authorizers: [{type: Node, name: node}, {type: RBAC, name: rbac}"
	webhook := func(info string) string { return own + ", {type: Webhook, webhook: {connectionInfo: {" + info + "}}}]" }
	manager := func(flags string) string { return withFlags("controllerManager", flags, "x") }
	expect(t, []example{
		{apiserverFlags(byFile, own+"]"), ""},
		{apiserverFlags(byFile, "authorizers: [{type: RBAC, name: rbac}]"), "Node and RBAC"},
		{apiserverFlags(byFile, own+", {type: AlwaysAllow}]"), "an admin of every"},
		{apiserverFlags(byFile+", authorization-mode: 'Node,RBAC'", own+"]"), "beside authorization-config"},
		{apiserverFlags(byFile, webhook("type: InClusterConfig")), "is no pod"},
		{apiserverFlags(byFile, webhook("type: KubeConfigFile, kubeConfigFile: /etc/g")), "has no file"},
		{apiserverFlags(byFile, webhook("type: KubeConfigFile, kubeConfigFile: "+config.FilesDir+"g"), "{}"), ""},
		{apiserverFlags("authorization-mode: RBAC"), "Node and RBAC"},
		{apiserverFlags("authorization-mode: 'Node,RBAC,Webhook'"), "needs authorization-webhook-config-file"},
		{apiserverFlags("authorization-webhook-config-file: "+fileF, "{}"), "Node,RBAC,Webhook"},
		{apiserverFlags("authorization-mode: 'Node,RBAC,ABAC', authorization-policy-file: "+fileF, "{}"), ""},
		{apiserverFlags(authn, "anonymous: {enabled: true}"), ""},
		{apiserverFlags(authn+", anonymous-auth: true", "anonymous: {enabled: true}"), `that has "anonymous"`},
		{apiserverFlags(authn+", anonymous-auth: true", "jwt: []"), ""},
		{apiserverFlags(authn, "{}") + "  oidc: {issuer: 'https://id.example', clientID: a}", "beside kubernetes.oidc"},
		{apiserverFlags(authn+", oidc-client-id: a", "{}"), "beside authentication-config"},
		{apiserverFlags("oidc-signing-algs: ES256"), "no identity provider"},
		{apiserverFlags("oidc-issuer-url: 'https://id.example', oidc-client-id: a"), ""},
		{apiserverFlags("kubelet-preferred-address-types: ExternalIP"), "must keep InternalIP"},
		{apiserverFlags("kubelet-preferred-address-types: 'InternalIP,ExternalIP,Hostname'"), ""},
		{apiserverFlags("requestheader-uid-headers: X-Id"), "must keep X-Remote-Uid"},
		{apiserverFlags("runtime-config: 'api/alpha=false,api/all=false'"), "api/all=false switches off"},
		{apiserverFlags("runtime-config: discovery.k8s.io/v1/endpointslices=false"), "switches off"},
		{apiserverFlags("runtime-config: 'api/all=true,api/beta=false'"), ""},
		{apiserverFlags("kubernetes-service-node-port: 443"), "not in nodePortRange"},
		{apiserverFlags("kubernetes-service-node-port: 30443"), ""},
		{apiserverFlags("service-account-max-token-expiration: 10m"), "1h or more"},
		{apiserverFlags("service-account-jwks-uri: 'http://a.example'"), "begins with https"},
		{apiserverFlags("emulation-forward-compatible: true"), "does not offer"},
		{manager("cluster-signing-kubelet-serving-cert-file: " + fileF), "certs rotate --authority"},
		{manager("controllers: tokencleaner"), "keeps the default"},
		{manager("controllers: '*,-nodelifecycle'"), "keeps the default"},
		{manager("controllers: '*,tokencleaner,-ttl'"), ""},
		{manager("cloud-provider: aws"), "no cloud is built in"},
		{manager("node-cidr-mask-size: 25"), "would do nothing"},
		{withFlags("kubelet", "node-labels: node-role.kubernetes.io/db=a"), `under "labels"`},
	})
}

// encrypting returns a configuration whose file has providers for Secrets and, if given, for other resources.
func encrypting(secrets string, more ...string) string {
	file := "resources: [{resources: [secrets], providers: [" + secrets + "]}"
	if len(more) > 0 {
		file += ", {resources: ['" + more[0] + "'], providers: [" + strings.Join(more[1:], ", ") + "]}"
	}
	return apiserverFlags("encryption-provider-config: "+fileF, file+"]")
}

func TestAnEncryptionFileMustKeepKeelsonsProviderForSecrets(t *testing.T) {
	expect(t, []example{
		{encrypting(aesKey + ", " + noProvider), "stored Secrets unreadable"},
		{apiserverFlags("encryption-provider-config: ''"), "stored Secrets unreadable"},
		{encrypting(strings.Replace(ownKMS, "kms.sock", "other", 1)), "and the endpoint"},
		{encrypting(ownKMS, "configmaps", ownKMS), "only for secrets"},
		{encrypting(ownKMS, "configmaps", aesKey, noProvider), ""},
		{encrypting(aesKey + ", " + ownKMS), ""},
	})
}

func TestEncryptionChangesOnlyInStepsThatLoseNothing(t *testing.T) {
	const unreadable, early = "would be unreadable", "in a second change"
	ownFirst, aesFirst := encrypting(ownKMS+", "+aesKey), encrypting(aesKey+", "+ownKMS)
	for i, c := range []struct{ from, to, want string }{
		{top, top, ""},
		{top, aesFirst, early},
		{top, ownFirst, ""},
		{ownFirst, aesFirst, ""},
		{aesFirst, top, unreadable},
		{aesFirst, encrypting(otherAES + ", " + ownKMS), unreadable},
		{ownFirst, top, ""},
		{top, encrypting(ownKMS, "configmaps", aesKey), unreadable},
		{top, encrypting(ownKMS, "*.*", aesKey, noProvider), early},
		{top, encrypting(ownKMS, "*.*", noProvider, aesKey), ""},
		{encrypting(ownKMS, "*.*", noProvider, aesKey), encrypting(ownKMS, "configmaps", aesKey, noProvider), ""},
		{encrypting(ownKMS, "*.apps", aesKey), encrypting(ownKMS, "deployments.apps", aesKey), unreadable},
	} {
		from, to := parse(t, c.from).Cluster, parse(t, c.to).Cluster
		got := ""
		if err := to.CheckChange(&from); err != nil {
			got = err.Error()
		}
		if (got == "") != (c.want == "") || !strings.Contains(got, c.want) || strings.Contains(got, "planted") {
			t.Errorf("change %d: got %q, want %q", i, got, c.want)
		}
	}
}
