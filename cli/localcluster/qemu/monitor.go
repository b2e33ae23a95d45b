package qemu

import (
	"context"
	"encoding/json"
	"fmt"
	"time"

	"github.com/keelson-os/keelson/cli/localcluster/driver"
)

// Monitor runs a command of the QEMU Machine Protocol.
func Monitor(ctx context.Context, m driver.Machine, command string, arguments map[string]string) error {
	conn, err := driver.DialUnix(m.File(monitorSocket))
	if err != nil {
		return err
	}
	defer conn.Close()
	ctx, cancel := context.WithTimeout(ctx, 30*time.Second)
	defer cancel()
	defer context.AfterFunc(ctx, func() { conn.Close() })()

	type request struct {
		Execute   string            `json:"execute"`
		Arguments map[string]string `json:"arguments,omitempty"`
	}
	replies := json.NewDecoder(conn)
	for _, r := range []request{{Execute: "qmp_capabilities"}, {command, arguments}} {
		err := json.NewEncoder(conn).Encode(r)
		var reply struct {
			Return json.RawMessage
			Error  *struct{ Desc string }
		}
		for err == nil && reply.Return == nil && reply.Error == nil { // the greeting and events are neither
			err = replies.Decode(&reply)
		}
		if err != nil {
			return fmt.Errorf("ask QEMU for %s: %w", command, err)
		}
		if reply.Error != nil {
			return fmt.Errorf("QEMU refused %s: %s", command, reply.Error.Desc)
		}
	}
	return nil
}
