package config

import (
	"strings"
	"testing"
)

func TestBadBackupSettingsAreNamed(t *testing.T) {
	const s3 = "backups: {s3: {endpoint: 'https://s3.example', bucket: backups, folder: site/one/, " +
		"accessKey: a, secretKey: b}}"
	for text, want := range map[string]string{
		s3:                            "",
		"backups: {every: 1s}":        "backups.every",
		"backups: {keep: -1}":         "backups.keep",
		"consensus: {quotaMiB: 9000}": "consensus.quotaMiB",
		strings.Replace(s3, "example", "example/backups", 1): "fields of their own",
		strings.Replace(s3, "site/", "../", 1):               "backups.s3.folder",
		strings.Replace(s3, ", secretKey: b", "", 1):         "secretKey",
	} {
		_, err := Parse("cluster.yaml", []byte("apiVersion: keelson/v1\nkind: Cluster\n"+text))
		if (err == nil) != (want == "") || err != nil && !strings.Contains(err.Error(), want) {
			t.Errorf("%s: got %v, want %q", text, err, want)
		}
	}
}
