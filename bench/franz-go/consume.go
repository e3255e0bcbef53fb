package main

import (
	"context"
	"fmt"
	"log"
	"strconv"
	"sync"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"
)

var pooled = new(pools)

// consume reads with pooled records and buffers.
func consume(p pass) {
	client := must(kgo.NewClient(append(p.options,
		kgo.ConsumeResetOffset(kgo.NewOffset().AtStart()),
		kgo.FetchIsolationLevel(kgo.ReadCommitted()),
		kgo.WithPools(pooled),
		kgo.ConsumerGroup(fmt.Sprint("bench-", p.start.UnixNano())),
		kgo.ConsumeTopics(p.topics...))...))
	defer client.Close()

	commits, listens := p.job == "commit", p.job == "listen"
	records, checksum, delays := 0, int64(0), []int64{}
	for records < p.records {
		fetches := client.PollFetches(context.Background())
		if err := fetches.Err(); err != nil {
			log.Fatal(err)
		}
		fetches.EachPartition(func(partition kgo.FetchTopicPartition) {
			for _, r := range partition.Records {
				checksum += r.Offset + int64(len(r.Key)+len(r.Value)) +
					int64(r.Value[0]) + int64(r.Value[len(r.Value)-1])
				if commits {
					must(0, client.CommitRecords(context.Background(), r))
				} else if listens {
					delays = append(delays, time.Now().UnixMicro()-must(strconv.ParseInt(string(r.Value), 10, 64)))
				}
				r.Recycle()
			}
			records += len(partition.Records)
		})
	}
	p.finish(records, checksum, delays)
}

// pools hands out slices of whatever capacity came back: the client grows one
// that is too small, and returns the grown one.
type pools struct {
	records, buffers sync.Pool
}

func (p *pools) GetRecords(n int) []kgo.Record {
	if records, ok := p.records.Get().(*[]kgo.Record); ok && cap(*records) >= n {
		return *records
	}
	// Batches differ a little in size, and the slack lets the next one fit.
	return make([]kgo.Record, n, n+n/16)
}

func (p *pools) PutRecords(records []kgo.Record) { p.records.Put(&records) }

func (p *pools) GetDecompressBytes(compressed []byte, _ kgo.CompressionCodecType) []byte {
	if buffer, ok := p.buffers.Get().(*[]byte); ok {
		return *buffer
	}
	return make([]byte, 0, 5*len(compressed))
}

func (p *pools) PutDecompressBytes(buffer []byte) { p.buffers.Put(&buffer) }
