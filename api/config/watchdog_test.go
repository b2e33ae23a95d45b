package config_test

import (
	"strings"
	"testing"
	"time"

	"github.com/keelson-os/keelson/api/config"
)

func TestAWatchdogsTimeoutHasBounds(t *testing.T) {
	for timeout, taken := range map[string]bool{"30s": true, "10m": true, "29s": false, "11m": false, "-1m": false} {
		got := refusal(top + "watchdog: {timeout: " + timeout + "}")
		if taken && got != "" || !taken && !strings.Contains(got, "watchdog.timeout") {
			t.Errorf("of %s it says %q", timeout, got)
		}
	}
}

func TestANodeCanTurnOnWhatTheClusterTurnsOff(t *testing.T) {
	f, err := config.Parse("c.yaml", []byte(top+"trim: false\nwatchdog: {enabled: false, timeout: 5m}\n---\n"+
		"apiVersion: keelson/v1\nkind: Node\nname: a\ntrim: true\nwatchdog: {enabled: true}\n"))
	if err != nil {
		t.Fatal(err)
	}
	for name, off := range map[string]bool{"a": false, "b": true} {
		s := f.Settings(name, "")
		if config.IsOff(s.Trim) != off || config.IsOff(s.Watchdog.Enabled) != off ||
			time.Duration(s.Watchdog.Timeout) != 5*time.Minute {
			t.Errorf("%s has %s", name, asJSON(t, s))
		}
	}
}
