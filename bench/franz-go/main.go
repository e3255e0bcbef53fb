// The franz-go consumer, with pooled records and buffers and a lazier garbage
// collector. Its command line is that of bench/harness.
package main

import (
	"context"
	"fmt"
	"log"
	"os"
	"regexp"
	"runtime/debug"
	"strconv"
	"strings"
	"sync"
	"syscall"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"
)

func main() {
	debug.SetGCPercent(400)
	options := []kgo.Opt{
		kgo.SeedBrokers(os.Args[1]),
		kgo.ConsumeResetOffset(kgo.NewOffset().AtStart()),
		kgo.FetchIsolationLevel(kgo.ReadCommitted()),
		kgo.WithPools(new(pools)),
	}
	var passes []string
	for _, arg := range os.Args[2:] {
		switch key, value, isSetting := strings.Cut(arg, "="); {
		case !isSetting:
			passes = append(passes, arg)
		case key == "max.partition.fetch.bytes":
			options = append(options, kgo.FetchMaxPartitionBytes(int32(must(strconv.Atoi(value)))))
		default:
			log.Fatalf("unknown setting %s", key)
		}
	}
	for _, pass := range passes {
		topic, records, _ := strings.Cut(pass, ":")
		read(options, topic, must(strconv.Atoi(records)))
	}
}

func read(options []kgo.Opt, topic string, expected int) {
	cpuAtStart, start := cpuTime(), time.Now()
	group := fmt.Sprint("bench-", start.UnixNano())
	client := must(kgo.NewClient(append(options, kgo.ConsumerGroup(group), kgo.ConsumeTopics(topic))...))
	defer client.Close()

	records, checksum := 0, int64(0)
	for records < expected {
		fetches := client.PollFetches(context.Background())
		if err := fetches.Err(); err != nil {
			log.Fatal(err)
		}
		fetches.EachPartition(func(partition kgo.FetchTopicPartition) {
			for _, r := range partition.Records {
				checksum += r.Offset + int64(len(r.Key)+len(r.Value)) +
					int64(r.Value[0]) + int64(r.Value[len(r.Value)-1])
				r.Recycle()
			}
			records += len(partition.Records)
		})
	}
	fmt.Printf(`{"records":%d,"checksum":%d,"seconds":%.6f,"cpu_seconds":%.6f,"peak_rss_kib":%s}`+"\n",
		records, checksum, time.Since(start).Seconds(), (cpuTime() - cpuAtStart).Seconds(), peakRSSKiB())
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

func cpuTime() time.Duration {
	var usage syscall.Rusage
	if err := syscall.Getrusage(syscall.RUSAGE_SELF, &usage); err != nil {
		log.Fatal(err)
	}
	return time.Duration(usage.Utime.Nano() + usage.Stime.Nano())
}

func peakRSSKiB() []byte {
	status := must(os.ReadFile("/proc/self/status"))
	return regexp.MustCompile(`VmHWM:\s*(\d+)`).FindSubmatch(status)[1]
}

func must[T any](value T, err error) T {
	if err != nil {
		log.Fatal(err)
	}
	return value
}
