// A pointer chase beside arithmetic.
package main

const length = 1 << 24

var sink uint64

//go:noinline
func chase(next []uint32, at uint32) uint32 {
	for step := 0; step < 100000; step++ {
		at = next[at] // the load that misses
	}
	return at
}

//go:noinline
func arithmetic(value uint64) uint64 {
	for step := 0; step < 10000000; step++ {
		value = value*value + 1
	}
	return value
}

//go:noinline
func serve(next []uint32) {
	for round := uint32(0); round < 40; round++ {
		sink += arithmetic(uint64(chase(next, round)))
	}
}

func main() {
	next := make([]uint32, length)
	for at := range next {
		next[at] = uint32((at*1664525 + 1013904223) % length)
	}
	serve(next)
}
