package config

import (
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strings"

	"sigs.k8s.io/yaml"
)

// An authorizationFile has those fields of upstream's AuthorizationConfiguration that Keelson cares about.
type authorizationFile struct {
	Authorizers []struct {
		Type    string
		Webhook *struct {
			ConnectionInfo struct{ Type, KubeConfigFile string }
		}
	}
}

// checkAuthorization lets an operator add authorizers, by flags or by a file, but drop none of Keelson's.
func (k *Kubernetes) checkAuthorization(fault faultFunc) {
	flags := k.ExtraArgs.APIServer
	if file := flags["authorization-config"]; file != "" {
		for _, name := range sortedKeys(flags) {
			if name != "authorization-config" && strings.HasPrefix(name, "authorization-") {
				fault(name, errors.New("it cannot be set beside authorization-config; say it in that file"))
			}
		}
		fault("authorization-config", k.checkAuthorizationFile(file))
		return
	}
	value, set := flags["authorization-mode"]
	if Secret(value).Hidden() {
		return
	}
	modes := items(value)
	if set {
		fault("authorization-mode", checkAuthorizers(modes))
	}
	files := map[string]string{"Webhook": "authorization-webhook-config-file", "ABAC": "authorization-policy-file"}
	for _, mode := range sortedKeys(files) {
		switch flag := files[mode]; {
		case slices.Contains(modes, mode) && flags[flag] == "":
			fault("authorization-mode", fmt.Errorf("%s needs %s", mode, flag))
		case !slices.Contains(modes, mode) && flags[flag] != "":
			fault(flag, fmt.Errorf(`it needs "authorization-mode: Node,RBAC,%s"`, mode))
		}
	}
}

func (k *Kubernetes) checkAuthorizationFile(file string) error {
	content, known, err := readFile[authorizationFile](k, file)
	if !known {
		return err
	}
	var types []string
	for _, a := range content.Authorizers {
		types = append(types, a.Type)
		if a.Webhook == nil {
			continue
		}
		if a.Webhook.ConnectionInfo.Type != "KubeConfigFile" {
			return errors.New("a webhook's connectionInfo must have the type KubeConfigFile: the apiserver is no pod")
		}
		if err := k.checkKubeconfig(a.Webhook.ConnectionInfo.KubeConfigFile); err != nil {
			return fmt.Errorf("a webhook's kubeConfigFile: %w", err)
		}
	}
	return checkAuthorizers(types)
}

func checkAuthorizers(types []string) error {
	if !slices.Contains(types, "Node") || !slices.Contains(types, "RBAC") {
		return errors.New("it must have the authorizers Node and RBAC, from which nodes and users have their rights")
	}
	for _, t := range types {
		if t == "AlwaysAllow" {
			return errors.New("AlwaysAllow would make an admin of every reader, node and pod")
		}
		if err := checkOneOf(t, "Node", "RBAC", "Webhook", "ABAC", "AlwaysDeny"); err != nil {
			return fmt.Errorf("an authorizer %w", err)
		}
	}
	return nil
}

// ConfiguresAnonymous reports whether the content of an authentication-config decides about anonymous requests.
// Upstream then refuses the flag anonymous-auth.
func ConfiguresAnonymous(content []byte) bool {
	var file struct{ Anonymous *json.RawMessage }
	return yaml.Unmarshal(content, &file) == nil && file.Anonymous != nil
}

// checkAuthentication refuses a mix of upstream's two ways to configure it.
func (k *Kubernetes) checkAuthentication(fault faultFunc) {
	flags := k.ExtraArgs.APIServer
	file := flags["authentication-config"]
	hasProvider := k.OIDC != nil || flags["oidc-issuer-url"] != "" && flags["oidc-client-id"] != ""
	for _, name := range sortedKeys(flags) {
		switch {
		case !strings.HasPrefix(name, "oidc-"):
		case file != "":
			fault(name, errors.New("it cannot be set beside authentication-config; say it in that file"))
		case !hasProvider:
			fault(name, errors.New("there is no identity provider; name one in kubernetes.oidc"))
		}
	}
	if file != "" && k.OIDC != nil {
		fault("authentication-config", errors.New("it cannot be set beside kubernetes.oidc; move that into the file"))
	}
	content := k.Files[strings.TrimPrefix(file, FilesDir)]
	if _, set := flags["anonymous-auth"]; set && ConfiguresAnonymous([]byte(content)) {
		fault("anonymous-auth", errors.New(`it cannot be set beside an authentication-config that has "anonymous"`))
	}
}
