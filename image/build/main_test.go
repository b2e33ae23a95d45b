package main

import (
	"strings"
	"testing"
	"time"

	"github.com/keelson-os/keelson/image/builder"
)

func TestAVersionThatCannotNameAFileIsRefused(t *testing.T) {
	for _, version := range []string{"../1", "-1", "1 2", strings.Repeat("1", 64)} {
		if _, err := identify(t.Context(), version); err == nil || !strings.Contains(err.Error(), "is not a version") {
			t.Errorf("%q: the error is: %v", version, err)
		}
	}
}

func TestOutsideARepositoryTheBuildTimeMustBeGiven(t *testing.T) {
	t.Setenv("GIT_DIR", t.TempDir())
	t.Setenv("SOURCE_DATE_EPOCH", "")
	if built, err := buildTime(t.Context()); err == nil {
		t.Errorf("it was built at %s", built)
	}
	t.Setenv("SOURCE_DATE_EPOCH", "1000000000")
	if built, err := buildTime(t.Context()); err != nil || !built.Equal(time.Unix(1e9, 0)) {
		t.Errorf("it was built at %s: %v", built, err)
	}
}

func TestAnUnknownTargetIsRefused(t *testing.T) {
	if err := build(t.Context(), &builder.Builder{Cache: t.TempDir()}, []string{"images"}); err == nil {
		t.Error("it was taken")
	}
}
