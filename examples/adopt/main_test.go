package main

func Example() {
	main()
	// Output:
	// main.go:55 3× shard: write to a second database
	// main.go:58 1× shard: write to a second database
	// main.go:59 1× shard: no shard key
	// old order 2 of user 2 has 1 refund, of gene 2
	// a new order of user 3 has 19 digits, and gene 3
}
