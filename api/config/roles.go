package config

import (
	"errors"
	"fmt"
	"slices"
	"strings"
)

// A node's roles.
const (
	// Controller runs etcd and Kubernetes' control plane.
	Controller = "controller"
	// Worker runs ordinary pods.
	Worker = "worker"
)

// MaxControllers is the most that a cluster has: as many as etcd advises.
const MaxControllers = 7

// ParseRoles returns the roles in lower case, sorted, and each once. An entry may hold several, with commas between.
func ParseRoles(list []string) ([]string, error) {
	roles := strings.Fields(strings.ToLower(strings.ReplaceAll(strings.Join(list, " "), ",", " ")))
	for _, role := range roles {
		if role != Controller && role != Worker {
			return nil, fmt.Errorf("there is no role %q; there are: %s, %s", role, Controller, Worker)
		}
	}
	if len(roles) == 0 {
		return nil, errors.New("a node needs a role: controller, worker or both")
	}
	slices.Sort(roles)
	return slices.Compact(roles), nil
}
