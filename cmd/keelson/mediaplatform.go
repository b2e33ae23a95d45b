package main

import (
	"fmt"
	"slices"
	"strings"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/keelson-os/keelson/api/config"
)

func addPlatformFlag(cmd *cobra.Command, platform *format) {
	for _, p := range config.Platforms() {
		platform.allowed = append(platform.allowed, string(p))
	}
	cmd.Flags().Var(platformValue{platform}, "platform",
		"write the disk that this platform imports: "+strings.Join(platform.allowed, ", "))
	complete := cobra.FixedCompletions(platform.allowed, cobra.ShellCompDirectiveNoFileComp)
	_ = cmd.RegisterFlagCompletionFunc("platform", complete) // it fails only for a flag that is not there
}

// A platformValue is the value of --platform.
type platformValue struct{ *format }

func (platformValue) Type() string { return "platform" }

func (v platformValue) Set(text string) error {
	if v.format.Set(strings.ToLower(text)) != nil {
		return fmt.Errorf("use one of %s; nocloud is for Proxmox and libvirt", strings.Join(v.allowed, ", "))
	}
	return nil
}

// checkPlatformFlags refuses, beside --platform, the flags that are about an installer or a seed.
func checkPlatformFlags(cmd *cobra.Command) error {
	var refused []string
	cmd.LocalNonPersistentFlags().VisitAll(func(f *pflag.Flag) {
		if f.Changed && !slices.Contains([]string{"platform", "image", "config", "group"}, f.Name) {
			refused = append(refused, "--"+f.Name)
		}
	})
	if len(refused) == 0 {
		return nil
	}
	return fmt.Errorf(`a platform's disk has no installer and no seed, so it takes no %s; `+
		`"keelson user-data" makes the seed`, strings.Join(refused, " or "))
}
