package config

import (
	"bytes"
	"encoding/json"
	"fmt"
	"slices"
	"strings"
)

// A Secret is a value that is not shown. A placeholder such as "(hidden 1a2b3c4d5e6f)" stands for one that the
// cluster holds.
type Secret string

// Hidden reports whether it is such a placeholder.
func (s Secret) Hidden() bool {
	text := strings.TrimSpace(string(s))
	return strings.HasPrefix(text, "(hidden") && strings.HasSuffix(text, ")") &&
		len(text) <= len("(hidden 1a2b3c4d5e6f)")
}

// Mark returns the placeholder for a secret with this digest.
func Mark(digest []byte) Secret { return Secret(fmt.Sprintf("(hidden %.6x)", digest)) }

// MapSecrets replaces every secret. A mirror's URL with a password counts as one, and so does each Secret in an add-on.
func (f *File) MapSecrets(change func(Secret) Secret) {
	c := &f.Cluster
	c.Metrics.Token.apply(change)
	if c.Backups.S3 != nil {
		c.Backups.S3.SecretKey.apply(change)
	}
	c.Kubernetes.mapSecrets(change)
	c.mapSecrets(c.Registries, change)
	for name, group := range c.Groups {
		group.mapSecrets(group.Registries, change)
		c.Groups[name] = group
	}
	for i := range f.Nodes {
		f.Nodes[i].mapSecrets(f.Nodes[i].Registries, change)
	}
	for i := range c.Addons {
		c.Addons[i].mapSecrets(change)
	}
}

func (k *Kubernetes) mapSecrets(change func(Secret) Secret) {
	if k.Etcd != nil {
		k.Etcd.Key.apply(change)
	}
	if k.KMS != nil {
		k.KMS.Key.apply(change)
	}
	for name, content := range k.Files {
		content.apply(change)
		k.Files[name] = content
	}
	for _, flags := range k.ExtraArgs.byComponent() {
		for name, value := range flags {
			if Secret(value).Hidden() { // by [File.Redacted]
				flags[name] = string(change(Secret(value)))
			}
		}
	}
}

// mapSecrets takes a whole document that holds a Secret for one secret.
func (a *Addon) mapSecrets(change func(Secret) Secret) {
	a.Manifest = mapDocuments(a.Manifest, func(document string) string {
		if !Secret(document).Hidden() && !holdsSecret(document) {
			return document
		}
		return ReplaceDocument(document, change)
	})
}

// MapPlaceholders replaces the documents that are placeholders. Unlike [File.MapSecrets], it parses nothing.
func (a *Addon) MapPlaceholders(change func(Secret) Secret) {
	if !strings.Contains(a.Manifest, "(hidden") {
		return
	}
	a.Manifest = mapDocuments(a.Manifest, func(document string) string {
		if !Secret(document).Hidden() {
			return document
		}
		return ReplaceDocument(document, change)
	})
}

// ReplaceDocument replaces a manifest's document that is a secret or a placeholder, and keeps its last line end.
func ReplaceDocument(document string, change func(Secret) Secret) string {
	changed := strings.TrimSuffix(string(change(Secret(document))), "\n")
	if strings.HasSuffix(document, "\n") {
		changed += "\n"
	}
	return changed
}

// holdsSecret is also true for a document that cannot be read, to be safe.
func holdsSecret(document string) bool {
	objects, err := Addon{Manifest: document}.Objects()
	return err != nil || slices.ContainsFunc(objects, hasSecret)
}

func hasSecret(object json.RawMessage) bool { return bytes.Contains(object, []byte(`"kind":"Secret"`)) }

func (s *Secret) apply(change func(Secret) Secret) {
	if *s != "" {
		*s = change(*s)
	}
}

func (h *Host) mapSecrets(registries map[string]Registry, change func(Secret) Secret) {
	h.HTTPProxy.Password.apply(change)
	h.Logs.Authorization.apply(change)
	for host, r := range registries {
		r.Password.apply(change)
		for i, mirror := range r.Mirrors {
			if strings.Contains(mirror, "@") || Secret(mirror).Hidden() {
				r.Mirrors[i] = string(change(Secret(mirror)))
			}
		}
		registries[host] = r
	}
}
