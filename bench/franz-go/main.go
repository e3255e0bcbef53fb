// The franz-go client, with a lazier garbage collector. Its command line and
// its output are those of bench/harness.
package main

import (
	"crypto/tls"
	"crypto/x509"
	"encoding/json"
	"fmt"
	"log"
	"os"
	"regexp"
	"runtime/debug"
	"strconv"
	"strings"
	"syscall"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"
)

// pass is one job for one client. Its clocks are running.
type pass struct {
	job        string
	options    []kgo.Opt
	topics     []string
	records    int
	start      time.Time
	cpuAtStart time.Duration
}

func main() {
	debug.SetGCPercent(400)
	job, work := os.Args[1], consume
	if job == "write" {
		work = writer(must(os.ReadFile(os.Getenv("BENCH_SAMPLE"))))
	}
	options := []kgo.Opt{
		kgo.SeedBrokers(strings.Split(os.Args[2], ",")...),
		kgo.ProducerBatchCompression(kgo.NoCompression()),
	}
	var passes []string
	for _, arg := range os.Args[3:] {
		if key, value, isSetting := strings.Cut(arg, "="); isSetting {
			options = append(options, translate(key, value)...)
		} else {
			passes = append(passes, arg)
		}
	}
	for _, arg := range passes {
		topics, records, _ := strings.Cut(arg, ":")
		work(pass{job, options, strings.Split(topics, ","), must(strconv.Atoi(records)), time.Now(), cpuTime()})
	}
}

func translate(key, value string) []kgo.Opt {
	switch {
	case key == "max.partition.fetch.bytes":
		return []kgo.Opt{kgo.FetchMaxPartitionBytes(int32(must(strconv.Atoi(value))))}
	case key == "batch.size":
		return []kgo.Opt{kgo.ProducerBatchMaxBytes(int32(must(strconv.Atoi(value))))}
	case key == "compression.type" && value == "lz4":
		return []kgo.Opt{kgo.ProducerBatchCompression(kgo.Lz4Compression())}
	case key == "ssl.ca.location":
		roots := x509.NewCertPool()
		roots.AppendCertsFromPEM(must(os.ReadFile(value)))
		return []kgo.Opt{kgo.DialTLSConfig(&tls.Config{RootCAs: roots})}
	case key != "security.protocol":
		log.Fatalf("unknown setting %s=%s", key, value)
	}
	return nil
}

func (p pass) finish(records int, checksum int64, delays []int64) {
	seconds, cpuSeconds := time.Since(p.start).Seconds(), (cpuTime() - p.cpuAtStart).Seconds()
	fmt.Printf(`{"records":%d,"checksum":%d,"seconds":%.6f,"cpu_seconds":%.6f,"peak_rss_kib":%s,"delays":%s}`+"\n",
		records, checksum, seconds, cpuSeconds, peakRSSKiB(), must(json.Marshal(append([]int64{}, delays...))))
}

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
