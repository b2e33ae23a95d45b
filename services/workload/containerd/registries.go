package containerd

import (
	"context"
	"encoding/base64"
	"errors"
	"fmt"
	"net/url"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"github.com/keelson-os/keelson/api/config"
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
	// These come first, since one registry's hosts.toml may name another's.
	for host, registry := range registries {
		if registry.Authorities == "" {
			continue
		}
		if err := atomicfile.WriteFile(caFile(dir, host), []byte(registry.Authorities), 0o644); err != nil {
			return err
		}
	}
	var errs []error
	kept := map[string]bool{}
	for host := range registries {
		text, err := hostsFile(dir, registries, host)
		if err != nil {
			return err
		}
		kept[hostDir(host)] = true
		errs = append(errs, atomicfile.WriteFile(filepath.Join(dir, hostDir(host), "hosts.toml"), text, 0o600))
	}
	existing, err := os.ReadDir(dir)
	for _, entry := range existing {
		if !kept[entry.Name()] {
			errs = append(errs, os.RemoveAll(filepath.Join(dir, entry.Name())))
		}
	}
	return errors.Join(append(errs, err)...)
}

// hostDir returns the name under which containerd looks for a registry's settings.
func hostDir(host string) string {
	if host == config.AllRegistries {
		return "_default"
	}
	return host
}

func caFile(dir, host string) string { return filepath.Join(dir, hostDir(host), "authorities.pem") }

// hostsFile returns the hosts.toml of one registry. containerd reads "_default" only for a registry that has no file
// of its own, so this repeats what holds for all.
func hostsFile(dir string, registries nodeconfig.Registries, host string) ([]byte, error) {
	text := []byte(trust(dir, registries, host, config.AllRegistries) + access(registries, host))
	mirrors := registries[host].Mirrors
	if mirrors == nil {
		mirrors = registries[config.AllRegistries].Mirrors
	}
	for i, mirror := range mirrors {
		u, err := url.Parse(mirror)
		if err != nil {
			return nil, fmt.Errorf("a mirror of %s is no URL", host)
		}
		if slices.Contains(mirrors[:i], mirror) {
			continue // a table that comes twice would make containerd ignore the file
		}
		text = fmt.Appendf(text, "[host.%q]\ncapabilities = [\"pull\", \"resolve\"]\n", mirror)
		// containerd adds /v2 to a path, which is wrong for one that already leads into the API.
		if strings.HasPrefix(u.Path, "/v2/") {
			text = append(text, "override_path = true\n"...)
		}
		trusted := []string{host}
		if u.Scheme == "https" { // with a CA, containerd would try TLS on a plain port first
			trusted = append(trusted, u.Host, config.AllRegistries)
		}
		text = append(text, trust(dir, registries, trusted...)+access(registries, u.Host)...)
	}
	return text, nil
}

// trust returns the setting with the CAs of those hosts, or "" if they have none.
func trust(dir string, registries nodeconfig.Registries, hosts ...string) string {
	var files []string
	for _, host := range hosts {
		file := strconv.Quote(caFile(dir, host))
		if registries[host].Authorities != "" && !slices.Contains(files, file) {
			files = append(files, file)
		}
	}
	if len(files) == 0 {
		return ""
	}
	return "ca = [" + strings.Join(files, ", ") + "]\n"
}

// access returns the settings that are a host's own. A mirror never gets its registry's credentials, and is verified
// even if its registry is not.
func access(registries nodeconfig.Registries, host string) string {
	registry, text := registries[host], ""
	if skip := registry.InsecureSkipVerify; skip != nil && *skip {
		text = "skip_verify = true\n"
	}
	if registry.Username == "" {
		return text
	}
	credentials := base64.StdEncoding.EncodeToString([]byte(registry.Username + ":" + string(registry.Password)))
	return text + fmt.Sprintf("header.Authorization = \"Basic %s\"\n", credentials)
}
