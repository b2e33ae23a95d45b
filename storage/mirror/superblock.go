package mirror

import (
	"encoding/binary"
	"io"
	"math"
	"slices"
	"time"

	"github.com/google/uuid"

	"github.com/keelson-os/keelson/storage/disk"
)

// md counts in units of 512 bytes, whatever the disk's sectors are.
const unit = 512

// These places are in bytes from the start of the member partition.
const (
	superblockAt = 4096
	bitmapAt     = 8192
	contentAt    = disk.ArrayOffset - disk.MemberOffset
)

const (
	superblockMagic = 0xa92b4efc
	superblockSize  = 4096
	headerSize      = 256
	checksumAt      = 216
	// maxNumbers is how many roles fit behind the header, and so how many disks a mirror can ever have had.
	maxNumbers = (superblockSize - headerSize) / 2

	// These are bits of a superblock's features.
	hasBitmap    = 1
	isRecovering = 2

	// slots is the number of halves. A role is the slot that a disk fills, or one of the values for none, like spare.
	slots = 2
	spare = 0xffff
	// allInSync is the resync offset of a mirror that had no write under way.
	allInSync = math.MaxUint64
)

// header is the kernel's struct mdp_superblock_1, of include/uapi/linux/raid/md_p.h, without its list of roles.
type header struct {
	Magic, MajorVersion, Features uint32
	_                             uint32
	Array                         uuid.UUID
	Name                          [32]byte
	Created                       uint64
	Level, Layout                 uint32
	Size                          uint64
	ChunkSize, Slots              uint32
	BitmapOffset                  uint32
	_                             [28]byte // for changes of the RAID level

	DataOffset, DataSize, SuperOffset uint64
	RecoveryOffset                    uint64
	Number, CorrectedReads            uint32
	Device                            uuid.UUID
	_                                 [8]byte // flags, and the log of bad blocks: a half that has one is dropped

	Updated, Events, ResyncOffset uint64
	Checksum, Numbers             uint32
	_                             [32]byte
}

// A superblock is what the kernel keeps on each half. It is zero for a half that has none which is valid.
type superblock struct {
	header
	// roles are by the number of the disk.
	roles []uint16
}

// newSuperblock returns that of a disk which joins a mirror, and whose number is the last that has a role.
func newSuperblock(array uuid.UUID, size int64, roles []uint16) superblock {
	now := uint64(time.Now().Unix())
	h := header{
		Magic:        superblockMagic,
		MajorVersion: 1,
		Features:     hasBitmap,
		Array:        array,
		Created:      now,
		Level:        1,
		Size:         uint64(size / unit),
		Slots:        slots,
		BitmapOffset: (bitmapAt - superblockAt) / unit,
		DataOffset:   contentAt / unit,
		DataSize:     uint64(size / unit),
		SuperOffset:  superblockAt / unit,
		Number:       uint32(len(roles) - 1),
		Device:       uuid.New(),
		Updated:      now,
		ResyncOffset: allInSync,
	}
	copy(h.Name[:], "keelson:system")
	return superblock{header: h, roles: roles}
}

// checksum adds up the words of an encoded superblock, but for the checksum's own, and folds the carry in once.
func checksum(encoded []byte) uint32 {
	var sum uint64
	for at := 0; at < len(encoded); at += 4 {
		var word [4]byte
		if at != checksumAt {
			copy(word[:], encoded[at:])
		}
		sum += uint64(binary.LittleEndian.Uint32(word[:]))
	}
	return uint32(sum) + uint32(sum>>32)
}

func (s superblock) encode() []byte {
	s.Numbers = uint32(len(s.roles))
	block := make([]byte, superblockSize)
	_, _ = binary.Encode(block, binary.LittleEndian, s.header) // it has a fixed size, and both parts fit
	length, _ := binary.Encode(block[headerSize:], binary.LittleEndian, s.roles)
	binary.LittleEndian.PutUint32(block[checksumAt:], checksum(block[:headerSize+length]))
	return block
}

// decodeSuperblock returns the zero superblock unless the block is one of a mirror of Keelson's, with that size.
func decodeSuperblock(block []byte, size int64) superblock {
	var s superblock
	if _, err := binary.Decode(block, binary.LittleEndian, &s.header); err != nil || s.Numbers > maxNumbers {
		return superblock{}
	}
	s.roles = make([]uint16, s.Numbers)
	length, err := binary.Decode(block[headerSize:], binary.LittleEndian, s.roles)
	if err != nil || s.Magic != superblockMagic || s.Checksum != checksum(block[:headerSize+length]) {
		return superblock{}
	}
	isOurs := s.MajorVersion == 1 && s.Level == 1 && s.Slots == slots && s.Features&^(hasBitmap|isRecovering) == 0
	if !isOurs || s.DataOffset != contentAt/unit || s.Size != uint64(size/unit) || s.Number >= s.Numbers {
		return superblock{}
	}
	return s
}

func (s superblock) write(f disk.Device) error {
	if _, err := f.WriteAt(s.encode(), disk.MemberOffset+superblockAt); err != nil {
		return err
	}
	return f.Sync()
}

// bitmapHeader is the start of the kernel's bitmap_super_t, of drivers/md/md-bitmap.h. Behind it, one bit for each
// chunk says where a write may be under way, so that only those chunks are compared after a power cut.
type bitmapHeader struct {
	Magic, Version              uint32
	Array                       uuid.UUID
	Events, EventsCleared, Size uint64
	State, ChunkBytes           uint32
	ClearAfterSeconds           uint32
}

// writeFirst writes all that comes before the content: the superblock, and a bitmap with no bit set.
func (s superblock) writeFirst(f io.WriterAt) error {
	bitmap := bitmapHeader{
		Magic:             0x6d746962,
		Version:           4,
		Array:             s.Array,
		Size:              s.Size,
		ChunkBytes:        64 << 20,
		ClearAfterSeconds: 5,
	}
	start := make([]byte, contentAt)
	copy(start[superblockAt:], s.encode())
	if _, err := binary.Encode(start[bitmapAt:], binary.LittleEndian, bitmap); err != nil {
		return err
	}
	_, err := f.WriteAt(start, disk.MemberOffset)
	return err
}

// inUse returns the numbers of the disks that filled a slot when the superblock was written.
func (s superblock) inUse() (numbers []uint32) {
	for number, role := range s.roles {
		if role < slots {
			numbers = append(numbers, uint32(number))
		}
	}
	return numbers
}

func (s superblock) lists(number uint32) bool { return slices.Contains(s.inUse(), number) }

// whole reports whether the half has had all of the mirror's content at some time.
func (s superblock) whole() bool { return s.lists(s.Number) && s.Features&isRecovering == 0 }

// alone reports whether the half was the only one in use when it was last written.
func (s superblock) alone() bool { return slices.Equal(s.inUse(), []uint32{s.Number}) }
