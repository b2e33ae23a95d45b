package config

import (
	"fmt"
	"path"
	"slices"
	"strings"

	"sigs.k8s.io/yaml"
)

// checkFlagPaths refuses a path that a node cannot have. It knows such flags by upstream's habits in naming them, and
// so also those that a later release adds.
func (k *Kubernetes) checkFlagPaths(name, kind, value string) error {
	switch {
	case name == "tls-sni-cert-key":
		files, _, _ := strings.Cut(value, ":")
		return k.checkReadable(items(files)...)
	case value == "" || kind != "string" && kind != "stringArray":
		return nil
	case name == "audit-log-path" && slices.Contains([]string{"-", "/dev/null", "/dev/stdout", "/dev/stderr"}, value):
		return nil
	case name == "audit-log-path" || name == "debug-socket-path" || name == "lock-file":
		return checkWritable(value)
	case strings.HasSuffix(name, "-dir") || strings.HasSuffix(name, "-path"):
		if !path.IsAbs(value) {
			return fmt.Errorf("%q is not an absolute path", value)
		}
		return nil
	case strings.HasSuffix(name, "webhook-config-file"):
		return k.checkKubeconfig(value)
	case strings.Contains(name, "-file") || strings.HasSuffix(name, "config"):
		return k.checkReadable(value)
	}
	return nil
}

func isBelow(file string, dirs ...string) bool {
	return slices.ContainsFunc(dirs, func(dir string) bool { return strings.HasPrefix(path.Clean(file), dir) })
}

// checkReadable takes the files of the configuration, the node's credentials, and what the image may hold.
func (k *Kubernetes) checkReadable(files ...string) error {
	for _, file := range files {
		name, configured := strings.CutPrefix(path.Clean(file), FilesDir)
		if _, known := k.Files[name]; configured && !known {
			return fmt.Errorf("kubernetes.files: %w", unknownName("file", name, sortedKeys(k.Files)))
		}
		if !configured && !isBelow(file, "/run/keelson/kubernetes/", "/etc/ssl/", "/usr/") {
			return fmt.Errorf("a node has no file %q; put its content in kubernetes.files, and name it as %sNAME",
				file, FilesDir)
		}
	}
	return nil
}

func checkWritable(file string) error {
	if !isBelow(file, "/var/", "/run/", "/tmp/") || isBelow(file, FilesDir) {
		return fmt.Errorf("a node cannot write %q; name a file under /var", file)
	}
	return nil
}

// readFile decodes the YAML of a file in [Kubernetes.Files]. It reports false if the content is not at hand.
func readFile[T any](k *Kubernetes, file string) (content T, known bool, err error) {
	name, configured := strings.CutPrefix(path.Clean(file), FilesDir)
	text, known := k.Files[name]
	if !configured || !known || text.Hidden() {
		return content, false, nil
	}
	if yaml.Unmarshal([]byte(text), &content) != nil { // Its error may quote the file, which is a secret.
		return content, false, fmt.Errorf("kubernetes.files.%s is not YAML of the kind that this flag takes", name)
	}
	return content, true, nil
}

// A kubeconfig has those fields of one that name further files.
type kubeconfig struct {
	Clusters []struct {
		Cluster struct {
			Authority string `json:"certificate-authority"`
		}
	}
	Users []struct {
		User struct {
			Certificate string `json:"client-certificate"`
			Key         string `json:"client-key"`
			TokenFile   string
		}
	}
}

func (k *Kubernetes) checkKubeconfig(file string) error {
	if err := k.checkReadable(file); err != nil {
		return err
	}
	content, _, err := readFile[kubeconfig](k, file)
	if err != nil {
		return err
	}
	var named []string
	for _, c := range content.Clusters {
		named = append(named, c.Cluster.Authority)
	}
	for _, u := range content.Users {
		named = append(named, u.User.Certificate, u.User.Key, u.User.TokenFile)
	}
	for _, other := range named {
		if other == "" {
			continue
		}
		if !path.IsAbs(other) {
			other = path.Join(path.Dir(file), other)
		}
		if err := k.checkReadable(other); err != nil {
			return fmt.Errorf("in %s: %w", file, err)
		}
	}
	return nil
}
