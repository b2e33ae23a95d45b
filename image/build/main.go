// Build is the command behind "make build" and Bazel's targets.
//
//	go run ./image/build [-out DIR] [-cache DIR] [-version V] [-extras FILE] [image] [cli] [archive]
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
	out, cache := flag.String(
		"out",
		"out",
		"the folder for the results",
	), flag.String(
		"cache",
		"out/cache",
		"the folder for what the next build reuses",
	)
	version := flag.String("version", "", "Keelson's version (default: from git)")
	extras := flag.String("extras", "", "a file that lists further programs and services")
	flag.Parse()
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt)
	defer stop()

	var b builder.Builder
	var err1, err2, err3, err4 error
	if *extras != "" {
		b.Extras, err4 = builder.ReadExtras(*extras)
	}
	b.Out, err1 = filepath.Abs(*out)
	b.Cache, err2 = filepath.Abs(*cache)
	b.Release, err3 = identify(ctx, *version)
	if err := errors.Join(err1, err2, err3, err4); err != nil {
		return err
	}
	if err := os.MkdirAll(b.Out, 0o755); err != nil {
		return err
	}
	if err := os.MkdirAll(b.Cache, 0o755); err != nil {
		return err
	}
	// Two builds must not share the cache at once.
	lock, err := os.Open(b.Cache)
	if err != nil {
		return err
	}
	defer lock.Close()
	if err := syscall.Flock(int(lock.Fd()), syscall.LOCK_EX); err != nil {
		return err
	}
	for _, target := range flag.Args() {
		build, ok := map[string]func(context.Context) error{"image": b.Image, "cli": b.CLI, "archive": b.Archive}[target]
		if !ok {
			return fmt.Errorf("there is no target %q; there are image, cli and archive", target)
		}
		if err := build(ctx); err != nil {
			return err
		}
	}
	return nil
}

// identify dates the image by its commit, so that building it again gives the same bytes.
func identify(ctx context.Context, version string) (release.Release, error) {
	git := func(args ...string) string {
		out, _ := exec.CommandContext(ctx, "git", args...).Output() // empty outside a repository
		return strings.TrimSpace(string(out))
	}
	if version == "" {
		version = cmp.Or(
			git("describe", "--tags", "--dirty"),
			strings.TrimSuffix("dev-"+git("describe", "--always", "--dirty", "--abbrev=10"), "-"),
		)
	}
	if !regexp.MustCompile(`^[A-Za-z0-9][A-Za-z0-9._+-]{0,62}$`).MatchString(version) {
		return release.Release{}, fmt.Errorf("%q is not a version: use up to 63 letters, digits and . _ + -", version)
	}
	built, err := strconv.ParseInt(cmp.Or(os.Getenv("SOURCE_DATE_EPOCH"), git("log", "-1", "--format=%ct")), 10, 64)
	if err != nil {
		return release.Release{}, errors.New(
			"without a git commit, set SOURCE_DATE_EPOCH to the build time, in seconds since 1970",
		)
	}
	kubernetes, err := builder.ModuleVersion(ctx, "k8s.io/kubernetes")
	return release.Release{
		Version:           version,
		KubernetesVersion: kubernetes,
		Built:             time.Unix(built, 0).UTC(),
		Stored:            release.Stored,
	}, err
}
