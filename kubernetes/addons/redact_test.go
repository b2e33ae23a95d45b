package addons

import (
	"errors"
	"strings"
	"testing"

	"github.com/keelson-os/keelson/api/config"
)

func TestAnErrorQuotesNoValueOfItsObject(t *testing.T) {
	const manifest = `{apiVersion: v1, kind: Pod, metadata: {name: website}, spec: {containers: [
		{name: server, args: ['--key=plant"ed'], env: [{name: PASSWORD, value: 20261231}]}]}}`
	o := read(config.Addon{Name: "shop", Manifest: manifest}, "").objects[0]
	_, detail := outcome(o, "shop", errors.New(`.spec.containers[name="server"].env[name="PASSWORD"].value: `+
		`expected string, got &value.valueUnstructured{Value:20261231}; Invalid value: "--key=plant\"ed"`))
	if strings.Contains(detail, "20261231") || strings.Contains(detail, "plant") {
		t.Error("it shows a value:", detail)
	}
	if !strings.Contains(detail, `Pod website: .spec.containers[name="server"].env[name="PASSWORD"]`) {
		t.Error("it does not say where:", detail)
	}
}
