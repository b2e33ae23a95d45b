package containerd

import (
	"context"
	"encoding/base64"
	"errors"
	"fmt"
	"net/url"
	"os"
	"path/filepath"

	"github.com/keelson-os/keelson/base/atomicfile"
	"github.com/keelson-os/keelson/base/graph"
	"github.com/keelson-os/keelson/base/layout"
	"github.com/keelson-os/keelson/services/node/nodeconfig"
)

// Registries is the service "registries". containerd reads what it writes at each pull.
func Registries(wanted *graph.Value[nodeconfig.Registries]) graph.Service {
	return graph.Service{
		Name:        "registries",
		Description: "Tells containerd the registries' mirrors, CAs and credentials",
		Needs:       graph.Keys(wanted),
		Run: func(ctx context.Context) error {
			if err := writeRegistries(layout.RegistryHosts, wanted.Get(ctx)); err != nil {
				return err
			}
			graph.Ready(ctx)
			return nil
		},
	}
}

// writeRegistries writes a hosts.toml for each registry, and removes any other.
func writeRegistries(dir string, registries nodeconfig.Registries) error {
	if err := os.MkdirAll(dir, 0o700); err != nil {
		return err
	}
	var errs []error
	for host, registry := range registries {
		caFile := ""
		if registry.Authorities != "" {
			caFile = filepath.Join(dir, host, "authorities.pem")
			if err := atomicfile.WriteFile(caFile, []byte(registry.Authorities), 0o644); err != nil {
				return err
			}
		}
		text, err := hostsFile(registries, host, caFile)
		if err != nil {
			return err
		}
		errs = append(errs, atomicfile.WriteFile(filepath.Join(dir, host, "hosts.toml"), text, 0o600))
	}
	existing, err := os.ReadDir(dir)
	for _, entry := range existing {
		if _, kept := registries[entry.Name()]; !kept {
			errs = append(errs, os.RemoveAll(filepath.Join(dir, entry.Name())))
		}
	}
	return errors.Join(append(errs, err)...)
}

// hostsFile returns the hosts.toml of one registry. caFile, which may be "", also counts for its mirrors.
func hostsFile(registries nodeconfig.Registries, host, caFile string) ([]byte, error) {
	trust := ""
	if caFile != "" {
		trust = fmt.Sprintf("ca = %q\n", caFile)
	}
	text := []byte(trust + login(registries, host))
	for _, mirror := range registries[host].Mirrors {
		u, err := url.Parse(mirror)
		if err != nil {
			return nil, fmt.Errorf("a mirror of %s is no URL", host)
		}
		text = fmt.Appendf(text, "[host.%q]\ncapabilities = [\"pull\", \"resolve\"]\n", mirror)
		text = append(text, trust+login(registries, u.Host)...)
	}
	return text, nil
}

// login returns the setting with a host's own credentials, or "". A mirror never gets those of its registry.
func login(registries nodeconfig.Registries, host string) string {
	registry := registries[host]
	if registry.Username == "" {
		return ""
	}
	credentials := base64.StdEncoding.EncodeToString([]byte(registry.Username + ":" + string(registry.Password)))
	return fmt.Sprintf("header.Authorization = \"Basic %s\"\n", credentials)
}
