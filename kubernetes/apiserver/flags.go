package apiserver

import (
	"os"
	"slices"
	"strings"

	"github.com/keelson-os/keelson/api/config"
)

// givingWay drops those of our flags that upstream refuses beside a file which the operator has named.
func givingWay(ours []string, operators map[string]string) []string {
	// If it cannot be read, upstream says so.
	authentication, _ := os.ReadFile(operators["authentication-config"])
	dropped := map[string]bool{
		"--authorization-mode": operators["authorization-config"] != "",
		"--anonymous-auth":     config.ConfiguresAnonymous(authentication),
	}
	return slices.DeleteFunc(slices.Clone(ours), func(arg string) bool {
		name, _, _ := strings.Cut(arg, "=")
		return dropped[name]
	})
}
