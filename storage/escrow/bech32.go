package escrow

import "slices"

// bech32 encodes data as BIP 173 says, which is the only form in which age takes a key. The prefix must be in
// lower case.
func bech32(prefix string, data []byte) string {
	const alphabet = "qpzry9x8gf2tvdw0s3jn54khce6mua7l"
	groups := fiveBitGroups(data)
	groups = append(groups, bech32Checksum(prefix, groups)...)
	text := []byte(prefix + "1")
	for _, group := range groups {
		text = append(text, alphabet[group])
	}
	return string(text)
}

// fiveBitGroups splits data into numbers of five bits, the last one padded with zeros.
func fiveBitGroups(data []byte) []byte {
	var groups []byte
	for bit := 0; bit < 8*len(data); bit += 5 {
		pair := uint16(data[bit/8]) << 8
		if bit/8+1 < len(data) {
			pair |= uint16(data[bit/8+1])
		}
		groups = append(groups, byte(pair>>(11-bit%8))&31)
	}
	return groups
}

func bech32Checksum(prefix string, groups []byte) []byte {
	const length = 6
	var high, low []byte
	for _, c := range []byte(prefix) {
		high = append(high, c>>5)
		low = append(low, c&31)
	}
	sum := polymod(slices.Concat(high, []byte{0}, low, groups, make([]byte, length))) ^ 1
	checksum := make([]byte, length)
	for i := range checksum {
		checksum[i] = byte(sum>>(5*(length-1-i))) & 31
	}
	return checksum
}

// polymod is the function of that name in BIP 173.
func polymod(groups []byte) uint32 {
	sum := uint32(1)
	for _, group := range groups {
		top := sum >> 25
		sum = ((sum & 0x1ffffff) << 5) ^ uint32(group)
		for i, generator := range []uint32{0x3b6a57b2, 0x26508e6d, 0x1ea119fa, 0x3d4233dd, 0x2a1462b3} {
			if (top>>i)&1 != 0 {
				sum ^= generator
			}
		}
	}
	return sum
}
