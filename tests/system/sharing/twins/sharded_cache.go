// 6000000 turns. A cache has a lock and a count of hits for each shard, and each goroutine keeps to one shard.
package main

import (
	"os"
	"strconv"
	"sync"
	"sync/atomic"
)

type shard struct {
	lock    sync.Mutex
	hits    atomic.Int64
	entries map[int]int
	_       [8]byte
}

func (s *shard) get(key int) int {
	s.lock.Lock()           // here
	value := s.entries[key] // here
	s.lock.Unlock()         // here
	s.hits.Add(1)           // here
	return value
}

func main() {
	turns, _ := strconv.Atoi(os.Args[1])
	distance := 1
	if os.Getenv("PADDED") != "" {
		distance = 4
	}
	shards := make([]shard, 8)
	var done sync.WaitGroup
	for nth := 0; nth < 2; nth++ {
		own := &shards[nth*distance]
		own.entries = map[int]int{1: 1}
		done.Add(1)
		go func() {
			defer done.Done()
			for turn := 0; turn < turns; turn++ {
				own.get(turn % 4)
			}
		}()
	}
	done.Wait()
}
