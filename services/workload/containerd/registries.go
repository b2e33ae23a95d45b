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
	return graph.Service{Name: "registries", Needs: graph.Keys(wanted), Run: func(ctx context.Context) error {
		err := writeRegistries(layout.RegistryHosts, wanted.Get(ctx))
		if err == nil {
			graph.Ready(ctx)
		}
		return err
	}}
}

// writeRegistries writes a hosts.toml for each registry, and removes any other.
func writeRegistries(dir string, registries nodeconfig.Registries) error {
	if err := os.MkdirAll(dir, 0o700); err != nil {
		return err
	}
	var errs []error
	// A host's credentials go to that host alone.
	login := func(host string) string {
		if r := registries[host]; r.Username != "" {
			return fmt.Sprintf(
				"header.Authorization = \"Basic %s\"\n",
				base64.StdEncoding.EncodeToString([]byte(r.Username+":"+string(r.Password))),
			)
		}
		return ""
	}
	for host, registry := range registries {
		trust, path := "", filepath.Join(dir, host, "authorities.pem")
		if registry.Authorities != "" {
			trust = fmt.Sprintf("ca = %q\n", path)
			if err := atomicfile.WriteFile(path, []byte(registry.Authorities), 0o644); err != nil {
				return err
			}
		}
		text := []byte(trust + login(host))
		for _, mirror := range registry.Mirrors {
			u, err := url.Parse(mirror)
			if err != nil {
				return fmt.Errorf("a mirror of %s is no URL", host)
			}
			text = fmt.Appendf(
				text,
				"[host.%q]\ncapabilities = [\"pull\", \"resolve\"]\n%s%s",
				mirror,
				trust,
				login(u.Host),
			)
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
