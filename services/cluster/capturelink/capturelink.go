// Package capturelink is how a controller asks a node for its volumes, and gets their packs. [Call] is the controller's
// side and [Sender] the node's. Package peerapi makes the connection, and package volumecapture does the work.
//
// Each message is a frame: a byte for its kind, four for its length, and at most 64 KiB.
//
//	from the controller
//	  'v'  a [Volume], in JSON
//	  's'  SHA-256 sums, which add to the last volume's stored packs
//	  'r'  the rest of the [Request], in JSON, which ends it
//	  'a'  the number of a pack that is now stored for good; the first pack's is 0
//	from the node
//	  'p'  the volume and the size of the next pack, in JSON
//	  'd'  a part of that pack
//	  'g'  a [Progress], in JSON
//	  'u'  packs that the next result uses: for each its serial, its sum and its size
//	  'o'  the rest of a [Result], in JSON
//	  'e'  the end, with any error, in JSON; it may come at any point
//
// A node sends no more than [Request.Window] packs that are not acknowledged. So the controller always has room for
// what comes, and a slow bucket never stalls the connection.
//
// Nodes of different releases talk to each other. A field may be added to the JSON if it is safe to ignore.
package capturelink

import (
	"context"
	"crypto/sha256"
	"fmt"
	"io"
	"strings"
	"time"

	"github.com/keelson-os/keelson/storage/packs"
)

const (
	// MaxVolumes limits a request.
	MaxVolumes = 4096
	// MaxPacks limits the packs of one volume, both those that are stored and those that a result uses.
	MaxPacks = 1 << 20
	// MaxWindow limits [Request.Window].
	MaxWindow = 4
	// maxError is how many bytes of an error's text are passed on.
	maxError = 1024
)

const (
	// PauseAnnotation is the annotation of a claim that sets [Volume.MaxPause].
	PauseAnnotation = "keelson.io/backup-pause"
	// DefaultPause is multiplied by the slowdown.
	DefaultPause = 20 * time.Second
	// ShortestPause is the least that the annotation may say.
	ShortestPause = 100 * time.Millisecond
	// LongestPause is the most.
	LongestPause = time.Hour
)

// A Request names the volumes that a node is to capture.
type Request struct {
	// Destination stands for where the packs go. A node reuses only packs that it has sent to the same one.
	// It is "" for a file, which reuses none.
	Destination string `json:"destination,omitempty"`
	// RecoveryKey, if set, is the key that the backup's state is encrypted to. A node encrypts only to its own record
	// of that key, and fails if this is another.
	RecoveryKey []byte `json:"recoveryKey,omitempty"`
	// Window is how many packs the controller holds at once, each in a buffer of [packs.MaxSize]. Zero means 1.
	Window  int      `json:"window,omitempty"`
	Volumes []Volume `json:"-"`
}

// A Volume is one directory of a node.
type Volume struct {
	// Name is the PersistentVolume's. Disk names a further disk, and is "" for the data partition.
	Name string `json:"name"`
	Disk string `json:"disk,omitempty"`
	// MaxPause is how long its pods may be paused. Zero means [DefaultPause].
	MaxPause time.Duration `json:"maxPause,omitempty"`
	// Listed says that Stored has the sums of all its packs at the destination, so that no other may be reused.
	Listed bool                `json:"listed,omitempty"`
	Stored [][sha256.Size]byte `json:"-"`
	// MaxAge, unless it is zero, is the age beyond which a pack is not reused.
	MaxAge time.Duration `json:"maxAge,omitempty"`
	// Optional says that it is to be captured only if pods tie it to a volume that is not optional.
	Optional bool `json:"optional,omitempty"`
	// Spared says that its pods must not be paused, not even for another volume.
	Spared bool `json:"spared,omitempty"`
}

// Progress says what a node is doing. It comes a few times a second while the work advances, and not while it is stuck.
type Progress struct {
	// Waiting says that another capture runs on the node. It is repeated every few seconds, with no other field.
	Waiting bool   `json:"waiting,omitempty"`
	Volume  string `json:"volume,omitempty"`
	// Files and Bytes are how much of the volume has been gone through.
	Files int64 `json:"files,omitempty"`
	Bytes int64 `json:"bytes,omitempty"`
}

// A Result is what has come of one volume.
type Result struct {
	Volume string `json:"volume"`
	// Skipped says that it is optional, and was left alone. The fields below are then empty.
	Skipped bool `json:"skipped,omitempty"`
	// Group names the first of the volumes that pods tie it to, which may be itself.
	Group string `json:"group,omitempty"`
	// Overran says that a pause of that group has reached its limit, and that one of its volumes has failed.
	Overran bool `json:"overran,omitempty"`
	// Error says why it was not captured. The fields below are then empty. It is one printable line.
	Error string `json:"error,omitempty"`
	// Root and Packs are those of the snapshot.
	Root  []byte       `json:"root,omitempty"`
	Packs []packs.Info `json:"-"`
	// Time is the instant that the snapshot shows, by the node's clock.
	Time   time.Time     `json:"time,omitzero"`
	Files  int64         `json:"files,omitempty"`
	Bytes  int64         `json:"bytes,omitempty"`
	Paused time.Duration `json:"paused,omitempty"`
}

// A Receiver takes what a node sends. It hears only of volumes that were asked for, and of each no more after its
// result. Whether the packs of a result are stored is for it to check. An error from it ends the capture.
type Receiver interface {
	// Pack returns once the pack is stored for good. It must not keep the slice. Calls run beside those of the other
	// methods, and up to [Request.Window] beside each other.
	Pack(ctx context.Context, volume string, pack []byte) error
	Progress(Progress)
	// Result comes after all calls of Pack that the node has waited for.
	Result(Result) error
}

// A Handler does a node's side of a capture, from reading the request to the last result.
type Handler func(ctx context.Context, conn io.ReadWriter) error

// ParsePause reads the value of [PauseAnnotation].
func ParsePause(text string) (time.Duration, error) {
	limit, err := time.ParseDuration(strings.TrimSpace(text))
	if err != nil || limit < ShortestPause || limit > LongestPause {
		return 0, fmt.Errorf("the annotation %s is %.40q, and must be a duration from 100ms to 1h, such as 45s",
			PauseAnnotation, text)
	}
	return limit, nil
}

// window returns the window that is in force.
func (r Request) window() int { return min(max(r.Window, 1), MaxWindow) }
