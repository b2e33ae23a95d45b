package config_test

import (
	"fmt"
	"testing"

	"github.com/keelson-os/keelson/api/config"
)

func TestAnObjectThatMovesOrChangesItsVersionIsNotDropped(t *testing.T) {
	from := []config.Addon{
		{Name: "a", Manifest: "{apiVersion: x.test/v1, kind: A, metadata: {name: stays}}"},
		{Name: "b", Manifest: "{apiVersion: x.test/v1, kind: A, metadata: {name: stays, namespace: other}}"},
	}
	to := []config.Addon{
		{Name: "c", Manifest: "{apiVersion: x.test/v2, kind: A, metadata: {name: stays, namespace: default}}"},
	}
	if got := fmt.Sprint(config.Dropped(from, to)); got != "[A other/stays]" {
		t.Error(got)
	}
}
