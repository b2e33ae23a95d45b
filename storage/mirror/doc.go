// Package mirror keeps the system disk on two disks, its halves, with the kernel's RAID 1. Each half has a GPT with:
//
//	1  EFI system  512 MiB
//	2  member      an md superblock of version 1.2 and a write-intent bitmap, and from its second MiB the content
//
// The content is a whole system disk as package disk describes it, so the rest of the node does not know of the
// mirror. The EFI system partition within it is the one that the node reads and writes. Firmware cannot see that one,
// and may write to those that it does see, so these are outside the mirror and package esp copies the files to them.
//
// The kernel would rebuild on any half that it is given, so [Judge] decides which those are. It has two sources.
//
// A superblock lists the halves that were in use when it was last written, by numbers that a mirror never gives out
// twice. The kernel strikes a half from the other's list before it completes a write that the half has missed. So of
// two halves, one that the other no longer lists is stale, and two that have struck each other ran apart.
//
// A stale half on its own looks like one whose partner has just died. So the [Witness], an EFI variable, names the
// halves that have every write. It is written before a mirror starts, and as soon as the kernel reports a change.
package mirror
