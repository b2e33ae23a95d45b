// Build is the command behind "make build" and Bazel's targets.
//
//	go run ./image/build [-out DIR] [-cache DIR] [-version V] [-extras FILE] [image] [cli] [archive] [lock]
package main

import (
	"cmp"
	"context"
	"errors"
	"flag"
	"fmt"
	"log"
	"os"
	"os/exec"
	"os/signal"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
	"syscall"
	"time"

	"github.com/keelson-os/keelson/base/release"
	"github.com/keelson-os/keelson/image/builder"
)

func main() {
	log.SetFlags(0)
	log.SetPrefix("build: ")
	if err := run(); err != nil {
		log.Fatal(err)
	}
}

func run() error {
	out := flag.String("out", "out", "the directory for the results")
	cache := flag.String("cache", "out/cache", "the directory for what the next build reuses")
	version := flag.String("version", "", "Keelson's version (default: from git)")
	extras := flag.String("extras", "", "a file that lists further programs and services")
	flag.Parse()
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt)
	defer stop()

	var b builder.Builder
	var err error
	if *extras != "" {
		b.Extras, err = builder.ReadExtras(*extras)
		if err != nil {
			return err
		}
	}
	b.Release, err = identify(ctx, *version)
	if err != nil {
		return err
	}
	b.Out, err = makeDir(*out)
	if err != nil {
		return err
	}
	b.Cache, err = makeDir(*cache)
	if err != nil {
		return err
	}
	return build(ctx, &b, flag.Args())
}

// makeDir returns the absolute path of a directory, which it makes if need be.
func makeDir(path string) (string, error) {
	absolute, err := filepath.Abs(path)
	if err != nil {
		return "", err
	}
	return absolute, os.MkdirAll(absolute, 0o755)
}

func build(ctx context.Context, b *builder.Builder, names []string) error {
	// Two builds must not share the cache at once.
	cache, err := os.Open(b.Cache)
	if err != nil {
		return err
	}
	defer cache.Close()
	if err := syscall.Flock(int(cache.Fd()), syscall.LOCK_EX); err != nil {
		return err
	}
	targets := map[string]func(context.Context) error{
		"image":   b.Image,
		"cli":     b.CLI,
		"archive": b.Archive,
		"lock":    b.RefreshLock,
	}
	for _, name := range names {
		target, ok := targets[name]
		if !ok {
			return fmt.Errorf("there is no target %q; there are image, cli, archive and lock", name)
		}
		if err := target(ctx); err != nil {
			return err
		}
	}
	return nil
}

var validVersion = regexp.MustCompile(`^[A-Za-z0-9][A-Za-z0-9._+-]{0,62}$`)

// identify names and dates the image by its commit, so that building it again gives the same bytes.
func identify(ctx context.Context, version string) (release.Release, error) {
	if version == "" {
		version = git(ctx, "describe", "--tags", "--dirty")
	}
	if version == "" {
		version = strings.TrimSuffix("dev-"+git(ctx, "describe", "--always", "--dirty", "--abbrev=10"), "-")
	}
	if !validVersion.MatchString(version) {
		return release.Release{}, fmt.Errorf("%q is not a version: use up to 63 letters, digits and . _ + -", version)
	}
	built, err := buildTime(ctx)
	if err != nil {
		return release.Release{}, err
	}
	kubernetes, err := builder.ModuleVersion(ctx, "k8s.io/kubernetes")
	if err != nil {
		return release.Release{}, err
	}
	return release.Release{
		Version:           version,
		KubernetesVersion: kubernetes,
		Built:             built,
		Stored:            release.Stored,
	}, nil
}

func buildTime(ctx context.Context) (time.Time, error) {
	text := cmp.Or(os.Getenv("SOURCE_DATE_EPOCH"), git(ctx, "log", "-1", "--format=%ct"))
	seconds, err := strconv.ParseInt(text, 10, 64)
	if err != nil {
		return time.Time{}, errors.New(
			"without a git commit, set SOURCE_DATE_EPOCH to the build time, in seconds since 1970")
	}
	return time.Unix(seconds, 0).UTC(), nil
}

// git returns the output of a command, which is empty outside a repository.
func git(ctx context.Context, args ...string) string {
	out, _ := exec.CommandContext(ctx, "git", args...).Output()
	return strings.TrimSpace(string(out))
}
