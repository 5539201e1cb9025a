package backup

import (
	"bufio"
	"encoding/binary"
	"hash/crc32"

	"github.com/klauspost/compress/flate"
)

// zipWriter writes gzip whose compression can be switched off and on. It stays one
// gzip member, as a file of several can be cut between two and still look whole.
type zipWriter struct {
	out         *bufio.Writer
	deflate     *flate.Writer
	compressing bool
	crc, size   uint32
}

func newZipWriter(out *bufio.Writer) *zipWriter {
	// RFC 1952: deflate, no name, no time, Unix. out keeps an error for the next write.
	_, _ = out.Write([]byte{0x1f, 0x8b, 8, 0, 0, 0, 0, 0, 0, 3})
	z := &zipWriter{out: out}
	z.begin(true)
	return z
}

func (z *zipWriter) begin(compressing bool) {
	level := flate.NoCompression
	if z.compressing = compressing; compressing {
		level = flate.BestSpeed
	}
	// It fails only for a level that does not exist.
	z.deflate, _ = flate.NewWriter(z.out, level)
}

func (z *zipWriter) compress(on bool) error {
	if on == z.compressing {
		return nil
	}
	// A flush ends on a whole byte without ending the stream, so another encoder can go on from there.
	err := z.deflate.Flush()
	z.begin(on)
	return err
}

func (z *zipWriter) Write(p []byte) (int, error) {
	z.crc, z.size = crc32.Update(z.crc, crc32.IEEETable, p), z.size+uint32(len(p))
	return z.deflate.Write(p)
}

func (z *zipWriter) finish() error {
	if err := z.deflate.Close(); err != nil {
		return err
	}
	return binary.Write(z.out, binary.LittleEndian, [2]uint32{z.crc, z.size})
}
