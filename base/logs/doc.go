// Package logs keeps a bounded log for each service.
//
// This boot's logs are in memory, the newest 512 KiB of each, so they can be
// read with no disk. A line is cut at 8 KiB. They are also copied to the data
// partition, for the next boot to read:
//
//	v1/current/NAME.log, NAME.log.old    at most 1 MiB each
//	v1/current/boot-id                   the boot that wrote them
//	v1/previous/                         the same, from the boot before
//	v1/audit.0.log to audit.15.log       the audit log of all boots, newest first, 4 MiB each
//
// A file holds one JSON object a line: {"t": time, "l": slog level, "m": text}.
// A line that a power cut has torn is skipped. A new format gets a new directory.
package logs
