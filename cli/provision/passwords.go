package provision

import (
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/keelson-os/keelson/api/config"
)

// withoutPasswords returns the configuration with which the named node runs until it is adopted. That lacks every
// section in which a password may stand, be it in a flag or in a URL. settings has its defaults, and no add-ons.
func withoutPasswords(settings *config.File, name string) (*config.File, error) {
	f := settings.Clone()
	if name != "" { // The others only take room.
		f.Nodes = slices.DeleteFunc(f.Nodes, func(n config.Node) bool { return n.Name != name })
	}
	strip(f)
	const advice = `leave it out for now, and add it with "keelson config apply"`
	if holdsSecret(f) {
		return nil, errors.New("the configuration has a password that user data must not hold; " + advice)
	}
	if err := f.Validate(); err != nil {
		return nil, fmt.Errorf("user data holds no passwords or files, and a setting needs one; %s: %w", advice, err)
	}
	if err := settings.Cluster.CheckChange(&f.Cluster); err != nil {
		return nil, fmt.Errorf("user data holds no keys, and a setting cannot follow in one step; %s: %w", advice, err)
	}
	return f, nil
}

func holdsSecret(f *config.File) (found bool) {
	f.MapSecrets(func(s config.Secret) config.Secret {
		found = true
		return s
	})
	return found
}

func strip(f *config.File) {
	c := &f.Cluster
	c.Metrics, c.Backups.S3, c.Registries = config.Metrics{}, nil, nil
	stripHost(&c.Host)
	stripKubernetes(&c.Kubernetes)
	for name, group := range c.Groups {
		stripSettings(&group)
		c.Groups[name] = group
	}
	for i := range f.Nodes {
		stripSettings(&f.Nodes[i].Settings)
	}
}

func stripHost(h *config.Host) { h.HTTPProxy, h.Logs = config.HTTPProxy{}, config.Logs{} }

func stripSettings(s *config.Settings) {
	s.Registries = nil
	stripHost(&s.Host)
	stripKubelet(s.Kubelet)
}

func stripKubelet(fields config.Object) {
	for name, value := range fields {
		if strings.HasPrefix(name, "staticPodURL") || len(config.NamedFiles(string(value))) > 0 {
			delete(fields, name)
		}
	}
}

func stripKubernetes(k *config.Kubernetes) {
	k.Files = nil
	k.StaticHosts = nil // which are no secret, but may be many
	stripKubelet(k.Kubelet)

	// These count only when the Node is registered, so they cannot wait.
	atRegistration := []string{"cloud-provider", "provider-id", "node-labels", "register-with-taints"}
	maps.DeleteFunc(k.ExtraArgs.Kubelet, func(flag, _ string) bool { return !slices.Contains(atRegistration, flag) })
	k.ExtraArgs = config.ExtraArgs{Kubelet: k.ExtraArgs.Kubelet}

	for plugin, fields := range k.Admission.Configuration {
		for _, value := range fields {
			if len(config.NamedFiles(string(value))) > 0 {
				delete(k.Admission.Configuration, plugin)
				k.Admission.Enable = slices.DeleteFunc(k.Admission.Enable, func(p string) bool { return p == plugin })
			}
		}
	}
	// Neither can be added later, so the apiserver waits for its key.
	if k.Etcd != nil {
		k.Etcd.Certificate, k.Etcd.Key = "", ""
	}
	if k.KMS != nil {
		k.KMS.Certificate, k.KMS.Key = "", ""
	}
}
