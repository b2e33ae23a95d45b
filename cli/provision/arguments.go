package provision

import (
	"context"
	"errors"
	"fmt"
	"strings"

	"github.com/keelson-os/keelson/api/config"
	"github.com/keelson-os/keelson/cli/configchange"
	"github.com/keelson-os/keelson/cli/conn"
	"github.com/keelson-os/keelson/cli/infile"
	"github.com/keelson-os/keelson/cli/keys"
)

// ArgumentsToSign returns the kernel arguments that the flags of "keelson sign" pick, or nil if they pick none.
// With a configuration file they are the selected node's, or the group's, or else the cluster's. Without one they are
// those that the cluster has for the selected node.
func ArgumentsToSign(ctx context.Context, cluster conn.Cluster, configFile, group string) (*keys.Arguments, error) {
	node, group := strings.ToLower(cluster.Node), strings.ToLower(group)
	switch {
	case configFile != "":
		return argumentsInFile(configFile, node, group)
	case group != "":
		return nil, errors.New("--group is for a configuration that --config names")
	case node == "":
		return nil, nil
	}
	byNode, err := configchange.BootArguments(ctx, cluster)
	if err != nil {
		return nil, err
	}
	arguments, known := byNode[node]
	if !known {
		return nil, fmt.Errorf("the cluster has no node %s", node)
	}
	return &keys.Arguments{List: arguments}, nil
}

func argumentsInFile(path, node, group string) (*keys.Arguments, error) {
	settings, err := infile.Config(path)
	if err != nil {
		return nil, err
	}
	return argumentsIn(settings, path, node, group)
}

// argumentsIn takes the configuration's path only for its errors.
func argumentsIn(settings *config.File, path, node, group string) (*keys.Arguments, error) {
	if _, known := settings.Cluster.Groups[group]; group != "" && !known {
		return nil, fmt.Errorf("%s has no group %s; give a name that it has under \"groups\"", path, group)
	}
	if node != "" && settings.Node(node).Name == "" {
		const format = "%s has no Node document for %s; leave --node out for the cluster's arguments"
		return nil, fmt.Errorf(format, path, node)
	}
	return &keys.Arguments{List: settings.Settings(node, group).BootArguments()}, nil
}
