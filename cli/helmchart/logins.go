package helmchart

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"net/http"
	"os"
	"strings"

	dockerconfig "github.com/docker/cli/cli/config"
	"github.com/google/go-containerregistry/pkg/authn"
	"github.com/google/go-containerregistry/pkg/name"
	"go.yaml.in/yaml/v3"
	"helm.sh/helm/v4/pkg/helmpath"
)

// helmFile returns the path and the content of one of Helm's own settings files. One that is missing is empty.
func helmFile(variable, usualName string) (path string, data []byte, err error) {
	path = cmp.Or(os.Getenv(variable), helmpath.ConfigPath(usualName))
	data, err = os.ReadFile(path)
	if errors.Is(err, fs.ErrNotExist) {
		return path, nil, nil
	}
	return path, data, err
}

// addRepositoryLogin adds the password that "helm repo add" has saved, if the request is for that repository.
func addRepositoryLogin(request *http.Request) error {
	path, data, err := helmFile("HELM_REPOSITORY_CONFIG", "repositories.yaml")
	if err != nil {
		return err
	}
	var saved struct {
		Repositories []struct{ URL, Username, Password string }
	}
	if yaml.Unmarshal(data, &saved) != nil { // the error may quote a password
		return fmt.Errorf("%s is not a list of Helm's repositories", path)
	}
	for _, r := range saved.Repositories {
		if r.Username != "" && strings.HasPrefix(shown(request.URL), strings.TrimSuffix(r.URL, "/")+"/") {
			request.SetBasicAuth(r.Username, r.Password)
		}
	}
	return nil
}

// registryLogins has what "helm registry login" has saved, which is in Docker's format.
type registryLogins struct{}

func (registryLogins) Resolve(target authn.Resource) (authn.Authenticator, error) {
	path, data, err := helmFile("HELM_REGISTRY_CONFIG", "registry/config.json")
	if err != nil {
		return nil, err
	}
	saved, err := dockerconfig.LoadFromReader(bytes.NewReader(data))
	if err != nil {
		return nil, fmt.Errorf("%s: %w", path, err)
	}
	host := target.RegistryStr()
	if host == name.DefaultRegistry || host == "registry-1.docker.io" {
		host = authn.DefaultAuthKey
	}
	login, err := saved.GetAuthConfig(host)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", path, err)
	}
	if login.Username == "" && login.IdentityToken == "" {
		return authn.Anonymous, nil
	}
	return authn.FromConfig(authn.AuthConfig{
		Username:      login.Username,
		Password:      login.Password,
		IdentityToken: login.IdentityToken,
	}), nil
}
