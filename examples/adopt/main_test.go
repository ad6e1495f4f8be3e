package main

func Example() {
	main()
	// Output:
	// main.go:60 1× JSON writes Order.ID as a number
	// main.go:65 3× shard: write to a second database
	// main.go:68 1× shard: write to a second database
	// main.go:69 1× shard: no shard key
	// old order 2 of user 2 has 1 refund, of gene 2
	// a new order of user 3 has 19 digits, and gene 3
}
