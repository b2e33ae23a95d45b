package config_test

import (
	"strings"
	"testing"

	"github.com/keelson-os/keelson/api/config"
)

func TestSettingsForAllRegistries(t *testing.T) {
	const text = top + `registries:
  "*": {mirrors: [https://mirror.example/v2/all]}
  own.example: {mirrors: [], insecureSkipVerify: true}
groups: {strict: {registries: {own.example: {insecureSkipVerify: false}}}}
`
	written, err := parse(t, text).YAML()
	if err != nil {
		t.Fatal(err)
	}
	printed := parse(t, string(written))
	all, strict := printed.Settings("a", "").Registries, printed.Settings("a", "strict").Registries
	if len(all[config.AllRegistries].Mirrors) != 1 || all["own.example"].Mirrors == nil {
		t.Errorf("the mirrors have changed on their way: %#v", all)
	}
	if !*all["own.example"].InsecureSkipVerify || *strict["own.example"].InsecureSkipVerify {
		t.Error("a group cannot turn verification back on")
	}
	for _, field := range []string{"username: a", "password: a", "insecureSkipVerify: true"} {
		_, err := config.Parse("file", []byte(top+`registries: {"*": {`+field+"}}"))
		if err == nil || !strings.Contains(err.Error(), "cannot be set for all registries") {
			t.Errorf("%s for all registries gave: %v", field, err)
		}
	}
}
