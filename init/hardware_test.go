package main

import (
	"slices"
	"testing"
)

func TestTheWatchdogRunsOnEveryBootAndWaitsOnlyForDrivers(t *testing.T) {
	if got := needs(t)["watchdog"]; !slices.Equal(got, []string{"devices"}) {
		t.Errorf("watchdog needs %v", got)
	}
}

func TestTrimmingWaitsForTheDataPartition(t *testing.T) {
	if got := needs(t)["trim"]; !slices.Contains(got, "data") {
		t.Errorf("trim needs %v", got)
	}
}
