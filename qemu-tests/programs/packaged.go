package programs

import (
	"testing"

	v1 "github.com/google/go-containerregistry/pkg/v1"

	"github.com/keelson-os/keelson/image/container"
	"github.com/keelson-os/keelson/image/debian"
	"github.com/keelson-os/keelson/qemu-tests/rig"
)

// This file has the programs that come built. Their versions are those on offer, so their tags are only "test".

// Traefik is conda-forge's.
func Traefik(t testing.TB) Images {
	t.Helper()
	return Images{"docker.io/library/traefik:test": fromConda(t, "traefik")}
}

// Prometheus is conda-forge's, since Debian's cannot ask Kubernetes for its targets. Debian has node-exporter.
func Prometheus(t testing.TB) Images {
	t.Helper()
	return Images{
		"quay.io/prometheus/prometheus:test":    fromConda(t, "prometheus"),
		"quay.io/prometheus/node-exporter:test": fromDebian(t, "prometheus-node-exporter"),
	}
}

// Nginx is Debian's.
func Nginx(t testing.TB) Images {
	t.Helper()
	return Images{"docker.io/library/nginx:test": fromDebian(t, "nginx")}
}

// fromConda returns an image that runs the program that is named as its package.
func fromConda(t testing.TB, name string) v1.Image {
	t.Helper()
	libraries := Debian(t, "libc6", debian.Request{Required: []string{"libc6"}})
	program := container.Files{"usr/bin/" + name: executable(t, rig.CondaForge(t, name, name))}
	return Image(t, v1.Config{Entrypoint: []string{name}}, libraries, program)
}

// fromDebian does the same with one of Debian's packages.
func fromDebian(t testing.TB, name string) v1.Image {
	t.Helper()
	files := Debian(t, name, debian.Request{Required: []string{name}})
	files["var/lib/"+name] = container.Dir(0o1777)
	return Image(t, v1.Config{Entrypoint: []string{name}}, files)
}

// startPostgres heeds the same three variables as the usual image does.
const startPostgres = `#!/bin/sh -e
if [ ! -e "$PGDATA/PG_VERSION" ]; then
	echo "$POSTGRES_PASSWORD" >/tmp/password
	initdb --pwfile=/tmp/password --auth-local=trust --auth-host=scram-sha-256 $POSTGRES_INITDB_ARGS
	echo "host all all all scram-sha-256" >>"$PGDATA/pg_hba.conf"
fi
exec postgres -c listen_addresses='*'
`

// PostgreSQL is Debian's, with its clients.
func PostgreSQL(t testing.TB) Images {
	t.Helper()
	request, path := debian.Request{Required: []string{"tzdata"}}, "PATH=/usr/bin"
	for _, version := range []string{"15", "17"} { // of Debian 12 and 13
		request.Optional = append(request.Optional, "postgresql-"+version, "postgresql-client-"+version)
		path += ":/usr/lib/postgresql/" + version + "/bin"
	}
	files := Debian(t, "postgresql", request)
	files["start"] = container.Regular(0o755, []byte(startPostgres))
	files["var/run/postgresql"] = container.Dir(0o1777)
	config := v1.Config{Cmd: []string{"/start"}, User: "999", Env: []string{path}}
	return Images{"docker.io/library/postgres:test": Image(t, config, files)}
}
