package main

import (
	"bytes"
	"context"
	"sync"

	"github.com/twmb/franz-go/pkg/kgo"
)

// writer sends the lines of sample, in records that it reuses.
func writer(sample []byte) func(pass) {
	var lines [][][]byte
	for line := range bytes.Lines(sample) {
		lines = append(lines, bytes.Split(bytes.TrimSpace(line), []byte{'\t'}))
	}
	spare := sync.Pool{New: func() any { return new(kgo.Record) }}
	recycle := func(r *kgo.Record, err error) { spare.Put(must(r, err)) }

	return func(p pass) {
		client := must(kgo.NewClient(append(p.options, kgo.MaxBufferedRecords(100_000))...))
		defer client.Close()
		for n := range p.records {
			line, r := lines[n%len(lines)], spare.Get().(*kgo.Record)
			*r = kgo.Record{Topic: p.topics[0], Key: line[0], Value: line[1], Headers: r.Headers[:0]}
			if len(line) > 2 {
				r.Headers = append(r.Headers, kgo.RecordHeader{Key: "source", Value: line[2]})
			}
			client.Produce(context.Background(), r, recycle)
		}
		must(0, client.Flush(context.Background()))
		p.finish(p.records, 0, nil)
	}
}
