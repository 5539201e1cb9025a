package remote

import (
	"bytes"
	"runtime"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/klauspost/compress/gzip"

	"atoll.dev/atoll/internal/host/spool"
)

// packed is a compressed copy in the making. Each piece is a gzip member of its own,
// so all cores can work on it and the first can be sent before the last is made.
type packed struct {
	content *Content
	// spool is nil if it could not be made.
	spool   *spool.File
	end     atomic.Int64
	members []member
	closed  atomic.Bool
	workers sync.WaitGroup
}

// member is a piece's place in the spool, known once done is closed. If there was no room, size is zero.
type member struct {
	done   chan struct{}
	offset int64
	size   int
}

func pack(c *Content) *packed {
	p := &packed{content: c, members: make([]member, c.pieces())}
	p.spool, _ = spool.New("", "atoll-upload-")
	queue := make(chan int, len(p.members))
	for i := range p.members {
		p.members[i].done = make(chan struct{})
		queue <- i
	}
	close(queue)
	for range min(runtime.GOMAXPROCS(0), len(p.members)) {
		p.workers.Go(func() {
			var z compressor
			buffer := make([]byte, pieceSize)
			for i := range queue {
				p.fill(i, &z, buffer)
			}
		})
	}
	return p
}

func (p *packed) fill(i int, z *compressor, buffer []byte) {
	m := &p.members[i]
	defer close(m.done)
	if p.spool == nil || p.closed.Load() {
		return
	}
	plain, err := p.content.piece(i, buffer)
	if err != nil {
		return
	}
	data := z.compress(plain)
	m.offset = p.end.Add(int64(len(data))) - int64(len(data))
	if _, err := p.spool.WriteAt(data, m.offset); err == nil {
		m.size = len(data)
	}
}

// piece returns the i-th member. One that is not in the spool is made again, so a full /tmp costs only time.
func (p *packed) piece(i int, buffer []byte) ([]byte, error) {
	m := &p.members[i]
	<-m.done
	if m.size > 0 {
		buffer = slices.Grow(buffer[:0], m.size)[:m.size]
		_, err := p.spool.ReadAt(buffer, m.offset)
		return buffer, err
	}
	plain, err := p.content.piece(i, buffer)
	if err != nil {
		return nil, err
	}
	return new(compressor).compress(plain), nil
}

func (p *packed) close() {
	p.closed.Store(true)
	p.workers.Wait()
	p.spool.Discard()
}

// shrinks reports whether samples from all over the content lose a tenth.
func (c *Content) shrinks() bool {
	const samples, sampleSize, smallest = 32, 16 << 10, 4 << 10
	if c.size < smallest {
		return false
	}
	var z compressor
	before, after := 0, 0
	buffer := make([]byte, sampleSize)
	for offset := int64(0); offset < c.size; offset += max(c.size/samples, sampleSize) {
		n, _ := c.source.ReadAt(buffer, offset)
		before, after = before+n, after+len(z.compress(buffer[:n]))
	}
	return after < before*9/10
}

type compressor struct {
	writer *gzip.Writer
	out    bytes.Buffer
}

// compress returns a gzip member, which is valid until the next call. Nothing can fail on the way into a buffer.
func (z *compressor) compress(plain []byte) []byte {
	if z.writer == nil {
		z.writer, _ = gzip.NewWriterLevel(nil, gzip.BestSpeed)
	}
	z.out.Reset()
	z.writer.Reset(&z.out)
	_, _ = z.writer.Write(plain)
	_ = z.writer.Close()
	return z.out.Bytes()
}
