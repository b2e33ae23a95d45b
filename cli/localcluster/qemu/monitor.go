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

	requests, replies := json.NewEncoder(conn), json.NewDecoder(conn)
	for _, r := range []qmpRequest{{Execute: "qmp_capabilities"}, {Execute: command, Arguments: arguments}} {
		reply, err := call(requests, replies, r)
		if err != nil {
			return fmt.Errorf("ask QEMU for %s: %w", command, err)
		}
		if reply.Error != nil {
			return fmt.Errorf("QEMU refused %s: %s", command, reply.Error.Desc)
		}
	}
	return nil
}

type qmpRequest struct {
	Execute   string            `json:"execute"`
	Arguments map[string]string `json:"arguments,omitempty"`
}

type qmpReply struct {
	Return json.RawMessage
	Error  *struct{ Desc string }
}

// call skips QEMU's greeting and its events, which have neither a result nor an error.
func call(requests *json.Encoder, replies *json.Decoder, r qmpRequest) (qmpReply, error) {
	var reply qmpReply
	if err := requests.Encode(r); err != nil {
		return reply, err
	}
	for reply.Return == nil && reply.Error == nil {
		if err := replies.Decode(&reply); err != nil {
			return reply, err
		}
	}
	return reply, nil
}
