package disk

// biosMessage is what a machine shows when a legacy BIOS starts the disk.
const biosMessage = "Keelson needs UEFI. Turn off legacy BIOS boot, or give the virtual machine UEFI firmware.\r\n"

// biosProgram is the code in the first sector, which a BIOS loads at 0x7c00.
func biosProgram() []byte {
	return append([]byte{
		0x31, 0xc0, //       xor  ax, ax
		0x8e, 0xd8, //       mov  ds, ax
		0xfc,             // cld
		0xbe, 0x1a, 0x7c, // mov  si, message
		0xac,       // next: lodsb
		0x84, 0xc0, //       test al, al
		0x74, 0x09, //       jz   stop
		0xb4, 0x0e, //       mov  ah, 0x0e   print a character
		0xbb, 0x07, 0x00, // mov  bx, 7
		0xcd, 0x10, //       int  0x10
		0xeb, 0xf2, //       jmp  next
		0xfb,       // stop: sti
		0xf4,       //       hlt
		0xeb, 0xfc, //       jmp  stop
	}, biosMessage+"\x00"...)
}
