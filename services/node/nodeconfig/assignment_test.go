package nodeconfig

import (
	"reflect"
	"slices"
	"strings"
	"testing"

	"github.com/keelson-os/keelson/api/config"
)

// fill gives every secret in and under v its own path as its text, and returns those.
func fill(v reflect.Value, path string) (secrets []config.Secret) {
	switch {
	case !v.CanSet():
	case v.Type() == reflect.TypeFor[config.Secret]():
		v.SetString(path)
		return []config.Secret{config.Secret(path)}
	case v.Kind() == reflect.Pointer:
		v.Set(reflect.New(v.Type().Elem()))
		return fill(v.Elem(), path)
	case v.Kind() == reflect.Slice:
		v.Set(reflect.MakeSlice(v.Type(), 1, 1))
		return fill(v.Index(0), path)
	case v.Kind() == reflect.Map:
		entry := reflect.New(v.Type().Elem()).Elem()
		secrets = fill(entry, path)
		v.Set(reflect.MakeMap(v.Type()))
		v.SetMapIndex(reflect.Zero(v.Type().Key()), entry)
	case v.Kind() == reflect.Struct:
		for field, value := range v.Fields() {
			secrets = append(secrets, fill(value, path+"."+field.Name)...)
		}
	}
	return secrets
}

func TestEverySecretOfAnAssignmentIsKeptOutOfTheLogs(t *testing.T) {
	var a Assignment
	held := fill(reflect.ValueOf(&a).Elem(), "Assignment")
	if len(held) < 9 {
		t.Fatalf("only %v were found", held)
	}
	for _, secret := range held {
		if !slices.Contains(a.Secrets(), secret) {
			t.Errorf("%s is not among the secrets", string(secret))
		}
	}
}

func TestAChangeDisturbsOnlyTheServicesThatUseIt(t *testing.T) {
	etcdDisk := []config.Disk{{Name: "fast", Use: config.ForEtcd}}
	controller := Kubernetes{ControlPlane: &ControlPlane{}}
	for name, c := range map[string]struct {
		old, next Assignment
		want      string
	}{
		"the time servers":         {next: Assignment{Time: config.Time{Servers: []string{"a"}}}},
		"an empty list":            {next: Assignment{Kernel: Kernel{Modules: []string{}}}},
		"a stub domain":            {next: Assignment{DNS: DNS{StubDomains: map[string][]string{"a": {"b"}}}}},
		"a module":                 {next: Assignment{Kernel: Kernel{Modules: []string{"a"}}}, want: "tuning"},
		"the subnet":               {next: Assignment{Network: Network{Subnet: "192.0.2.0/24"}}, want: "network"},
		"the proxy":                {next: Assignment{Proxy: Proxy{URL: "http://a"}}, want: "containerd kubernetes"},
		"a requirement":            {next: Assignment{Require: config.Require{TPM: true}}, want: "custody"},
		"a disk for volumes":       {next: Assignment{Disks: []config.Disk{{Use: config.ForVolumes}}}, want: "disks"},
		"etcd's disk, on a worker": {next: Assignment{Disks: etcdDisk}},
		"etcd's disk and quota, on a controller": {
			old:  Assignment{Kubernetes: controller},
			next: Assignment{Kubernetes: controller, Disks: etcdDisk, Consensus: config.Consensus{QuotaMiB: 1}},
			want: "etcd-disk consensus",
		},
	} {
		if got := strings.Join(c.next.Disturbs(c.old), " "); got != c.want {
			t.Errorf("%s disturbs %q, want %q", name, got, c.want)
		}
	}
}
