// Package disk lays out, recognises and finds Keelson's disks. The system disk has a GPT with these partitions:
//
//	1  EFI system  512 MiB
//	2  slot A        1 GiB
//	3  slot B        1 GiB
//	4  state         8 GiB  etcd's 2 GiB quota, a copy to defragment into, and backups
//	5  data       the rest  at least 2 GiB
//
// An image has the first three. The first boot adds the others and gives the
// disk and every partition a fresh GUID, in one write of the table. The
// installer writes all five at once. A further disk has one partition, whose
// GUID and name say which node uses it for what. At every boot, the last
// partition of either takes up what its disk has gained.
//
// A mirror has that table inside a RAID 1 of two disks, its halves: see package mirror.
//
// Partitions are recognised by type, and the type GUIDs are the layout's
// version: a later layout that this one cannot use gets new ones. A table with
// any other partition is left alone, but for the config drive that OpenStack's
// Ironic adds at the end. That is kept, as partition 6.
//
// Attribute bit 48 is set on a partition that has never been completely formatted.
// It is the only licence to format, so a power cut during the first boot is
// recovered from and a damaged volume is never mistaken for a new one.
//
// Bit 49 is set on a further disk that was adopted from another node, until its new
// node has set aside the etcd data that it may hold.
package disk
