// Each goroutine has a record of its own, and yields between jobs, so that it moves between threads.
package main

import "runtime"

type record struct {
	sum, count int64
	_          [240]byte
}

//go:noinline
func add(to *int64) { *to++ }

func main() {
	for nth := 0; nth < 2*runtime.GOMAXPROCS(0)+1; nth++ {
		own := new(record)
		go func() {
			for {
				for turn := 0; turn < 50000; turn++ {
					add(&own.sum)
					add(&own.count)
				}
				runtime.Gosched()
			}
		}()
	}
	select {}
}
