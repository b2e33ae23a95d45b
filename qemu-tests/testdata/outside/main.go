// This program is built in a module of its own, as a user's would be. It prints a node's name and configuration.
package main

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"log"
	"os"

	"github.com/keelson-os/keelson/api/client"
	nodev1 "github.com/keelson-os/keelson/api/node/v1"
)

func main() {
	address, key, ca := os.Args[1], os.Args[2], os.Args[3]
	user, err1 := tls.LoadX509KeyPair(key, key)
	trusted, err2 := os.ReadFile(ca)
	node, err3 := client.New(address, user, trusted)
	if err := errors.Join(err1, err2, err3); err != nil {
		log.Fatal(err)
	}
	status, err1 := node.Status(context.Background(), &nodev1.StatusRequest{})
	config, err2 := node.Cluster().GetConfig(context.Background(), &nodev1.GetConfigRequest{})
	if err := errors.Join(err1, err2); err != nil {
		log.Fatal(err)
	}
	fmt.Println(status.GetName(), "has revision", config.GetRevision())
}
