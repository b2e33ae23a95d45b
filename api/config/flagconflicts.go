package config

import (
	"errors"
	"fmt"
	"path"
	"slices"
	"strconv"
	"strings"
)

// checkFlagConflicts refuses flags that upstream would take, but not beside what Keelson sets or on a Keelson node.
func (k *Kubernetes) checkFlagConflicts(fault faultFunc) {
	k.ExtraArgs.each(func(component, name, kind, value string) {
		if kind == "" || Secret(value).Hidden() {
			return
		}
		fault := fault.in(component)
		fault(name, checkUsable(name, value))
		fault(name, k.checkFlagPaths(name, kind, value))
	})
	k.checkAuthorization(fault.in("apiserver"))
	k.checkAuthentication(fault.in("apiserver"))
	fault("apiserver."+encryptionFlag, k.checkEncryption())
	fault("apiserver.kubernetes-service-node-port", k.checkServiceNodePort())
	kubelet := k.ExtraArgs.Kubelet
	if kubelet["image-credential-provider-config"] != "" && kubelet["image-credential-provider-bin-dir"] == "" {
		fault("kubelet.image-credential-provider-config", errors.New("it needs image-credential-provider-bin-dir"))
	}
}

// checkUsable is for the flags that can be judged by themselves.
func checkUsable(name, value string) error {
	switch name {
	case "kubelet-preferred-address-types":
		return checkListed(value, "InternalIP", "every node has that address, and its certificate names it")
	case "requestheader-username-headers":
		return checkListed(value, "X-Remote-User", "the apiserver sends it to aggregated APIs")
	case "requestheader-uid-headers":
		return checkListed(value, "X-Remote-Uid", "the apiserver sends it to aggregated APIs")
	case "requestheader-group-headers":
		return checkListed(value, "X-Remote-Group", "the apiserver sends it to aggregated APIs")
	case "requestheader-extra-headers-prefix":
		return checkListed(value, "X-Remote-Extra-", "the apiserver sends it to aggregated APIs")
	case "runtime-config":
		return checkRuntimeConfig(value)
	case "controllers":
		return checkControllers(value)
	case "cloud-provider":
		if value != "" && value != "external" {
			return errors.New(`no cloud is built in; set "cloudProvider: external", and run the cloud's manager`)
		}
	case "node-labels":
		if strings.Contains(value, "node-role.kubernetes.io/") {
			return errors.New(`a kubelet may not give its Node a role; put the label under "labels"`)
		}
	case "exit-on-lock-contention":
		if isOn(value) {
			return errors.New("the kubelet shares its process, and no second one runs on the node")
		}
	case "emulation-forward-compatible", "runtime-config-emulation-forward-compatible":
		if isOn(value) {
			return errors.New("it is for the emulation of an older Kubernetes, which Keelson does not offer")
		}
	case "cidr-allocator-type", "node-cidr-mask-size", "node-cidr-mask-size-ipv4", "node-cidr-mask-size-ipv6":
		return errors.New("it would do nothing: each node takes a /24 and a /64 of podCIDRs when it joins")
	case "enable-leader-migration", "leader-migration-config":
		return errors.New("it would do nothing: Keelson runs the controller-manager's election itself")
	}
	if strings.HasPrefix(name, "cluster-signing-") && strings.HasSuffix(name, "-file") && value != "" {
		return errors.New(`the cluster's CA signs for every signer; replace it with "keelson certs rotate --authority"`)
	}
	return nil
}

func isOn(value string) bool {
	on, err := strconv.ParseBool(value)
	return err == nil && on
}

// items returns the parts of a flag's value that is a list.
func items(value string) []string {
	return strings.FieldsFunc(value, func(r rune) bool { return r == ',' || r == ' ' })
}

func checkListed(value, wanted, why string) error {
	if !slices.ContainsFunc(items(value), func(item string) bool { return strings.EqualFold(item, wanted) }) {
		return fmt.Errorf("it replaces Keelson's list, and must keep %s: %s", wanted, why)
	}
	return nil
}

// checkRuntimeConfig keeps on the APIs that Keelson's own services and the control plane wait for.
func checkRuntimeConfig(value string) error {
	needed := []string{
		"api/all", "api/ga", "api/v1", "v1", "/v1", "apps/v1", "policy/v1", "admissionregistration.k8s.io/v1",
		"apiregistration.k8s.io/v1", "authentication.k8s.io/v1", "authorization.k8s.io/v1", "coordination.k8s.io/v1",
		"discovery.k8s.io/v1", "networking.k8s.io/v1", "rbac.authorization.k8s.io/v1", "storage.k8s.io/v1",
	}
	for _, item := range items(value) {
		name, setting, _ := strings.Cut(item, "=")
		if on, err := strconv.ParseBool(setting); err != nil || on {
			continue
		}
		if slices.Contains(needed, name) || slices.Contains(needed, path.Dir(name)) {
			return fmt.Errorf("%s switches off an API that the cluster itself uses", item)
		}
	}
	return nil
}

// checkControllers goes by the first mention of a controller, as upstream does.
func checkControllers(value string) error {
	names := []string{"node-lifecycle-controller", "nodelifecycle"}
	on := slices.Contains(items(value), "*")
	for _, item := range items(value) {
		if name, off := strings.CutPrefix(item, "-"); slices.Contains(names, name) {
			on = !off
			break
		}
	}
	if !on {
		return fmt.Errorf(`no new node would take pods without %s; "*" keeps the default controllers`, names[0])
	}
	return nil
}

func (k *Kubernetes) checkServiceNodePort() error {
	port, err := strconv.ParseInt(k.ExtraArgs.APIServer["kubernetes-service-node-port"], 0, 64)
	first, last, _ := strings.Cut(k.NodePortRange, "-")
	low, high, ok := portRange(first, last)
	if err == nil && ok && port != 0 && (port < int64(low) || port > int64(high)) {
		return fmt.Errorf("%d is not in nodePortRange, which is %s", port, k.NodePortRange)
	}
	return nil
}
